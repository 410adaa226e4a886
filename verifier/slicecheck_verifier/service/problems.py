"""Refusals as problem+json (RFC 9457), and the checks of a request that both APIs share."""

import json
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from slicecheck_verifier.service.settings import MAX_BODY_SIZE

MEDIA_TYPE = "application/problem+json"
RETRY_SOON = {"Retry-After": "1"}


def problem_body(status: int, detail: str) -> bytes:
    fields = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    return json.dumps(fields).encode()


def problem(error: HTTPException) -> Response:
    return Response(
        problem_body(error.status_code, error.detail), error.status_code, error.headers, MEDIA_TYPE
    )


def require_acceptable(request: Request, media_type: str) -> None:
    accept = request.headers.get("accept") or "*/*"
    offers = {offer.partition(";")[0].strip().lower() for offer in accept.split(",")}
    if offers.isdisjoint((media_type, "application/*", "*/*")):
        raise HTTPException(406, f"the only representation is {media_type}")


async def read_body(request: Request) -> bytes:
    if int(request.headers.get("content-length", 0)) <= MAX_BODY_SIZE:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_SIZE:
                break
        else:
            return bytes(body)
    raise HTTPException(413, f"the body is larger than the limit of {MAX_BODY_SIZE} bytes")


def client_of(request: Request) -> str | None:
    return request.client.host if request.client else None
