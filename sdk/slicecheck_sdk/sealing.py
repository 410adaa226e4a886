"""The cryptography of `release.py`, for both sides. Needs `cryptography`.

The service, with its long-lived P-256 key:

    identity = Identity(private_key)
    request = Request.decode(body)
    key = guest_key(request.key)
    challenge = release.challenge(nonce, request.key, request.secret, identity.fingerprint)
    body = identity.reply(challenge, Decision(seal(secret, key)) if allowed else Decision(reasons=reasons))
"""

import json
import os

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.concatkdf import ConcatKDFHash

from slicecheck_sdk import release
from slicecheck_sdk.release import Decision, Reply, WireError, from_base64, to_base64

_CURVE = ec.SECP256R1()
_ECDSA = ec.ECDSA(hashes.SHA256())
_COORDINATE_SIZE, _KEY_SIZE, _IV_SIZE, _TAG_SIZE = 32, 32, 12, 16
_CIPHER = release.JWE_HEADER["enc"].encode()
# RFC 7518, section 4.6.2: the cipher's name, two empty party names, and the key's size in bits.
_KDF_CONTEXT = len(_CIPHER).to_bytes(4) + _CIPHER + bytes(8) + (8 * _KEY_SIZE).to_bytes(4)


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(_CURVE)


def public_point(key: ec.EllipticCurvePrivateKey) -> bytes:
    form = serialization.PublicFormat.UncompressedPoint
    return key.public_key().public_bytes(serialization.Encoding.X962, form)


def guest_key(point: bytes) -> ec.EllipticCurvePublicKey:
    try:
        return ec.EllipticCurvePublicKey.from_encoded_point(_CURVE, point)
    except ValueError as error:
        raise WireError("`key` is not a point on P-256") from error


class Identity:
    """The verifier's side: signs each decision for the request that it answers."""

    def __init__(self, key: ec.EllipticCurvePrivateKey) -> None:
        self._key = key
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        self.public = key.public_key().public_bytes(serialization.Encoding.DER, form)
        self.fingerprint = release.fingerprint(self.public)

    def reply(self, challenge: bytes, decision: Decision) -> bytes:
        body = decision.encode()
        signature = self._key.sign(release.signed_bytes(challenge, body), _ECDSA)
        return Reply(self.public, body, signature).encode()


def authenticate(body: bytes, challenge: bytes, verifier: str) -> Decision:
    """The decision in a reply, if the pinned `verifier` signed it for this challenge."""
    reply = Reply.decode(body)
    if (found := release.fingerprint(reply.identity)) != verifier:
        raise WireError(f"the reply is from verifier {found}, not from {verifier}")
    key = serialization.load_der_public_key(reply.identity)
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise WireError("the pinned identity is not a P-256 key")
    try:
        key.verify(reply.signature, release.signed_bytes(challenge, reply.decision), _ECDSA)
    except InvalidSignature as error:
        raise WireError("the verifier did not sign this reply for this request") from error
    return Decision.decode(reply.decision)


def seal(secret: bytes, recipient: ec.EllipticCurvePublicKey) -> str:
    """A compact JWE."""
    ephemeral, iv = new_key(), os.urandom(_IV_SIZE)
    point = public_point(ephemeral)[1:]
    x, y = to_base64(point[:_COORDINATE_SIZE]), to_base64(point[_COORDINATE_SIZE:])
    fields = {**release.JWE_HEADER, "epk": {"kty": "EC", "crv": "P-256", "x": x, "y": y}}
    header = to_base64(json.dumps(fields, separators=(",", ":")).encode())
    sealed = _cipher(ephemeral, recipient).encrypt(iv, secret, header.encode())
    return ".".join([header, "", *map(to_base64, (iv, sealed[:-_TAG_SIZE], sealed[-_TAG_SIZE:]))])


def unseal(jwe: str, key: ec.EllipticCurvePrivateKey) -> bytes:
    try:
        header, _, iv, ciphertext, tag = jwe.split(".")
        ephemeral = json.loads(from_base64(header))["epk"]
        sender = guest_key(b"\x04" + from_base64(ephemeral["x"]) + from_base64(ephemeral["y"]))
        sealed = from_base64(ciphertext) + from_base64(tag)
        return _cipher(key, sender).decrypt(from_base64(iv), sealed, header.encode())
    except (InvalidTag, KeyError, TypeError, ValueError) as error:
        raise WireError("the secret is not sealed to this guest's key") from error


def _cipher(ours: ec.EllipticCurvePrivateKey, theirs: ec.EllipticCurvePublicKey) -> AESGCM:
    derivation = ConcatKDFHash(hashes.SHA256(), _KEY_SIZE, _KDF_CONTEXT)
    return AESGCM(derivation.derive(ours.exchange(ec.ECDH(), theirs)))
