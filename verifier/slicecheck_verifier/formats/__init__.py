"""One reader for each format of evidence. A reader checks form only, and trusts nothing."""

from slicecheck_verifier.errors import MalformedError
from slicecheck_verifier.formats import cbor, cca, slice_token
from slicecheck_verifier.formats.evidence import Evidence
from slicecheck_verifier.formats.platform_cache import PlatformCache

MAX_EVIDENCE_SIZE = 256 * 1024
MAX_TEXT_SIZE = 4 << 20
_SPELLED_OPENINGS = ("d9018f", "d9038b", "2qgp", "2qol")
_OPENINGS = tuple(b"\xd9" + tag.to_bytes(2) for tag in (cbor.TAG_COLLECTION, cbor.TAG_CMW_COLLECTION))


def read_evidence(data: bytes, cache: PlatformCache | None = None) -> Evidence:
    """Evidence in any of the forms in docs/evidence.md. Raises MalformedError."""
    content = unwrap(data)
    if isinstance(content, str):
        from slicecheck_verifier.formats import prototype

        return prototype.read(content)
    return _read_binary(content, cache)


def unwrap(data: bytes) -> bytes | str:
    """A token's bytes, or the text of a console log. Raises MalformedError."""
    content = data if data.startswith(_OPENINGS) else _from_text(data)
    if isinstance(content, bytes) and len(content) > MAX_EVIDENCE_SIZE:
        raise MalformedError(f"the evidence is larger than the limit of {MAX_EVIDENCE_SIZE} bytes")
    return content


def _from_text(data: bytes) -> bytes | str:
    from slicecheck_verifier import spelling
    from slicecheck_verifier.formats import prototype

    if len(data) > MAX_TEXT_SIZE:
        raise MalformedError(f"the evidence is larger than the limit of {MAX_TEXT_SIZE} bytes for text")
    try:
        text = spelling.text_of(data)
    except ValueError as error:
        raise MalformedError(str(error)) from error
    if not text.strip():
        raise MalformedError("the evidence is empty")
    if prototype.is_in(text):
        return text
    token = spelling.bytes_spelled(text)
    if token and token.startswith(_OPENINGS):
        return token
    if text.lstrip().lower().removeprefix("0x").startswith(_SPELLED_OPENINGS):
        raise MalformedError("the token's hex or base64 is cut short, or other text is mixed with it")
    if not any(token or data):
        raise MalformedError("the evidence is all zeros, so the attester never filled it in")
    raise MalformedError(
        "expected a slice or CCA token (CBOR tag 399 or 907) in binary, hex or base64, "
        f"or a Core Slicing console log, found {(token or data)[:8].hex()}"
    )


def _read_binary(data: bytes, cache: PlatformCache | None) -> Evidence:
    tag, content = cbor.decode_tagged(data, "token")
    parts = cbor.Fields(content, "token")
    if tag == cbor.TAG_COLLECTION and slice_token.PLATFORM_PART in parts:
        return slice_token.read(parts, cache)
    return cca.read(parts, tag, cache)
