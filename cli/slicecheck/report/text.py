"""The report for a terminal."""

from collections.abc import Iterator

import click

from slicecheck.report import overview, wording
from slicecheck.report.escaping import printable
from slicecheck.report.model import Report, Status

COLOURS: dict[Status, str] = {
    "fail": "red",
    "inconclusive": "yellow",
    "waived": "yellow",
    "skip": "cyan",
    "pass": "green",
}
WIDEST_COLUMN = 44


def _width(texts: list[str]) -> int:
    return min(max(map(len, texts), default=0), WIDEST_COLUMN)


def _listing(shown: list[overview.Line]) -> Iterator[str]:
    names = [printable(line.name) for line in shown]
    name_width, status_width = _width(names), _width([line.status for line in shown])
    labels = {
        status: click.style(status.upper().ljust(status_width), fg=fg) for status, fg in COLOURS.items()
    }
    for name, line in zip(names, shown, strict=True):
        yield f"{labels[line.status]}  {name:{name_width}}  {printable(line.message)}"
        yield from (
            f"{'':{status_width}}    {printable(more)}" for more in wording.further_lines(line.details)
        )


def _matrix(matrix: overview.Matrix) -> Iterator[str]:
    targets, families = list(map(printable, matrix.targets)), list(map(printable, matrix.rows))
    first = _width(["family", *families])
    widths = [
        _width([name, *(row[at].text for row in matrix.rows.values())]) for at, name in enumerate(targets)
    ]
    yield "  ".join(["family".ljust(first), *map(str.rjust, targets, widths)])
    for family, row in zip(families, matrix.rows.values(), strict=True):
        cells = (
            click.style(cell.text.rjust(width), fg=COLOURS[cell.status])
            for cell, width in zip(row, widths, strict=True)
        )
        yield "  ".join([family.ljust(first), *cells])


def lines(report: Report, verbose: bool = False) -> Iterator[str]:
    """Failures first, then the matrix, what changed, and a last line with the verdict."""
    shown = overview.listing(report, verbose)
    yield from _listing(shown)
    if len(shown) < len(report.results):
        yield "(--verbose lists every result)"
    matrices = list(overview.matrices(report.results))
    for matrix in matrices:
        yield ""
        yield from _matrix(matrix)
    yield from [""] if matrices else ()
    yield from map(printable, wording.further_lines(report.details))
    if unproven := wording.listed(report.details, "unproven"):
        yield printable(f"unproven, since no mutant breaches them: {', '.join(map(str, unproven))}")
    if "changes" in report.details:
        changes = wording.changes(report)
        yield f"changed since the earlier report: {len(changes) or 'nothing'}"
        yield from (f"  {printable(change)}" for change in changes)
    status = click.style(report.status, fg=COLOURS[report.status])
    yield f"{printable(f'{report.command}:')} {status} ({wording.counts(report.results)})"
