"""Veraison's challenge-response API and discovery document."""

import re
from importlib.metadata import version

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from slicecheck_sdk import release
from slicecheck_sdk.sources import bus, tsm
from slicecheck_verifier.appraise import MIN_NONCE_SIZE
from slicecheck_verifier.claims import CHALLENGE_SIZE
from slicecheck_verifier.service import cmw, sessions
from slicecheck_verifier.service.audit import timestamp
from slicecheck_verifier.service.problems import client_of, header, read_body, require_acceptable
from slicecheck_verifier.service.verifier import Verifier

NEW_SESSION_PATH = "/challenge-response/v1/newSession"
SESSION_PATH = "/challenge-response/v1/session/{id}"
DISCOVERY_PATH = "/.well-known/veraison/verification"
SESSION_TYPE = "application/vnd.veraison.challenge-response-session+json"
DISCOVERY_TYPE = "application/vnd.veraison.discovery+json"
EVIDENCE_TYPES = (
    bus.MEDIA_TYPE,
    tsm.MEDIA_TYPE,
    "application/octet-stream",
    "text/plain",
)
DEFAULT_NONCE_SIZE = 32
NONCE_SIZES = range(MIN_NONCE_SIZE, CHALLENGE_SIZE + 1)
_UUID = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_VERSION = version("slicecheck")
_PASSED_OVER = re.compile(r'[\s"]|;\s*charset=[^;]*')


def _plain(media_type: str) -> str:
    return _PASSED_OVER.sub("", media_type.lower())


_TYPES_BY_SPELLING = {_plain(media_type): media_type for media_type in EVIDENCE_TYPES}


def session_id(request: Request) -> str:
    found: str = request.path_params["id"].lower()
    if not _UUID.fullmatch(found):
        raise HTTPException(400, "a session's id is a UUID")
    return found


def _document(
    session: sessions.Session, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    fields: dict[str, object] = {
        "status": session.status,
        "nonce": release.to_base64(session.nonce),
        "expiry": timestamp(session.expires),
        "accept": EVIDENCE_TYPES,
    }
    if session.evidence is not None:
        fields["evidence"] = {"type": session.evidence_type, "value": session.evidence}
    if session.result is not None:
        fields["result"] = session.result
    return Response(msgspec.json.encode(fields), status, headers, SESSION_TYPE)


def _wanted_nonce(request: Request) -> tuple[int, bytes | None]:
    if not request.scope["query_string"]:
        return DEFAULT_NONCE_SIZE, None
    sizes, nonces = (request.query_params.getlist(name) for name in ("nonceSize", "nonce"))
    if len(sizes) + len(nonces) > 1:
        raise HTTPException(400, "give one `nonce` or one `nonceSize`, not both")
    size, chosen = DEFAULT_NONCE_SIZE, None
    if sizes:
        size = int(sizes[0]) if re.fullmatch("[0-9]{1,3}", sizes[0]) else 0
    if nonces:
        try:
            # Either alphabet. A query turns the standard one's plus into a space.
            chosen = release.from_base64(nonces[0].replace(" ", "-").replace("+", "-").replace("/", "_"))
        except ValueError as error:
            raise HTTPException(400, "`nonce` must be base64url") from error
        if chosen.startswith(release.TAG):
            raise HTTPException(400, "this nonce has the tag that is kept for secret release")
        size = len(chosen)
    if size not in NONCE_SIZES:
        raise HTTPException(400, f"a nonce has {MIN_NONCE_SIZE} to {CHALLENGE_SIZE} bytes")
    return size, chosen


async def new_session(verifier: Verifier, request: Request) -> Response:
    require_acceptable(request, SESSION_TYPE)
    session = await verifier.open("attest", client_of(request), *_wanted_nonce(request))
    return _document(session, 201, {"Location": f"session/{session.id}"})


async def session(verifier: Verifier, request: Request) -> Response:
    if request.method == "DELETE":
        await verifier.query(sessions.remove, verifier.database, "attest", session_id(request))
        return Response(status_code=204)
    require_acceptable(request, SESSION_TYPE)
    if request.method != "POST":
        return _document(await verifier.find("attest", session_id(request)))
    declared, evidence = header(request, b"content-type"), await read_body(request)
    if declared in cmw.MEDIA_TYPES:
        declared, evidence = cmw.unwrap(evidence)
    media_type = declared if declared in EVIDENCE_TYPES else _TYPES_BY_SPELLING.get(_plain(declared))
    if media_type is None:
        accepted = ", ".join(EVIDENCE_TYPES)
        raise HTTPException(415, f"Content-Type must be one of {accepted}", {"Accept": accepted})
    if not evidence:
        raise HTTPException(400, "the body must hold the evidence")
    return _document(await verifier.attest(session_id(request), media_type, evidence, client_of(request)))


async def discovery(verifier: Verifier, request: Request) -> Response:
    require_acceptable(request, DISCOVERY_TYPE, "application/json")
    await verifier.signing_keys()
    fields = {
        "ear-verification-key": verifier.rules.signer.public_jwk(),
        "media-types": EVIDENCE_TYPES,
        "version": _VERSION,
        "service-state": "READY",
        "api-endpoints": {"newChallengeResponseSession": NEW_SESSION_PATH},
    }
    return Response(msgspec.json.encode(fields), media_type=DISCOVERY_TYPE)
