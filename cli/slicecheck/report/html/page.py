"""Chooses what each section of the page shows, and counts what it leaves out."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from slicecheck.report.html import histogram, picture
from slicecheck.report.html.shapes import Breach, Details, Layout, RunDetails
from slicecheck.report.model import Report, Result
from slicecheck.report.wording import with_cause

ORDER = ("fail", "inconclusive", "waived", "pass", "skip")
MOST_CARDS, MOST_FIGURES, MOST_ROWS, MOST_TARGETS = 100, 24, 1000, 32
MOST_NESTING = 2

Item = TypeVar("Item")
Shape = TypeVar("Shape", Details, RunDetails)


@dataclass(frozen=True)
class Some(Generic[Item]):
    shown: list[Item]
    total: int


def first(items: Iterable[Item], most: int) -> Some[Item]:
    everything = list(items)
    return Some(everything[:most], len(everything))


def _read(details: dict[str, object], shape: type[Shape]) -> Shape:
    """A detail of the wrong shape is named in a note, and costs no other."""
    fields: dict[str, Any] = {}
    notes: list[str] = []
    for name in (name for name in shape.__struct_fields__ if name in details):
        try:
            fields[name] = getattr(msgspec.convert({name: details[name]}, shape), name)
        except (msgspec.ValidationError, UnicodeError) as error:
            notes.append(f"the detail `{name}` is not shown: {error}")
    fields["notes"] = [*fields.get("notes", ()), *notes]
    return shape(**fields)


@dataclass
class Entry:
    result: Result
    within: "Entry | None" = None
    """The result that rests on this one. A failure there may have been provoked on purpose."""

    @cached_property
    def details(self) -> Details:
        return _read(self.result.details, Details)

    @property
    def mutant(self) -> str | None:
        """The mutant that it ran on."""
        return self.within.result.id if self.within and self.within.result.check == "mutant" else None

    @property
    def histograms(self) -> list[histogram.Histogram | None]:
        across, inside = self.details.timings, self.details.control_timings
        return [histogram.draw(across, inside), histogram.draw(inside, across)]


def _underlying(entries: Iterable[Entry], depth: int = MOST_NESTING) -> Iterator[Entry]:
    for entry in entries:
        if depth and "underlying" in entry.result.details:
            try:
                results = msgspec.convert(entry.result.details["underlying"], list[Result])
            except (msgspec.ValidationError, UnicodeError) as error:
                entry.details.notes.append(f"the detail `underlying` is not shown: {error}")
                continue
            inner = [Entry(result, entry) for result in results]
            yield from (*inner, *_underlying(inner, depth - 1))


def _worst_first(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: ORDER.index(entry.result.status))


class Matrix(NamedTuple):
    targets: Some[str]
    attacks: Some[str]
    families: dict[str, dict[str, dict[str, Entry]]]
    """By family, attack and target."""


class Map(NamedTuple):
    title: str
    picture: picture.Picture
    breaches: list[tuple[Entry, Breach]]
    """The first of each breached attack. The picture refers to them by index."""


class Page:
    def __init__(self, report: Report) -> None:
        self.report, self.details = report, _read(report.details, RunDetails)
        counts = Counter[str](result.status for result in report.results)
        self.counts = {status: counts[status] for status in ORDER if counts[status]}
        own = _worst_first(map(Entry, with_cause(report)))
        self._entries = own + _worst_first(_underlying(own))

        self.results = first(own, MOST_ROWS)
        problems = [entry for entry in own if entry.result.status in ("fail", "inconclusive")]
        self.problems = first(_in_turns(problems), MOST_CARDS)
        self.mutants = first((e for e in self._entries if e.result.check == "mutant"), MOST_ROWS)
        self.channels = first(self._having("timings"), MOST_FIGURES)
        self.placements = first(self._having("placement"), MOST_FIGURES)
        self.gadgets = first(self._having("witness"), MOST_CARDS)
        self.tokens = first(self._having("comparison"), MOST_FIGURES)
        self.token_count = sum(entry.result.check == "verify" for entry in self._entries)
        self.waivers = first((e for e in self._entries if e.result.status == "waived"), MOST_ROWS)
        changes = [("", change) for change in self.details.changes or ()]
        changes += [(e.result.id, change) for e in self._having("changes") for change in e.details.changes]
        self.changes = first(changes, MOST_ROWS)
        self.matrix = self._matrix()
        self.maps = self._maps()

    def _having(self, detail: str) -> Iterator[Entry]:
        return (entry for entry in self._entries if entry.result.details.get(detail))

    def _matrix(self) -> Matrix:
        ran = _worst_first(e for e in self._entries if e.result.check == "attack" and not e.mutant)
        targets = first(dict.fromkeys(entry.result.subject for entry in ran), MOST_TARGETS)
        attacks = first(dict.fromkeys(entry.result.id for entry in ran), MOST_ROWS)
        targets.shown.sort()
        families: dict[str, dict[str, dict[str, Entry]]] = {}
        rows = {
            name: families.setdefault(name.partition(".")[0], {}).setdefault(name, {})
            for name in sorted(attacks.shown)
        }
        for entry in ran:
            # Of two runs of one attack on one target, the worse is shown.
            rows.get(entry.result.id, {}).setdefault(entry.result.subject, entry)
        return Matrix(targets, attacks, families)

    def _maps(self) -> Some[Map]:
        layouts: dict[str, Layout] = dict(self.details.layouts)
        found: dict[str, list[tuple[Entry, Breach]]] = {}
        for entry in sorted(self._having("breaches"), key=lambda entry: bool(entry.mutant)):
            title, layout = entry.result.subject, entry.details.layout
            if layout and layout != layouts.get(title):
                title += f", as {entry.result.id} arranged it" + f" with {entry.mutant}" * bool(entry.mutant)
                layouts.setdefault(title, layout)
            found.setdefault(title, []).extend((entry, breach) for breach in entry.details.breaches[:1])

        def importance(title: str) -> tuple[bool, bool]:
            return all(entry.mutant for entry, _ in found.get(title, ())), title not in self.details.layouts

        titles = first(sorted(layouts, key=importance), MOST_FIGURES)
        return Some(
            [_map(title, layouts[title], found.get(title, [])) for title in titles.shown], titles.total
        )


def _in_turns(problems: list[Entry]) -> list[Entry]:
    """So that thousands of one kind cannot push the only one of another kind off the page."""
    turns: Counter[object] = Counter()

    def turn(entry: Entry) -> tuple[bool, int]:
        kind = entry.result.status, entry.result.check
        turns[kind] += 1
        return turns[kind] > MOST_CARDS // 10, ORDER.index(entry.result.status)

    chosen = sorted(problems, key=turn)
    kept = set(map(id, chosen[:MOST_CARDS]))
    return sorted(problems, key=lambda entry: id(entry) not in kept)


def _map(title: str, layout: Layout, breaches: list[tuple[Entry, Breach]]) -> Map:
    return Map(title, picture.draw(layout, [(breach, bool(e.mutant)) for e, breach in breaches]), breaches)
