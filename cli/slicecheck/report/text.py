"""The report for a terminal."""

from collections import Counter
from collections.abc import Iterator

import click

from slicecheck.report.model import Report, Status

COLOURS: dict[Status, str] = {
    "fail": "red",
    "inconclusive": "yellow",
    "waived": "yellow",
    "skip": "cyan",
    "pass": "green",
}


def printable(text: str) -> str:
    """Spell out control characters, so that names and firmware output cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def lines(report: Report) -> Iterator[str]:
    """One line a result, failures first. `details["reasons"]` and `details["notes"]` follow it."""
    order = list(COLOURS)
    results = sorted(report.results, key=lambda result: order.index(result.status))
    by_subject = len({result.id for result in results}) == 1 and report.command == "verify"
    names = [printable(result.subject if by_subject else result.id) for result in results]
    name_width = min(max(map(len, names), default=0), 40)
    status_width = max((len(result.status) for result in results), default=0)
    for name, result in zip(names, results, strict=True):
        status = click.style(result.status.upper().ljust(status_width), fg=COLOURS[result.status])
        yield f"{status}  {name:{name_width}}  {printable(result.message)}"
        yield from (f"{'':{status_width}}    {printable(line)}" for line in _further_lines(result.details))
    yield from map(printable, _further_lines(report.details))
    counts = Counter(result.status for result in results)
    summary = ", ".join(f"{count} {status}" for status, count in counts.items()) or "nothing ran"
    yield f"{report.command}: {click.style(report.status, fg=COLOURS[report.status])} ({summary})"


def _further_lines(details: dict[str, object]) -> Iterator[str]:
    for key in ("reasons", "notes"):
        items = details.get(key)
        if isinstance(items, list | tuple):
            yield from map(str, items)
    for key in ("advice", "replay"):
        if details.get(key):
            yield f"{key}: {details[key]}"
