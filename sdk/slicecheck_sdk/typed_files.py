"""How every part reads the files that users type or save, within the limits of docs/limits.md.

Each function raises ValueError with the cause. The caller adds the file's name and its own kind of error.
"""

import json
import math
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, TextIO

TOML_DEPTH, JSON_DEPTH = 16, 64
NUMBER_BITS = 4096
LOG_LIMIT_MIB, LONGEST_LINE = 4096, 4096

_NOT_UTF8 = "the file is not UTF-8 text: save it as UTF-8"
_KEY = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = rf"(?m)(?:^|[\[{{,]){_KEY}(?:\.{_KEY}){{{TOML_DEPTH}}}"


def _check_size(size: int, limit_mib: int) -> None:
    if size > limit_mib << 20:
        raise ValueError(f"the file is larger than the limit of {limit_mib} MiB")


def _checked_size(file: BinaryIO | TextIO, limit_mib: int) -> int:
    """Zero for a pipe or a device, whose size shows only as it is read."""
    _check_size(size := os.fstat(file.fileno()).st_size, limit_mib)
    return size


def read_bytes(path: Path, limit_mib: int) -> bytes:
    with path.open("rb") as file:
        # A read allocates all that it asks for.
        data = file.read((size := _checked_size(file, limit_mib)) + 1)
        if len(data) > size:
            data += file.read((limit_mib << 20) - size)
    _check_size(len(data), limit_mib)
    return data


def read_text(path: Path, limit_mib: int) -> str:
    """Every line of the result ends as on Unix."""
    try:
        return read_bytes(path, limit_mib).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise ValueError(_NOT_UTF8) from error


def read_lines(path: Path, errors: str = "strict") -> Iterator[str]:
    """For logs, which need not fit in memory. A very long line comes in pieces."""
    with path.open(encoding="utf-8-sig", errors=errors) as file:
        _checked_size(file, LOG_LIMIT_MIB)
        size = 0
        try:
            while line := file.readline(LONGEST_LINE):
                _check_size(size := size + len(line), LOG_LIMIT_MIB)
                yield line
        except UnicodeDecodeError as error:
            raise ValueError(_NOT_UTF8) from error


def parse_toml(text: str) -> dict[str, Any]:
    # tomllib's time and memory grow with the square of a dotted key's length.
    if text.count(".") >= TOML_DEPTH and re.search(_DEEP_KEY, text):
        _too_deep(TOML_DEPTH)
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"not TOML: {error}{_culprit(text, str(error))}") from error
    except RecursionError:
        _too_deep(TOML_DEPTH)
    except ValueError:  # Python's own limit on the digits of a number
        _too_large()
    _check_values(document, TOML_DEPTH)
    return document


def _culprit(text: str, message: str) -> str:
    """The character at fault, which an editor may not show: a no-break space, or a curly quote."""
    place = re.search(r"line (\d+), column (\d+)\)$", message)
    found = place and text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    return f", found {found!a}" if found else ""


def parse_json(data: str | bytes) -> Any:
    """Given bytes, `json` also takes the UTF-16 that PowerShell makes of a command's output."""
    try:
        document = json.loads(data, parse_constant=_not_json, parse_float=_finite, object_pairs_hook=_unique)
    except json.JSONDecodeError as error:
        found = error.doc[error.pos : error.pos + 1]
        raise ValueError(f"{error}, found {found!a}" if found else str(error)) from error
    except RecursionError:
        _too_deep(JSON_DEPTH)
    _check_values(document, JSON_DEPTH)
    return document


def _not_json(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _finite(text: str) -> float:
    """1e999 would be written back as Infinity, which no JSON reader takes."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"the number {text:.20} is too large")
    return number


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """A second `results` or `findings` would silently replace the first."""
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("an object has a key twice")
    return members


def _check_values(document: object, depth: int) -> None:
    groups: list[Any] = [[document]]
    for _ in range(depth + 1):
        values = [item for group in groups for item in (group.values() if type(group) is dict else group)]
        if any(value.bit_length() > NUMBER_BITS for value in values if type(value) is int):
            _too_large()
        if not (groups := [value for value in values if type(value) in (dict, list)]):
            return
    _too_deep(depth)


def _too_deep(depth: int) -> NoReturn:
    raise ValueError(f"the file is nested too deeply: the limit is {depth} levels") from None


def _too_large() -> NoReturn:
    raise ValueError(f"a number is larger than the limit of {NUMBER_BITS} bits") from None
