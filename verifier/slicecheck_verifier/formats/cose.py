"""COSE_Sign1 and COSE_Key (RFC 9052), for ES256 and ES384."""

from collections.abc import Mapping

import cbor2

from slicecheck_verifier.errors import MalformedError
from slicecheck_verifier.formats import cbor
from slicecheck_verifier.formats.evidence import Signed
from slicecheck_verifier.keys import CURVES, UNCOMPRESSED, Curve, PrivateKey, PublicKey

HEADER_ALGORITHM, HEADER_CRITICAL = 1, 2
KEY_TYPE, KEY_ALGORITHM, KEY_CURVE, KEY_X, KEY_Y = 1, 3, -1, -2, -3
KEY_TYPE_EC2 = 2

_BY_ALGORITHM = {curve.cose_algorithm: curve for curve in CURVES}
_BY_PLAIN_HEADER = {cbor2.dumps({HEADER_ALGORITHM: curve.cose_algorithm}): curve for curve in CURVES}
_BY_CURVE = {curve.cose_curve: curve for curve in CURVES}


def to_be_signed(protected: bytes, payload: bytes) -> bytes:
    return cbor2.dumps(["Signature1", protected, b"", payload])


def write_sign1(key: PrivateKey, payload: bytes, header: Mapping[int, object] | None = None) -> bytes:
    """`header` is protected, and gets the algorithm added."""
    fields = {HEADER_ALGORITHM: key.public.curve.cose_algorithm, **(header or {})}
    protected = cbor2.dumps(fields, canonical=True)
    signature = key.sign(to_be_signed(protected, payload))
    return cbor2.dumps(cbor2.CBORTag(cbor.TAG_SIGN1, [protected, {}, payload, signature]))


def read_sign1(data: bytes, name: str) -> tuple[Signed, cbor.Fields]:
    """The signature to check, and the claims under it."""
    signed, payload = open_sign1(data, name)
    return signed, cbor.Fields(cbor.decode(payload, name), name)


def open_sign1(data: bytes, name: str) -> tuple[Signed, bytes]:
    tag, content = cbor.decode_tagged(data, name)
    if tag != cbor.TAG_SIGN1:
        raise MalformedError(f"{name}: expected COSE_Sign1 (tag {cbor.TAG_SIGN1}), found tag {tag}")
    protected, unprotected, payload, signature = cbor.array(content, name, 4, 4)
    if unprotected != {}:
        cbor.Fields(unprotected, f"{name} unprotected header").only()
    if type(protected) is not bytes:
        protected = cbor.typed(protected, bytes, f"{name} header")
    curve = _BY_PLAIN_HEADER.get(protected) or _read_header(protected, f"{name} header")
    if type(payload) is not bytes:
        payload = cbor.typed(payload, bytes, f"{name} payload")
    if type(signature) is not bytes or len(signature) != 2 * curve.size:
        signature = cbor.sized(signature, f"{name} signature", (2 * curve.size,))
    return Signed(name, curve, to_be_signed(protected, payload), signature), payload


def _read_header(protected: bytes, where: str) -> Curve:
    header = cbor.Fields(cbor.decode(protected, where), where)
    if HEADER_CRITICAL in header:
        raise MalformedError(f"{where}: critical parameters are not supported")
    algorithm = header.get(HEADER_ALGORITHM, int)
    if algorithm not in _BY_ALGORITHM:
        raise MalformedError(f"{where}: expected algorithm ES256 (-7) or ES384 (-35), found {algorithm}")
    return _BY_ALGORITHM[algorithm]


def read_point(point: bytes, where: str) -> PublicKey:
    try:
        return PublicKey(point)
    except ValueError as error:
        raise MalformedError(f"{where}: {error}") from error


def read_cose_key(data: bytes, where: str) -> PublicKey:
    fields = cbor.Fields(cbor.decode(data, where), where)
    curve = _BY_CURVE.get(fields.get(KEY_CURVE, int))
    if fields.get(KEY_TYPE, int) != KEY_TYPE_EC2 or curve is None:
        raise MalformedError(f"{where}: expected an EC2 key on P-256 or P-384")
    if fields.optional(KEY_ALGORITHM, int) not in (None, curve.cose_algorithm):
        raise MalformedError(f"{where}: the key's algorithm does not suit {curve.name}")
    return read_point(UNCOMPRESSED + fields.sized(KEY_X, curve.size) + fields.sized(KEY_Y, curve.size), where)
