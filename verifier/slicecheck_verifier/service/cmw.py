"""Evidence inside a record of the Conceptual Message Wrapper: its media type, its bytes, and maybe a flag."""

import msgspec
from starlette.exceptions import HTTPException

from slicecheck_sdk.release import from_base64
from slicecheck_verifier.errors import MalformedError
from slicecheck_verifier.formats.cbor import decode

MEDIA_TYPES = tuple(
    f"application/{name}{form}" for name in ("cmw", "vnd.veraison.cmw") for form in ("", "+json", "+cbor")
)


def unwrap(body: bytes) -> tuple[str, bytes]:
    try:
        is_json = body.lstrip().startswith(b"[")
        record = msgspec.json.decode(body, type=list[str | int]) if is_json else decode(body, "the wrapper")
        match record:
            case [str(media_type), str(text)] | [str(media_type), str(text), int()] if is_json:
                return media_type, from_base64(text)
            case [str(media_type), bytes(value)] | [str(media_type), bytes(value), int()]:
                return media_type, value
    except (MalformedError, msgspec.DecodeError, ValueError):
        pass
    raise HTTPException(400, "expected a CMW record in JSON or CBOR, with a media type and the evidence")
