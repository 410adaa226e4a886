"""The routes. None of them administers anything: that takes the master key and the command line."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from slicecheck_sdk import release
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.service import veraison
from slicecheck_verifier.service.database import DatabaseError
from slicecheck_verifier.service.openapi import document
from slicecheck_verifier.service.problems import RETRY_SOON, client_of, problem, read_body
from slicecheck_verifier.service.telemetry import log, logger
from slicecheck_verifier.service.vault import public_jwk
from slicecheck_verifier.service.verifier import Verifier

Handler = Callable[[Verifier, Request], Awaitable[Response]]


async def _offer(verifier: Verifier, request: Request) -> Response:
    session = await verifier.open("release", client_of(request), release.NONCE_SIZE)
    return Response(release.Offer(session.id, session.nonce).encode(), 201, media_type=release.MEDIA_TYPE)


async def _release(verifier: Verifier, request: Request) -> Response:
    try:
        asked = release.Request.decode(await read_body(request))
        released, reply = await verifier.release(veraison.session_id(request), asked, client_of(request))
    except release.WireError as error:
        raise HTTPException(400, str(error)) from error
    return Response(reply, 200 if released else 403, media_type=release.MEDIA_TYPE)


async def _keys(verifier: Verifier, _request: Request) -> Response:
    return JSONResponse({"keys": [public_jwk(key) for key in await verifier.signing_keys()]})


async def _health(verifier: Verifier, _request: Request) -> Response:
    await verifier.signing_keys()
    status = "stale-policy" if verifier.metrics.policy_stale else "ok"
    return JSONResponse({"status": status, "policy": verifier.rules.signer.policy_id})


async def _metrics(verifier: Verifier, _request: Request) -> Response:
    return Response(generate_latest(verifier.metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)


async def _openapi(_verifier: Verifier, _request: Request) -> Response:
    return JSONResponse(document())


ROUTES: dict[str, tuple[Handler, list[str]]] = {
    veraison.NEW_SESSION_PATH: (veraison.new_session, ["POST"]),
    veraison.SESSION_PATH: (veraison.session, ["GET", "POST", "DELETE"]),
    release.SESSIONS_PATH: (_offer, ["POST"]),
    release.SESSIONS_PATH + "/{id}": (_release, ["POST"]),
    veraison.DISCOVERY_PATH: (veraison.discovery, ["GET"]),
    "/.well-known/jwks.json": (_keys, ["GET"]),
    "/health": (_health, ["GET"]),
    "/metrics": (_metrics, ["GET"]),
    "/openapi.json": (_openapi, ["GET"]),
}


def _refusal(verifier: Verifier, error: Exception) -> Response:
    match error:
        case HTTPException():
            refusal = error
        case TimeoutError():
            late = f"no answer within the limit of {verifier.limits.request_seconds:g} s"
            refusal = HTTPException(503, late, RETRY_SOON)
        case DatabaseError() | VerifierError():
            log("database failed", logging.ERROR, error=str(error))
            refusal = HTTPException(503, "the database is not available", RETRY_SOON)
        case _:
            logger.error("request failed", exc_info=error)
            refusal = HTTPException(500, "internal error")
    verifier.metrics.add("problems", str(refusal.status_code))
    return problem(refusal)


class _Endpoint:
    """A class, so that Starlette calls it with nothing in between."""

    def __init__(self, verifier: Verifier, handler: Handler) -> None:
        self._verifier, self._handler = verifier, handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        verifier, start = self._verifier, time.perf_counter()
        try:
            async with asyncio.timeout(verifier.limits.request_seconds):
                response = await self._handler(verifier, Request(scope, receive))
        except Exception as error:
            response = _refusal(verifier, error)
        verifier.metrics.add("requests")
        verifier.metrics.add("request_seconds", amount=time.perf_counter() - start)
        await response(scope, receive, send)


def application(verifier: Verifier) -> ASGIApp:
    routes = [
        Route(path, _Endpoint(verifier, handler), methods=methods)
        for path, (handler, methods) in ROUTES.items()
    ]
    router = Router(routes, redirect_slashes=False)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = app  # With this, the router raises its 404 and 405 and does not answer in plain text.
        try:
            await router.app(scope, receive, send)
        except HTTPException as error:
            await _refusal(verifier, error)(scope, receive, send)

    return app
