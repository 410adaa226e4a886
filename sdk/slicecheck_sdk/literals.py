"""Single values as users type them, and as we write them into users' files."""

import json


def from_hex(text: str) -> bytes:
    """In either case, with or without 0x and spaces. Raises ValueError."""
    return bytes.fromhex(text.strip().lower().removeprefix("0x"))


def toml_literal(value: object) -> str:
    """A string, number or boolean. Nothing in a string can end it or drive a terminal."""
    quoted = json.dumps(value, ensure_ascii=False)
    if quoted.isprintable():
        return quoted
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in quoted)
