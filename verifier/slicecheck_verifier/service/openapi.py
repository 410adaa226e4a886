"""The OpenAPI document. The tests hold a running service to it."""

from importlib.metadata import version
from typing import Any

from slicecheck_sdk import release
from slicecheck_verifier.service import cmw, problems, sessions, veraison

Json = dict[str, Any]
TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}
BASE64URL = {"type": "string", "pattern": "^[A-Za-z0-9_-]*={0,2}$"}
_PROBLEMS = {
    400: "The request is malformed, or the chosen nonce has been used",
    404: "No such session, or it has expired",
    406: "Accept allows nothing that is offered",
    408: "The request took too long to arrive",
    409: "The nonce has been used. `result` is the session's EAR, if it has one",
    413: "The body is too large",
    415: "Unknown type of evidence; the Accept header lists those known",
    429: "Too many sessions are open",
    431: "The headers are too large",
    503: "The database did not answer",
}


def _object(required: Json, optional: Json | None = None) -> Json:
    return {"type": "object", "required": list(required), "properties": required | (optional or {})}


def _answer(description: str, media_type: str, schema: Json) -> Json:
    return {"description": description, "content": {media_type: {"schema": schema}}}


def _operation(
    summary: str, answers: dict[int, Json], refusals: tuple[int, ...] = (), **more: object
) -> Json:
    problem = {"$ref": "#/components/schemas/Problem"}
    refused = {
        code: _answer(_PROBLEMS[code], problems.MEDIA_TYPE, problem) for code in (*refusals, 408, 431, 503)
    }
    responses = {str(code): answer for code, answer in sorted((answers | refused).items())}
    return {"summary": summary, "responses": responses, **more}


def _body(schemas: Json) -> Json:
    return {"required": True, "content": {kind: {"schema": schema} for kind, schema in schemas.items()}}


_ID = [{"name": "id", "in": "path", "required": True, "schema": TEXT | {"format": "uuid"}}]
_KEY = _object(dict.fromkeys(("kty", "crv", "x", "y", "alg", "kid"), TEXT))


def _veraison_paths() -> Json:
    schema = _object(
        {
            "status": {"enum": list(sessions.STATUSES)},
            "nonce": BASE64URL,
            "expiry": {"type": "string", "format": "date-time"},
            "accept": TEXTS,
        },
        {"evidence": _object({"type": TEXT, "value": TEXT}), "result": TEXT},
    )
    session = _answer("The session. Once it is complete, `result` is an EAR", veraison.SESSION_TYPE, schema)
    created = session | {"headers": {"Location": {"required": True, "schema": TEXT}}}
    size = {"type": "integer", "minimum": veraison.NONCE_SIZES[0], "maximum": veraison.NONCE_SIZES[-1]}
    nonce = [
        {"name": "nonceSize", "in": "query", "schema": size},
        {"name": "nonce", "in": "query", "schema": TEXT, "description": "Base64url. Not with nonceSize"},
    ]
    evidence = _body(dict.fromkeys(veraison.EVIDENCE_TYPES + cmw.MEDIA_TYPES, TEXT | {"format": "binary"}))
    discovery = _object(
        {
            "ear-verification-key": _KEY,
            "media-types": TEXTS,
            "version": TEXT,
            "service-state": TEXT,
            "api-endpoints": _object({"newChallengeResponseSession": TEXT}),
        }
    )
    return {
        veraison.NEW_SESSION_PATH: {
            "post": _operation("Open a session", {201: created}, (400, 406, 429), parameters=nonce)
        },
        veraison.SESSION_PATH: {
            "parameters": _ID,
            "post": _operation(
                "Submit evidence", {200: session}, (400, 404, 406, 409, 413, 415), requestBody=evidence
            ),
            "get": _operation("Read a session", {200: session}, (400, 404, 406)),
            "delete": _operation("Close a session", {204: {"description": "It is gone"}}, (400, 404)),
        },
        veraison.DISCOVERY_PATH: {
            "get": _operation(
                "Discovery", {200: _answer("The service", veraison.DISCOVERY_TYPE, discovery)}, (406,)
            )
        },
    }


def _release_paths() -> Json:
    def message(**fields: Json) -> Json:
        return _object({"version": {"type": "integer", "const": release.VERSION}, **fields})

    offer = _answer("A nonce", release.MEDIA_TYPE, message(session=TEXT, nonce=BASE64URL))
    name = TEXT | {"pattern": f"^{release.SECRET_NAME.pattern}$"}
    request = _body({release.MEDIA_TYPE: message(secret=name, key=BASE64URL, evidence=BASE64URL)})
    reply = message(identity=BASE64URL, decision=BASE64URL, signature=BASE64URL)
    replies = {
        code: _answer(what, release.MEDIA_TYPE, reply)
        for code, what in {200: "Released", 403: "Refused"}.items()
    }
    return {
        release.SESSIONS_PATH: {"post": _operation("Open a session for a secret", {201: offer}, (429,))},
        release.SESSIONS_PATH + "/{id}": {
            "parameters": _ID,
            "post": _operation("Ask for a secret", replies, (400, 404, 409, 413), requestBody=request),
        },
    }


def document() -> Json:
    json = "application/json"
    health = _object({"status": {"enum": ["ok", "stale-policy"]}, "policy": TEXT})
    pages = {
        "/.well-known/jwks.json": (
            "Keys that sign results",
            json,
            _object({"keys": {"type": "array", "items": _KEY}}),
        ),
        "/health": ("Health", json, health),
        "/metrics": ("Prometheus metrics", "text/plain", TEXT),
        "/openapi.json": ("This document", json, {"type": "object"}),
    }
    others = {path: {"get": _operation(page[0], {200: _answer(*page)})} for path, page in pages.items()}
    problem = _object(
        {"type": TEXT, "title": TEXT, "status": {"type": "integer"}, "detail": TEXT}, {"result": TEXT}
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": "slicecheck", "version": version("slicecheck")},
        "paths": _veraison_paths() | _release_paths() | others,
        "components": {"schemas": {"Problem": problem}},
    }
