"""Gets a signed result over Veraison's challenge-response API."""

import json
from urllib.parse import quote

from slicecheck_sdk.errors import RejectedError, UnreachableError
from slicecheck_sdk.evidence import challenge_of
from slicecheck_sdk.release import SESSION_ID, from_base64, to_base64
from slicecheck_sdk.sources import Source, find_source
from slicecheck_sdk.transport import ATTEMPTS, TIMEOUT, Response, Transport, retrying, transport_to

API = "/challenge-response/v1"


def fetch_result(
    service: str | Transport,
    nonce: bytes,
    *,
    key: bytes | None = None,
    source: Source | None = None,
    timeout: float = TIMEOUT,
    attempts: int = ATTEMPTS,
) -> str:
    """The verifier's signed result (a JWT), for the relying party that chose `nonce`.

    That party checks the signature. The guest does not, and must decide nothing by this call.
    """
    challenge, transport = challenge_of(nonce, key), transport_to(service)
    source = source or find_source()
    evidence = source.evidence(challenge)
    start = f"{API}/newSession?nonce={quote(to_base64(challenge) + '==')}"

    session = ""

    def submit() -> Response:
        return transport.post(f"{API}/session/{session}", source.media_type, evidence, timeout)

    def handshake() -> str:
        nonlocal session
        if session:  # If only the reply was lost, the nonce is spent, and the 409 holds its result.
            reply = submit()
            if reply.status in (200, 409) and b'"result"' in reply.body:
                return _passing_result(reply.body)
        opened = transport.post(start, "", b"", timeout).expect(201).location.rpartition("/")[2]
        if not SESSION_ID.fullmatch(opened):
            raise UnreachableError("the answer names no session")
        session = opened
        return _passing_result(submit().expect(200).body)

    return retrying(handshake, attempts, timeout)


def _passing_result(session: bytes) -> str:
    try:
        result: str = json.loads(session)["result"]
        _, payload, _ = map(from_base64, result.split("."))
        claims = json.loads(payload)["submods"]["slicecheck"]["ear.veraison.policy-claims"]
        if claims["verdict"] != "pass":
            raise RejectedError(tuple(map(str, claims["failed-rules"])))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise UnreachableError("the answer holds no result from slicecheck") from error
    return result
