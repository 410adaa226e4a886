"""Secret release on the wire. The guest and the service both import this one definition.

Whoever carries these messages is hostile. Bodies are JSON with `"version": 1`, and bytes are unpadded
base64url. `sealing.py` holds the cryptography; this module needs only the standard library.

1. `POST /release/v1/session`, with no body, answers 201 with an `Offer`: `session` and `nonce`. The service
   chooses the nonce, which expires and is used once.
2. The guest makes a P-256 key pair and gets evidence for `challenge(...)`: `TAG`, then the SHA-256 of the
   nonce, its public key, the secret's name and the pinned identity, each after its 32-bit big-endian length.
3. `POST /release/v1/session/SESSION` carries a `Request`: `secret`, `key` and `evidence`. The service works
   out the challenge from its own nonce and identity, and appraises the evidence against it.
4. It answers 200 (released) or 403 (refused) with a `Reply`: `identity`, `decision` and `signature`.

   - `identity` is the verifier's long-lived P-256 public key as a DER SubjectPublicKeyInfo. The guest pins
     its SHA-256, the `fingerprint`.
   - `decision` is the bytes of a `Decision`: `jwe`, or else `reasons`. The JWE is compact, with ECDH-ES on
     P-256 and A256GCM, to the guest's key.
   - `signature` is ECDSA with SHA-256, as DER, over `REPLY_TAG`, the challenge and `decision`. The
     challenge ties it to this request.

Any other answer (400 for a bad body, 404 or 409 for a spent session, 429, 503) is unsigned problem+json. A
relay can forge those, so the guest never takes one for a decision.
"""

import base64
import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any, Self

VERSION = 1
SESSIONS_PATH = "/release/v1/session"
MEDIA_TYPE = "application/json"
TAG = b"slicecheck/secret-release/v1/tag"
REPLY_TAG = b"slicecheck/secret-release/v1/reply"
JWE_HEADER = {"alg": "ECDH-ES", "enc": "A256GCM"}
NONCE_SIZE = 32
KEY_SIZE = 65
MAX_SECRET_SIZE = 64 * 1024
SECRET_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
SESSION_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


class WireError(ValueError):
    """A message does not follow this protocol. The text quotes nothing from it."""


def fingerprint(identity: bytes) -> str:
    """The 64 lower-case hex digits that a guest pins, from the identity key's SubjectPublicKeyInfo."""
    return hashlib.sha256(identity).hexdigest()


def tagged(tag: bytes, *fields: bytes) -> bytes:
    return tag + hashlib.sha256(b"".join(len(field).to_bytes(4) + field for field in fields)).digest()


def challenge(nonce: bytes, key: bytes, secret: str, verifier: str) -> bytes:
    """The 64 bytes that the evidence must carry. `verifier` is a fingerprint."""
    return tagged(TAG, nonce, key, secret.encode(), bytes.fromhex(verifier))


def signed_bytes(challenge: bytes, decision: bytes) -> bytes:
    return REPLY_TAG + challenge + decision


@dataclass(frozen=True, slots=True)
class Offer:
    session: str
    nonce: bytes

    @property
    def path(self) -> str:
        return f"{SESSIONS_PATH}/{self.session}"

    def encode(self) -> bytes:
        return _dump(session=self.session, nonce=to_base64(self.nonce))

    @classmethod
    def decode(cls, body: bytes) -> Self:
        fields = _load(body)
        return cls(_name(fields, "session", SESSION_ID), _bytes(fields, "nonce"))


@dataclass(frozen=True, slots=True)
class Request:
    secret: str
    key: bytes
    """An uncompressed P-256 point."""
    evidence: bytes

    def encode(self) -> bytes:
        return _dump(secret=self.secret, key=to_base64(self.key), evidence=to_base64(self.evidence))

    @classmethod
    def decode(cls, body: bytes) -> Self:
        fields = _load(body)
        key = _bytes(fields, "key")
        if len(key) != KEY_SIZE:
            raise WireError(f"`key` must be an uncompressed P-256 point of {KEY_SIZE} bytes")
        return cls(_name(fields, "secret", SECRET_NAME), key, _bytes(fields, "evidence"))


@dataclass(frozen=True, slots=True)
class Decision:
    jwe: str | None = None
    """None for a refusal."""
    reasons: tuple[str, ...] = ()

    def encode(self) -> bytes:
        return _dump(reasons=self.reasons) if self.jwe is None else _dump(jwe=self.jwe)

    @classmethod
    def decode(cls, body: bytes) -> Self:
        match _load(body):
            case {"reasons": list(reasons)}:
                return cls(reasons=tuple(map(str, reasons)))
            case {"jwe": str(jwe)}:
                return cls(jwe)
        raise WireError("a decision needs `jwe` or `reasons`")


@dataclass(frozen=True, slots=True)
class Reply:
    identity: bytes
    decision: bytes
    signature: bytes

    def encode(self) -> bytes:
        return _dump(**{name: to_base64(getattr(self, name)) for name in _REPLY_FIELDS})

    @classmethod
    def decode(cls, body: bytes) -> Self:
        fields = _load(body)
        return cls(*(_bytes(fields, name) for name in _REPLY_FIELDS))


_REPLY_FIELDS = ("identity", "decision", "signature")


def to_base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def from_base64(text: str) -> bytes:
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)


def _dump(**fields: object) -> bytes:
    return json.dumps({"version": VERSION, **fields}, separators=(",", ":")).encode()


def _load(body: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise WireError("the body is not JSON") from error
    if not isinstance(fields, dict) or type(fields.get("version")) is not int or fields["version"] != VERSION:
        raise WireError(f"the body must be a JSON object with `version` {VERSION}")
    return fields


def _name(fields: dict[str, Any], name: str, form: re.Pattern[str]) -> str:
    value = fields.get(name)
    if not isinstance(value, str) or not form.fullmatch(value):
        raise WireError(f"`{name}` must match {form.pattern}")
    return value


def _bytes(fields: dict[str, Any], name: str) -> bytes:
    try:
        return from_base64(fields[name])
    except (KeyError, TypeError, ValueError) as error:
        raise WireError(f"`{name}` must be base64url text") from error
