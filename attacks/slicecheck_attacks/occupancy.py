"""Reads a trace against a layout: whose code ran where. It states facts, and verdict.py judges them."""

from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from slicecheck_attacks.build.symbols import Function, Symbols
from slicecheck_attacks.layout import Domain, Layout
from slicecheck_attacks.machines.trace import Recording, Visit


class Code(NamedTuple):
    """One end of a block that ran. A block can start in one function and end in the next."""

    visit: Visit
    address: int
    owner: Domain | None
    function: Function | None

    @property
    def is_firmware(self) -> bool:
        return self.owner.role == "firmware" if self.owner else self.function is not None

    def __str__(self) -> str:
        whose = self.owner.name if self.owner else "the firmware" if self.function else "no domain"
        return f"code of {whose} ({f'{self.function.name}, ' if self.function else ''}{self.address:#x})"


class Occupancy:
    def __init__(self, recording: Recording, layout: Layout, symbols: Symbols) -> None:
        self._layout = layout
        self._by_core: dict[int, list[Code]] = defaultdict(list)
        places = {address for visit in recording.visits for address in (visit.address, visit.end)}
        known = {address: (layout.owner_of(address), symbols.at(address)) for address in places}
        for visit in sorted(recording.visits, key=lambda visit: visit.first):
            self._by_core[visit.core] += (Code(visit, at, *known[at]) for at in (visit.address, visit.end))

    def own(self, domain: Domain, core: int) -> list[Code]:
        """The domain's code that this core has run, the earliest first."""
        return [code for code in self._by_core[core] if code.owner is domain]

    def beside(self, domain: Domain, core: int) -> Iterator[Code]:
        """All other code on this core and its siblings, since the domain's first instruction there."""
        for arrival in self.own(domain, core)[:1]:
            for thread in self._layout.siblings(core):
                for code in self._by_core[thread]:
                    if code.owner is not domain and code.visit.last >= arrival.visit.first:
                        yield code

    def in_stub(self, code: Code) -> bool:
        """Whether the layout lets this code of the firmware's run on a guest's core."""
        function = code.function
        names = (function.name, f"{function.program}:{function.name}") if function else ("",)
        for pattern in reversed(self._layout.stub):
            if any(fnmatchcase(name, pattern.removeprefix("!")) for name in names):
                return not pattern.startswith("!")
        return False
