"""Refusals as problem+json (RFC 9457), and the checks of a request that both APIs share."""

import json
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from slicecheck_verifier.service.settings import MAX_BODY_SIZE

MEDIA_TYPE = "application/problem+json"
RETRY_SOON = {"Retry-After": "1"}


class UsedNonce(HTTPException):
    """Carries the session's result, if it has one, for a client whose first reply was lost."""

    def __init__(self, result: str | None = None) -> None:
        super().__init__(409, "this nonce has been used: open a new session")
        self.members = {"result": result} if result else {}


def problem_body(status: int, detail: str, **members: str) -> bytes:
    fields = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    return json.dumps(fields | members).encode()


def problem(error: HTTPException) -> Response:
    members = error.members if isinstance(error, UsedNonce) else {}
    body = problem_body(error.status_code, error.detail, **members)
    return Response(body, error.status_code, error.headers, MEDIA_TYPE)


def header(request: Request, name: bytes) -> str:
    for key, value in request.scope["headers"]:
        if key == name:
            return str(value, "latin-1")
    return ""


def require_acceptable(request: Request, media_type: str, *also: str) -> None:
    accept = header(request, b"accept")
    if not accept or accept == media_type:
        return
    offers = {offer.partition(";")[0].strip().lower() for offer in accept.split(",")}
    if offers.isdisjoint((media_type, *also, "application/*", "*/*")):
        raise HTTPException(406, f"the only representation is {media_type}")


async def read_body(request: Request) -> bytes:
    if int(header(request, b"content-length") or 0) <= MAX_BODY_SIZE:
        body = bytearray()
        while len(body) <= MAX_BODY_SIZE:
            message = await request.receive()
            if message["type"] != "http.request":
                raise HTTPException(400, "the body was cut short")
            body += message["body"]
            if not message["more_body"] and len(body) <= MAX_BODY_SIZE:
                return bytes(body)
    raise HTTPException(413, f"the body is larger than the limit of {MAX_BODY_SIZE} bytes")


def client_of(request: Request) -> str | None:
    address = request.scope["client"]
    return address[0] if address else None
