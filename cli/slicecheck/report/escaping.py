"""Keeps names, claims and firmware output from acting on a terminal or a CI runner."""

import json
import re

# Runners obey a line of a log that starts with `::`, even indented, or that holds `##[` or `##vso[`.
_RUNNER_COMMAND = re.compile(r"^( *):(?=:)|#(?=#(?:vso)?\[)")


def printable(text: str) -> str:
    """Spell out control characters, bidi controls and the start of a CI runner's command."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    if "::" in text or "##" in text:
        return _RUNNER_COMMAND.sub(lambda found: f"{found[1] or ''}\\x{ord(found[0][-1]):x}", text)
    return text


def json_text(value: object, indent: int | None = None) -> str:
    """Unlike msgspec, `json` escapes every control character and takes file names that are not UTF-8."""
    return json.dumps(value, indent=indent).replace("##", "\\u0023\\u0023")
