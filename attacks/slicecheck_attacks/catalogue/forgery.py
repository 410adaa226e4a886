"""Takes slice tokens apart and puts them together again, as a hostile host would."""

import hashlib
from collections.abc import Iterator

import cbor2

from slicecheck_verifier.formats import cose, slice_token

COLLECTION, SIGN1 = 399, 18


def _parts(token: bytes) -> dict[int, bytes]:
    return dict(cbor2.loads(token).value)


def _join(parts: dict[int, bytes]) -> bytes:
    return cbor2.dumps(cbor2.CBORTag(COLLECTION, parts))


def splice(platform_from: bytes, slice_from: bytes) -> bytes:
    return _join(
        _parts(slice_from) | {slice_token.PLATFORM_PART: _parts(platform_from)[slice_token.PLATFORM_PART]}
    )


def signed_again(token: bytes, secrets: list[bytes]) -> Iterator[bytes]:
    """The token with its slice part bound to its platform part, and signed with each secret as the key."""
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec, utils

    parts = _parts(token)
    protected, _, payload, _ = cbor2.loads(parts[slice_token.SLICE_PART]).value
    binding = hashlib.sha256(parts[slice_token.PLATFORM_PART]).digest()
    payload = cbor2.dumps(cbor2.loads(payload) | {slice_token.PLATFORM_DIGEST: binding})
    for scalar in filter(None, map(int.from_bytes, secrets)):
        key = ec.derive_private_key(scalar, ec.SECP256R1())
        r, s = utils.decode_dss_signature(
            key.sign(cose.to_be_signed(protected, payload), ec.ECDSA(hashes.SHA256()))
        )
        part = cbor2.CBORTag(SIGN1, [protected, {}, payload, r.to_bytes(32) + s.to_bytes(32)])
        yield _join(parts | {slice_token.SLICE_PART: cbor2.dumps(part)})
