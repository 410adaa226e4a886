"""Shortens a report for people: a matrix of families by target, and counts in place of long lists."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from slicecheck.report.model import Report, Result, Status
from slicecheck.report.wording import WORST_FIRST, some, worst_first

MOST_LISTED = 12
MOST_NAMED = 4
TARGETS_ACROSS = 7
NOUNS = {"attack": "attacks", "mutant": "mutants", "verify": "tokens", "scan": "scan results"}


class Cell(NamedTuple):
    status: Status
    text: str


class Matrix(NamedTuple):
    targets: list[str]
    rows: dict[str, list[Cell]]


class Line(NamedTuple):
    """A result, or many in one."""

    status: Status
    name: str
    message: str
    details: dict[str, object]


def _cell(seen: Counter[Status] | None) -> Cell:
    if not seen:
        return Cell("skip", "-")
    worst = min(seen, key=WORST_FIRST.index)
    share = "" if worst == "pass" else f"/{seen.total()}"
    return Cell(worst, f"{seen[worst]}{share} {worst}")


def matrices(results: Iterable[Result]) -> Iterator[Matrix]:
    """Each cell has its worst status, out of the attacks that ran. Many targets take several matrices."""
    columns: dict[str, dict[str, Counter[Status]]] = defaultdict(lambda: defaultdict(Counter))
    attacks = 0
    for result in results:
        if result.check in ("attack", "mutant"):
            column = columns[result.subject]
            attacks += result.check == "attack"
            if result.status != "skip":
                family = result.id.partition(".")[0] if result.check == "attack" else "(mutants)"
                column[family][result.status] += 1
    targets = list(columns) if attacks > 1 or len(columns) > 1 else []
    for start in range(0, len(targets), TARGETS_ACROSS):
        band = targets[start : start + TARGETS_ACROSS]
        families = sorted({name for target in band for name in columns[target]})
        families.sort(key="(mutants)".__eq__)
        if families:
            yield Matrix(band, {name: [_cell(columns[each].get(name)) for each in band] for name in families})


def _kind(result: Result) -> str:
    """What a count must not hide: why it was skipped, and how far a pass can be trusted."""
    if result.check == "attack" and result.status == "pass":
        return f"contained, {result.details.get('fidelity', 'fidelity unknown')}"
    if result.check == "attack" and "missing" in result.details:
        return f"need {result.details['missing']}"
    if result.check == "mutant" and result.status == "pass":
        return "caught"
    return result.id if result.check == "scan" else result.message


def _folded(results: list[Result]) -> Line:
    kinds = [f"{kind} ({count})" for kind, count in Counter(map(_kind, results)).most_common()]
    first = results[0]
    return Line(first.status, f"{len(results)} {NOUNS[first.check]}", some(kinds, MOST_NAMED), {})


def _may_fold(result: Result) -> bool:
    quiet = result.status not in ("fail", "inconclusive") and "waiver" not in result.details
    return quiet and result.check in NOUNS


def listing(report: Report, verbose: bool = False) -> list[Line]:
    """Worst first. Failures, inconclusive results and the gate's waivers are always listed one by one."""
    results = worst_first(report.results)
    groups: dict[tuple[str, Status], list[Result]] = defaultdict(list)
    for result in () if verbose else filter(_may_fold, results):
        groups[result.check, result.status].append(result)
    several = len({result.subject for result in results}) > 1 and report.command not in ("demo", "doctor")
    long = {key for key, group in groups.items() if len(group) > MOST_LISTED}
    lines = []
    for result in results:
        key = result.check, result.status
        if key not in long or not _may_fold(result):
            lines.append(Line(result.status, _name(result, several), result.message, result.details))
        elif key in groups:
            lines.append(_folded(groups.pop(key)))
    return lines


def _name(result: Result, several_subjects: bool) -> str:
    if result.check == "verify":
        return result.subject
    # A scan's message names its file.
    return f"{result.subject} {result.id}" if several_subjects and result.check != "scan" else result.id
