"""Bytes that were saved as text."""

import base64
import codecs
from contextlib import suppress

from slicecheck_sdk.literals import from_hex

_TO_STANDARD_ALPHABET = str.maketrans("-_", "+/")


def text_of(data: bytes) -> str:
    """Noise from a serial line becomes U+FFFD, which is no digit. Raises ValueError."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError("the file is UTF-16 text; save it as UTF-8")
    return data.decode("utf-8-sig", "replace")


def bytes_spelled(text: str) -> bytes | None:
    """What hex or base64 spells, however it is wrapped; None if the text is neither."""
    digits = "".join(text.split())
    with suppress(ValueError):
        return from_hex(digits.replace(":", ""))
    digits = digits.translate(_TO_STANDARD_ALPHABET).rstrip("=")
    with suppress(ValueError):
        data = base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
        # The last digit can have spare bits, in which a change would go unnoticed.
        if base64.b64encode(data).decode().rstrip("=") == digits:
            return data
    return None
