"""What one function's analysis leaves behind. It holds no value of the graph, so it is cheap to send."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from slicecheck_scan.findings import GapKind, Rule

Channel = Literal["load", "cache", "port", "store", "indirect-branch", "computed-branch", "jump-table"]
Answer = Literal["returns", "zero", "nonzero", "pointer"]
"""How a callee says that an argument is in bounds. A pointer is to the element that it indexes."""

MOST_ELEMENTS = 1 << 48


class Site(NamedTuple):
    function: int
    address: int


class Check(NamedTuple):
    site: Site
    kind: str
    limit: int | None
    sources: int
    source: tuple[int, str]
    """The address and name of where the value comes from."""


class Table(NamedTuple):
    """How an address is made from an index."""

    name: str
    scale: int
    largest: int
    """Before scaling."""
    is_masked: bool
    """Whether a constant mask, not just its type, keeps it that small."""
    overruns: bool
    """Whether it is known to be able to leave its symbol."""

    def stays_within(self, limit: int | None) -> bool:
        """For a table of unknown size, which must hold at least what the check lets through."""
        if self.scale > 1 and (limit or 0) >= MOST_ELEMENTS:
            return True  # a test of an index's error bits, without which it is no more out of bounds
        return not self.overruns and (self.is_masked or (limit is not None and self.largest <= limit))


class Sink(NamedTuple):
    site: Site
    channel: Channel
    transmitter: int | None
    distance: int
    table: Table | None
    """None where a pointer is used as it was given."""


class Bypass(NamedTuple):
    check: Check
    sink: Sink
    calls: tuple[int, ...] = ()


class Handover(NamedTuple):
    """A value that goes to a callee, as an index, or as a pointer into `table`."""

    address: int
    callee: int
    argument: int
    distance: int
    table: Table | None = None
    field: int | None = None
    """Where the argument only points to the value: its offset."""


class Vetting(NamedTuple):
    """A function's check of an argument, as its caller sees it."""

    argument: int
    answer: Answer
    limit: int | None
    distance: int
    """From the check to the return."""
    table: Table | None = None


class Reliance(NamedTuple):
    """A bypass, if the callee checks this argument and gives this answer."""

    callee: int
    argument: int
    largest: int
    answer: Answer
    bypass: Bypass


class Call(NamedTuple):
    address: int
    callee: int
    arguments: tuple[int, ...]
    """The sources of each."""


@dataclass(slots=True)
class Summary:
    address: int
    instructions: int = 0
    extents: list[tuple[int, int]] = field(default_factory=list)
    bypasses: list[Bypass] = field(default_factory=list)
    checked_handovers: list[tuple[Check, Handover]] = field(default_factory=list)
    sinks: list[tuple[int, Sink]] = field(default_factory=list)
    """By argument: where it is used before any fence or mask."""
    field_sinks: list[tuple[int, int, Sink]] = field(default_factory=list)
    """The same for what an argument points to, by argument and offset."""
    handovers: list[tuple[int, Handover]] = field(default_factory=list)
    vettings: list[Vetting] = field(default_factory=list)
    reliances: list[Reliance] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    indirect_calls: list[int] = field(default_factory=list)
    gaps: list[tuple[GapKind, int, str]] = field(default_factory=list)
    mitigations: list[tuple[Literal["fence", "mask"], int]] = field(default_factory=list)
    weak_spots: list[tuple[Rule, int]] = field(default_factory=list)
    """What the opt-in rules found."""
