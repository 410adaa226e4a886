"""Every way in which a token departs from its format, for the author of the firmware that made it.

The readers stop at the first fault and forgive what published tokens get wrong. This does neither.
"""

from slicecheck_verifier.conformance import cca, shapes, slice_token
from slicecheck_verifier.errors import MalformedError
from slicecheck_verifier.formats import cbor, read_evidence, unwrap
from slicecheck_verifier.formats.slice_token import PLATFORM_PART, SLICE_PART
from slicecheck_verifier.reason import Reason

MAX_FINDINGS = 1000


def nonconformities(data: bytes) -> list[Reason]:
    """Empty for evidence that conforms. No signature is checked."""
    try:
        content = unwrap(data)
        found = [] if isinstance(content, str) else _findings(content)
        if not found:
            read_evidence(data)  # Whatever the verifier cannot read does not conform.
    except MalformedError as error:
        return [Reason("format", str(error))]
    return [Reason("conformance", finding) for finding in found]


def _findings(token: bytes) -> list[str]:
    tag, parts = cbor.decode_tagged(token, "token")
    is_slice = tag == cbor.TAG_COLLECTION and shapes.as_map(parts).keys() & {PLATFORM_PART, SLICE_PART}
    found: list[str] = []
    for finding in slice_token.check(parts) if is_slice else cca.check(parts, tag):
        if len(found) == MAX_FINDINGS:
            return [*found, f"token: stopped after {MAX_FINDINGS} findings"]
        found.append(finding)
    return found
