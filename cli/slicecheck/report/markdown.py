"""Markdown for a job summary. Others' text is shown as code, where nothing is a link or a mention."""

from collections.abc import Iterator

from slicecheck.report import overview, wording
from slicecheck.report.escaping import printable
from slicecheck.report.model import Report

MOST_BYTES = 1_000_000
"""GitHub drops a step's summary that is larger than 1 MiB."""


def _code(text: str) -> str:
    """A backtick would end the span, and a bar the table's cell."""
    return "`" + (printable(text).replace("`", "\\x60").replace("|", "\\x7c") or " ") + "`"


def _block(texts: list[str]) -> Iterator[str]:
    """Indented, since text can close a fence."""
    if texts:
        yield ""
        yield from (f"    {printable(text)}" for text in texts)


def _listing(shown: list[overview.Line]) -> Iterator[str]:
    for line in shown:
        yield ""
        yield f"**{line.status.upper()}** {_code(line.name)}: {_code(line.message)}"
        yield from _block(list(wording.further_lines(line.details)))


def _matrix(matrix: overview.Matrix) -> Iterator[str]:
    yield ""
    yield f"| Family | {' | '.join(map(_code, matrix.targets))} |"
    yield "|---|" + "--:|" * len(matrix.targets)
    for family, row in matrix.rows.items():
        cells = (cell.text if cell.status in ("pass", "skip") else f"**{cell.text}**" for cell in row)
        yield f"| {_code(family)} | {' | '.join(cells)} |"


def _whole(report: Report, verbose: bool) -> Iterator[str]:
    yield f"## slicecheck {_code(report.command)}: {report.status} ({wording.counts(report.results)})"
    shown = overview.listing(report, verbose)
    yield from _listing([line for line in shown if line.status in ("fail", "inconclusive")])
    for matrix in overview.matrices(report.results):
        yield from _matrix(matrix)
    if "changes" in report.details:
        changes = wording.changes(report)
        yield from ("", f"Changed since the earlier report: {len(changes) or 'nothing'}", *_block(changes))
    yield from _listing([line for line in shown if line.status not in ("fail", "inconclusive")])
    if unproven := list(map(str, wording.listed(report.details, "unproven"))):
        yield from ("", "Unproven, since no mutant breaches them:", *_block(unproven))
    if notes := list(wording.further_lines(report.details)):
        yield from ("", "Notes:", *_block(notes))


def lines(report: Report, verbose: bool = False) -> Iterator[str]:
    size = 0
    for line in _whole(report, verbose):
        size += len(line.encode()) + 1
        if size > MOST_BYTES:
            yield from ("", "**Cut short** to fit a job summary. The JSON report has every result.")
            return
        yield line
