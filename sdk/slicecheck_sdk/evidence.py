"""What a guest can do without a verifier. Where no `source` is given, it is this machine's."""

import hashlib
from io import BufferedIOBase
from pathlib import Path

from slicecheck_sdk import release
from slicecheck_sdk.errors import UsageError
from slicecheck_sdk.layout import Resources
from slicecheck_sdk.sources import Source, find_source
from slicecheck_sdk.system import ROOT, compare_layout, reading

MIN_NONCE_SIZE, CHALLENGE_SIZE, REGISTERS = 8, 64, 4
KEY_TAG = b"slicecheck/guest-held-key/v1/tag"


def challenge_of(nonce: bytes, key: bytes | None = None) -> bytes:
    """What evidence carries: the nonce padded with zeros, or a tagged hash of it and the guest's own key."""
    if not MIN_NONCE_SIZE <= len(nonce) <= CHALLENGE_SIZE:
        raise UsageError(f"a nonce has {MIN_NONCE_SIZE} to {CHALLENGE_SIZE} bytes, not {len(nonce)}")
    if key is not None:
        if not key:
            raise UsageError("the key to bind is empty")
        return release.tagged(KEY_TAG, nonce, key)
    if nonce.startswith((release.TAG, KEY_TAG)):
        raise UsageError("this nonce starts with a reserved tag: attesting to it would vouch for a key")
    return nonce.ljust(CHALLENGE_SIZE, b"\0")


def attest(nonce: bytes, *, key: bytes | None = None, source: Source | None = None) -> bytes:
    """Evidence for anyone's nonce. `key` binds a public key too, and must be the guest's own."""
    challenge = challenge_of(nonce, key)
    return (source or find_source()).evidence(challenge)


def extend(register: int, data: bytes | BufferedIOBase, *, source: Source | None = None) -> None:
    """Sets a runtime register to SHA-256(register || SHA-256(data)). Never retried: it could count twice.

    `data` may be a file that is open for binary reading, at its start.
    """
    if register not in range(REGISTERS):
        raise UsageError(f"the registers are 0 to {REGISTERS - 1}, not {register}")
    digest = hashlib.file_digest(data, "sha256") if isinstance(data, BufferedIOBase) else hashlib.sha256(data)
    (source or find_source()).extend(register, digest.digest())


def check_layout(*, source: Source | None = None, root: Path = ROOT) -> Resources:
    """The attested cores and memory. Raises `LayoutError` if Linux sees any others."""
    attested = (source or find_source(root)).layout()
    with reading("this guest's cores and memory"):
        compare_layout(attested, root)
    return attested
