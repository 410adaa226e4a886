"""What every format says about a result or a run. Nothing here is escaped yet."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from slicecheck.report.model import Report, Result, Status

WORST_FIRST: tuple[Status, ...] = ("fail", "inconclusive", "waived", "skip", "pass")


def listed(details: dict[str, object], key: str) -> Sequence[object]:
    """A report that was read from a file may hold anything in its details."""
    items = details.get(key)
    return items if isinstance(items, list | tuple) else ()


def some(names: Sequence[str], shown: int) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def worst_first(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda result: WORST_FIRST.index(result.status))


def waiver(details: dict[str, object]) -> str | None:
    given = details.get("waiver")
    return f"waived until {given.get('expires')}: {given.get('reason')}" if isinstance(given, dict) else None


def further_lines(details: dict[str, object]) -> Iterator[str]:
    """What else crossed, what to look at, and how to see it again."""
    for key in ("reasons", "notes"):
        yield from map(str, listed(details, key))
    for key in ("advice", "replay"):
        if details.get(key):
            yield f"{key}: {details[key]}"
    if excuse := waiver(details):
        yield excuse


def changes(report: Report) -> list[str]:
    return [
        f"{change.get('subject')} {change.get('id')}: "
        f"{change.get('before') or 'absent'} -> {change.get('after') or 'absent'}"
        for change in listed(report.details, "changes")
        if isinstance(change, dict)
    ]


def counts(results: Iterable[Result]) -> str:
    seen = Counter(result.status for result in results)
    return ", ".join(f"{seen[status]} {status}" for status in WORST_FIRST if seen[status]) or "nothing ran"


def with_cause(report: Report) -> list[Result]:
    """A viewer goes by the results alone, and would show a run of none, or only of skips, as green."""
    if report.status != "inconclusive" or any(each.status == "inconclusive" for each in report.results):
        return report.results
    message = f"nothing passed, so nothing is shown to hold ({counts(report.results)})"
    return [*report.results, Result("nothing-ran", report.command, "inconclusive", message, {}, "report")]
