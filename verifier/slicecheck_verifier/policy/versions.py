"""Firmware versions, as CCA components report them."""

import re


def version_order(text: str | None) -> tuple[int, ...] | None:
    """A value that sorts as versions do, or None for text whose place is unclear, such as 2.0-rc1."""
    match = re.fullmatch(r"v?([0-9]{1,18}(?:\.[0-9]{1,18}){0,7})(?:\+[0-9A-Za-z.]+)?", text or "")
    if not match:
        return None
    numbers = list(map(int, match[1].split(".")))
    return (*numbers, *[0] * (8 - len(numbers)))
