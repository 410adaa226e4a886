"""Public keys in the forms that people keep them in. Every function raises ValueError."""

import base64
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from slicecheck_verifier.spelling import bytes_spelled, text_of

MAX_KEY_FILE_SIZE = 1 << 20
EXPECTED = "expected a P-256 or P-384 public key as PEM, DER, JWK, a certificate, a point or a libecc blob"
PRIVATE = "it is a private key; give its public half"
LIBECC_P384_PUBLIC = b"\x00\x01\x05"
"""libecc's header: a public key, for ECDSA, on P-384. Projective X, Y and Z follow."""

_CURVES = {"P-256": ec.SECP256R1(), "P-384": ec.SECP384R1()}
_PEM_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]++)-----([^-]*+)-----END \1-----")
_C_ARRAY = re.compile(r"=\s*+\{((?:\s*+0[xX][0-9a-fA-F]{1,2}\s*+,?)++)\s*+\}")


def point_in(data: bytes) -> bytes:
    """The uncompressed point of the file's only key."""
    if len(data) > MAX_KEY_FILE_SIZE:
        raise ValueError(f"the file is larger than the limit of {MAX_KEY_FILE_SIZE >> 20} MiB")
    try:
        # Binary comes first, so that text inside a certificate is never taken for its key.
        key = _binary_key(data)
        points = {_point(found) for found in ([key] if key else _keys_in_text(text_of(data)))}
    except UnsupportedAlgorithm as error:
        raise ValueError(f"{EXPECTED}: {error}") from error
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if len(points) > 1:
        raise ValueError(f"it holds several keys ({len(points)}); give each in a file of its own")
    if not points:
        raise ValueError(EXPECTED)
    return points.pop()


def _point(key: object) -> bytes:
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise ValueError(f"expected a P-256 or P-384 key, found {type(key).__name__}")
    if key.curve.name not in {curve.name for curve in _CURVES.values()}:
        raise ValueError(f"expected a P-256 or P-384 key, found one on {key.curve.name}")
    return key.public_bytes(serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint)


def _keys_in_text(text: str) -> Iterator[object]:
    if "PRIVATE KEY-----" in text:
        raise ValueError(PRIVATE)
    if text.lstrip().startswith(("{", "[")) or '"kty"' in text:
        try:
            yield from _keys_in_json(json.loads(text, object_pairs_hook=_without_repeats))
        except json.JSONDecodeError as error:
            raise ValueError(f"bad JSON: {error}") from error
        return
    if "-----BEGIN " in text:
        blocks = _PEM_BLOCK.findall(text)
        if len(blocks) != text.count("-----BEGIN "):
            raise ValueError("a PEM block is damaged or has no END line")
        spelled = [bytes_spelled(body) for label, body in blocks if label != "EC PARAMETERS"]
    elif arrays := _C_ARRAY.findall(text):
        spelled = [bytes(int(item, 16) for item in array.replace(",", " ").split()) for array in arrays]
    else:
        spelled = [bytes_spelled(text)]
    for data in spelled:
        if not data or not (key := _binary_key(data)):
            raise ValueError(EXPECTED)
        yield key


def _without_repeats(members: list[tuple[str, object]]) -> dict[str, object]:
    if len(unique := dict(members)) != len(members):
        raise ValueError("a JSON object repeats a name")
    return unique


def _keys_in_json(value: object) -> Iterator[object]:
    """At any depth, which covers a JWK, a JWK set and other verifiers' trust stores."""
    match value:
        case {"kty": _, "d": _}:
            raise ValueError(PRIVATE)
        case {"kty": "EC", "crv": "P-256" | "P-384" as name, "x": str(x), "y": str(y)}:
            numbers = (int.from_bytes(base64.urlsafe_b64decode(part + "==")) for part in (x, y))
            try:
                yield ec.EllipticCurvePublicNumbers(next(numbers), next(numbers), _CURVES[name]).public_key()
            except ValueError:
                raise ValueError(f"the JWK's x and y are not a point on {name}") from None
        case {"kty": _} | {"crv": _}:
            raise ValueError('expected a JWK with "kty": "EC", "crv": "P-256" or "P-384", "x" and "y"')
        case dict() | list():
            for item in value.values() if isinstance(value, dict) else value:
                yield from _keys_in_json(item)
        case str() if value.startswith("-----BEGIN "):
            yield from _keys_in_text(value)


def _binary_key(data: bytes) -> object | None:
    if data.startswith(LIBECC_P384_PUBLIC):
        return _libecc_key(data.removeprefix(LIBECC_P384_PUBLIC))
    readers: list[Callable[[bytes], object]] = [
        serialization.load_der_public_key,
        lambda der: x509.load_der_x509_certificate(der).public_key(),
        lambda point: ec.EllipticCurvePublicKey.from_encoded_point(_CURVES["P-256"], point),
        lambda point: ec.EllipticCurvePublicKey.from_encoded_point(_CURVES["P-384"], point),
    ]
    for read in readers:
        with suppress(ValueError, x509.InvalidVersion):
            return read(data)
    try:
        serialization.load_der_private_key(data, None, unsafe_skip_rsa_key_validation=True)
    except ValueError:
        return None
    except TypeError:  # It is encrypted.
        pass
    raise ValueError(PRIVATE)


def _libecc_key(coordinates: bytes) -> object:
    curve = _CURVES["P-384"]
    size = curve.key_size // 8
    if coordinates[2 * size :] != (1).to_bytes(size):
        raise ValueError("expected a libecc key of 147 bytes whose Z is 1")
    return ec.EllipticCurvePublicKey.from_encoded_point(curve, b"\x04" + coordinates[: 2 * size])
