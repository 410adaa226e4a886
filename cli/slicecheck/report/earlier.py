"""Empties the reports that a run is to replace, so that CI never publishes an earlier run's pass.

This comes before the command is even loaded, since a missing file, a wrong option or a missing extra
ends a run too. What the run reads is not yet known then, so only a report of our own is touched.
"""

import base64
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from slicecheck_sdk.whole_files import open_as

CHECKING = ("attack", "demo", "doctor", "gate", "inspect", "replay", "report", "scan", "verify")
GLANCE_BYTES = 1024
# JSON, JUnit, HTML and Markdown, by how they begin; text and SARIF, by how they end.
OPENING = (
    rb'(?s)\{\s*"schema": ?\d+,\s*"command"'
    rb'|<\?.*<testsuites name="slicecheck |<!doctype.*<title>\w+: slicecheck |## slicecheck `'
)
ENDING = (
    rb"(^|\n)(%b): (pass|fail|inconclusive) \(.*\)\n$" % "|".join(CHECKING).encode()
    + rb'|"executionSuccessful"[^]]*\],\s*"properties": ?\{\s*"status": ?"\w+",\s*"counts"'
)
JWT_CLAIMS = rb"eyJ[\w-]+\.((?:[\w-]{4})+)"


def discard(command: str, arguments: list[str]) -> None:
    if command not in CHECKING or not {"-h", "--help"}.isdisjoint(arguments):
        return
    outputs, others = list[Path](), []
    for option, value in _options(arguments):
        if option in ("--output", "--ear"):
            outputs.append(Path(value))
        elif option == "--report":
            outputs.append(Path(value.partition("=")[2]))
        elif option == "--out":
            outputs.append(Path(value, "report.html"))
        else:
            others.append(value)
    for path in outputs:
        with suppress(OSError, ValueError):  # The command has a better message for a wrong path.
            if path.is_file() and _is_report(path) and not _is_among(path, others):
                os.truncate(path, 0)


def _options(arguments: list[str]) -> Iterator[tuple[str, str]]:
    """Each value, with the option just before it."""
    for before, argument in zip(["", *arguments], arguments, strict=False):
        option, equals, value = argument.partition("=")
        yield (option, value) if equals and option.startswith("--") else (before, argument)


def _is_report(path: Path) -> bool:
    if open_as(path) is not None:
        return False
    with path.open("rb") as file:
        opening = file.read(GLANCE_BYTES)
        if claims := re.match(JWT_CLAIMS, opening):
            return b'"developer":"slicecheck"' in base64.urlsafe_b64decode(claims[1])
        file.seek(max(0, path.stat().st_size - GLANCE_BYTES))
        return bool(re.match(OPENING, opening) or re.search(ENDING, file.read()))


def _is_among(path: Path, names: Iterable[str]) -> bool:
    return any(os.path.exists(name) and path.samefile(name) for name in names)  # noqa: PTH110 - any text
