"""One reader for each format of evidence. A reader checks form only, and trusts nothing."""

from slicecheck_verifier.errors import MalformedError
from slicecheck_verifier.formats import cbor, cca, slice_token
from slicecheck_verifier.formats.evidence import Evidence
from slicecheck_verifier.formats.platform_cache import PlatformCache

MAX_EVIDENCE_SIZE = 256 * 1024
_OPENINGS = tuple(b"\xd9" + tag.to_bytes(2) for tag in (cbor.TAG_COLLECTION, cbor.TAG_CMW_COLLECTION))


def read_evidence(data: bytes, cache: PlatformCache | None = None) -> Evidence:
    """Raises MalformedError."""
    if not data:
        raise MalformedError("the evidence is empty")
    if len(data) > MAX_EVIDENCE_SIZE:
        raise MalformedError(f"the evidence is larger than the limit of {MAX_EVIDENCE_SIZE} bytes")
    if not data.startswith(_OPENINGS):
        raise MalformedError(f"expected a slice or CCA token (CBOR tag 399 or 907), found {data[:8].hex()}")
    tag, content = cbor.decode_tagged(data, "token")
    parts = cbor.Fields(content, "token")
    if tag == cbor.TAG_COLLECTION and slice_token.PLATFORM_PART in parts:
        return slice_token.read(parts, cache)
    return cca.read(parts, tag, cache)
