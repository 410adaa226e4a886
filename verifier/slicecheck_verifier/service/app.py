"""The routes. None of them administers anything: that takes the master key and the command line."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from slicecheck_sdk import release
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.service import veraison
from slicecheck_verifier.service.database import DatabaseError
from slicecheck_verifier.service.openapi import document
from slicecheck_verifier.service.problems import RETRY_SOON, client_of, problem, read_body
from slicecheck_verifier.service.telemetry import log
from slicecheck_verifier.service.vault import public_jwk
from slicecheck_verifier.service.verifier import Verifier

Handler = Callable[[Verifier, Request], Awaitable[Response]]


async def _offer(verifier: Verifier, _request: Request) -> Response:
    session = await verifier.open("release", release.NONCE_SIZE)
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


def application(verifier: Verifier) -> Starlette:
    metrics, seconds = verifier.metrics, verifier.limits.request_seconds

    def endpoint(handler: Handler) -> Callable[[Request], Awaitable[Response]]:
        async def guarded(request: Request) -> Response:
            start = time.perf_counter()
            try:
                async with asyncio.timeout(seconds):
                    return await handler(verifier, request)
            except ClientDisconnect as error:
                raise HTTPException(400, "the body was cut short") from error
            except TimeoutError as error:
                raise HTTPException(
                    503, f"no answer within the limit of {seconds:g} s", RETRY_SOON
                ) from error
            except (DatabaseError, VerifierError) as error:
                log("database failed", logging.ERROR, error=str(error))
                raise HTTPException(503, "the database is not available", RETRY_SOON) from error
            finally:
                metrics.add("requests")
                metrics.add("request_seconds", amount=time.perf_counter() - start)

        return guarded

    async def refuse(_request: Request, error: Exception) -> Response:
        refusal = error if isinstance(error, HTTPException) else HTTPException(500, "internal error")
        metrics.add("problems", str(refusal.status_code))
        return problem(refusal)

    routes = [Route(path, endpoint(handler), methods=methods) for path, (handler, methods) in ROUTES.items()]
    app = Starlette(routes=routes, exception_handlers={HTTPException: refuse, Exception: refuse})
    app.router.redirect_slashes = False
    return app
