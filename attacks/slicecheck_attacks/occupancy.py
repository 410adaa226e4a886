"""Reads a trace against a layout: whose code ran where. It states facts, and verdict.py judges them."""

from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from slicecheck_attacks.build.symbols import Function, Symbols
from slicecheck_attacks.layout import Domain, Layout
from slicecheck_attacks.machines.trace import Recording, Visit


class Code(NamedTuple):
    """A block that ran. One that starts in one function and ends in the next is there twice."""

    visit: Visit
    address: int
    owner: Domain | None
    function: Function | None

    @property
    def is_firmware(self) -> bool:
        return self.owner.role == "firmware" if self.owner else self.function is not None

    @property
    def whose(self) -> str:
        return self.owner.name if self.owner else "the firmware" if self.function else "no domain"

    def __str__(self) -> str:
        return f"code of {self.whose} ({f'{self.function.name}, ' if self.function else ''}{self.address:#x})"


class Occupancy:
    def __init__(self, recording: Recording, layout: Layout, symbols: Symbols) -> None:
        self._layout = layout
        self._by_core: dict[int, list[Code]] = defaultdict(list)
        places = {address for visit in recording.visits for address in (visit.address, visit.end)}
        known = {address: (layout.owner_of(address), symbols.at(address)) for address in places}
        for visit in sorted(recording.visits, key=lambda visit: visit.first):
            start, end = known[visit.address], known[visit.end]
            self._by_core[visit.core].append(Code(visit, visit.address, *start))
            if end != start:
                self._by_core[visit.core].append(Code(visit, visit.end, *end))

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

    def beside_guests(self) -> Iterator[Code]:
        for guest in self._layout.guests:
            for core in guest.cores:
                yield from self.beside(guest, core)

    def strangers(self, domain: Domain, core: int) -> list[Code]:
        """What ran beside the domain and is known not to belong there."""
        return [code for code in self.beside(domain, core) if self._is_stranger(code, domain)]

    def unknown(self, domain: Domain, core: int) -> list[Code]:
        """What ran beside the domain, and is nobody's."""
        beside = self.beside(domain, core)
        return [code for code in beside if not code.is_firmware and not self._is_stranger(code, domain)]

    def _is_stranger(self, code: Code, domain: Domain) -> bool:
        if code.is_firmware:
            return domain.role == "guest" and not _in_stub(code.function, self._layout.stub)
        # Code in the free part of the pool is that of a tenant which should not exist.
        pool = self._layout.pool
        return bool(code.owner or (pool and code.address in pool))


def _matches(function: Function | None, pattern: str) -> bool:
    names = (function.name, f"{function.program}:{function.name}") if function else ("",)
    return any(fnmatchcase(name, pattern.removeprefix("!")) for name in names)


@cache
def _in_stub(function: Function | None, stub: tuple[str, ...]) -> bool:
    """Whether the layout lets this code of the firmware's run on a guest's core."""
    return next((not each.startswith("!") for each in reversed(stub) if _matches(function, each)), False)


def idle_exclusions(layout: Layout, symbols: Symbols) -> list[str]:
    """Patterns that are meant to keep functions out of the stub, and name none."""
    exclusions = (pattern for pattern in layout.stub if pattern.startswith("!"))
    return [each for each in exclusions if not any(_matches(f, each) for f in symbols.functions)]
