"""ECDSA keys. AWS-LC does the arithmetic."""

import binascii
import hashlib
import re
from typing import NamedTuple

from awscrt.crypto import EC, ECExportFormat, ECRawSignature

from slicecheck_verifier.errors import VerifierError

UNCOMPRESSED = b"\x04"
PEM_BEGIN, PEM_END = "-----BEGIN PUBLIC KEY-----", "-----END PUBLIC KEY-----"
PEM_WIDTH = 64
_PLAIN_PEM = re.compile(rf"\s*+{PEM_BEGIN}([A-Za-z0-9+/\s]++=*+)\s*+{PEM_END}\s*+".encode())


class Curve(NamedTuple):
    name: str
    size: int
    hash_name: str
    cose_algorithm: int
    cose_curve: int
    der_prefix: bytes
    """What comes before the point in a SubjectPublicKeyInfo."""
    generator_x: bytes


P256 = Curve(
    "P-256", 32, "sha256", -7, 1,
    bytes.fromhex("3059301306072a8648ce3d020106082a8648ce3d030107034200"),
    bytes.fromhex("6b17d1f2e12c4247f8bce6e563a440f277037d812deb33a0f4a13945d898c296"),
)  # fmt: skip
P384 = Curve(
    "P-384", 48, "sha384", -35, 2,
    bytes.fromhex("3076301006072a8648ce3d020106052b81040022036200"),
    bytes.fromhex(
        "aa87ca22be8b05378eb1c71ef320ad746e1d3b628ba79b9859f741e082542a385502f25dbf55296c3a545e3872760ab7"
    ),
)  # fmt: skip
CURVES = (P256, P384)
_BY_POINT_SIZE = {1 + 2 * curve.size: curve for curve in CURVES}


class PublicKey:
    """A point on P-256 or P-384. Raises ValueError for anything else."""

    __slots__ = ("_native", "curve", "point")

    def __init__(self, point: bytes) -> None:
        if len(point) not in _BY_POINT_SIZE or not point.startswith(UNCOMPRESSED):
            raise ValueError("it is not an uncompressed P-256 or P-384 point")
        self.point = point
        self.curve = _BY_POINT_SIZE[len(point)]
        try:
            self._native = EC.new_key_from_der_data(self.curve.der_prefix + point)
        except RuntimeError as error:
            raise ValueError(f"the point is not on {self.curve.name}") from error

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PublicKey) and self.point == other.point

    def __hash__(self) -> int:
        return hash(self.point)

    def __reduce__(self) -> tuple[type["PublicKey"], tuple[bytes]]:
        return PublicKey, (self.point,)

    @property
    def instance_id(self) -> bytes:
        """How a slice token names this device key."""
        return b"\x01" + hashlib.sha256(self.point).digest()

    def pem(self) -> str:
        body = binascii.b2a_base64(self.curve.der_prefix + self.point, newline=False).decode()
        lines = [body[at : at + PEM_WIDTH] for at in range(0, len(body), PEM_WIDTH)]
        return "\n".join([PEM_BEGIN, *lines, PEM_END, ""])

    def verifies(self, message: bytes, signature: bytes) -> bool:
        """`signature` is r then s."""
        size = self.curve.size
        if len(signature) != 2 * size:
            return False
        encoded = EC.encode_raw_signature(ECRawSignature(signature[:size], signature[size:]))
        return bool(self._native.verify(hashlib.new(self.curve.hash_name, message).digest(), encoded))


class PrivateKey:
    """A P-256 or P-384 key pair, or its unencrypted PKCS #8 in DER."""

    def __init__(self, pair: "EC | bytes") -> None:
        self._native = EC.new_key_from_der_data(pair) if isinstance(pair, bytes) else pair
        self.public = read_key(self._native.export_key(ECExportFormat.SPKI))

    def sign(self, message: bytes) -> bytes:
        """r then s, as COSE and JOSE both write them."""
        curve = self.public.curve
        signature = self._native.sign(hashlib.new(curve.hash_name, message).digest())
        return bytes(EC.decode_der_signature_to_padded_pair(signature, curve.size))


def read_key(data: bytes) -> PublicKey:
    """The one public key in a file, in any of the forms in docs/evidence.md."""
    try:
        if point := _plain_point(data):
            return PublicKey(point)
        from slicecheck_verifier.key_forms import point_in  # Slow to import, and seldom needed.

        return PublicKey(point_in(data))
    except ValueError as error:
        raise VerifierError(f"unusable key: {error}") from error


def _plain_point(data: bytes) -> bytes | None:
    """The point of a file that holds one key as PEM or DER and nothing else."""
    if pem := _PLAIN_PEM.fullmatch(data):
        data = binascii.a2b_base64(pem[1])
    for curve in CURVES:
        if data.startswith(curve.der_prefix + UNCOMPRESSED):
            return data.removeprefix(curve.der_prefix)
    return None
