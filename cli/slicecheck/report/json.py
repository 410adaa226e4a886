"""The model itself, as report.schema.json describes it."""

from collections.abc import Iterable, Iterator

import msgspec

from slicecheck.report.escaping import json_text
from slicecheck.report.model import Report

INDENTED_RESULTS = 1000


def with_results(outline: object, results: Iterable[object]) -> Iterator[str]:
    """Fills the first empty `results` in `outline`, one result a line."""
    before, _, after = json_text(outline, indent=2).partition('"results": []')
    line, comma = before + '"results": [', ""
    for result in results:
        yield line + comma
        line, comma = f"    {json_text(result)}", ","
    yield line
    yield "  ]" + after


def lines(report: Report) -> Iterator[str]:
    if len(report.results) <= INDENTED_RESULTS:
        yield json_text(msgspec.to_builtins(report), indent=2)
    else:
        outline = msgspec.to_builtins(msgspec.structs.replace(report, results=[]))
        yield from with_results(outline, map(msgspec.to_builtins, report.results))
