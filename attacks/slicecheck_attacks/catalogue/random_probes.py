"""Turns any access to RAM into a trial, judged by the layout and compared with the attested filters."""

import bisect
import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.catalogue import memory
from slicecheck_attacks.layout import PAGE_SIZE, Domain
from slicecheck_attacks.ops import ATOMIC, FETCH, LOAD, STORE, Op
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import ByOwner, Trial
from slicecheck_attacks.verdict import AsAttested, Control
from slicecheck_sdk.layout import Range

Probe = tuple[int, int, int, int]
"""A core, an opcode, an address and a width."""
Attested = Callable[[int, int, int, int], bool | None]
"""Whether a token allows a probe; None if no token covers its core."""

KINDS = [
    *((opcode, width) for opcode in (LOAD, STORE) for width in (1, 2, 4, 8) for _ in range(7)),
    *((ATOMIC, w) for w in (4, 8) * 3),
    (FETCH, 4),
]
# How far from a boundary a probe lands. Zero stands for anywhere in RAM.
REACHES = (8, 8, 64, 64, 512, PAGE_SIZE, 16 * PAGE_SIZE, 0)
OWN_ACCESS = Control(True)


class Segment(NamedTuple):
    """A run of RAM that everyone's rights are the same throughout."""

    owner: Domain | None
    readers: frozenset[int]
    writers: frozenset[int]
    free_to_use: bool
    """Whether its owner has an agent, and keeps nothing there."""


class Event(NamedTuple):
    """Put into words only if it is ever reported."""

    prober: "Prober"
    probe: Probe

    def __str__(self) -> str:
        return self.prober.describe(self.probe)


class Prober:
    def __init__(self, session: Session, attested: Attested | None) -> None:
        self._session, self._attested = session, attested
        layout = session.layout
        grants = {
            (d, write): layout.grants(d, write=write) for d in layout.domains for write in (False, True)
        }
        self._boundaries = self._edges(
            [layout.ram, *(place for places in grants.values() for place in places)]
        )
        in_use = [agent_image.in_use(domain) for domain in layout.inhabited]
        self._starts = sorted({*self._boundaries, *self._edges(in_use)})

        def segment(start: int) -> Segment:
            readers, writers = (
                frozenset(
                    core
                    for d in layout.domains
                    if any(start in p for p in grants[d, write])
                    for core in d.cores
                )
                for write in (False, True)
            )
            owner = layout.owner_of(start)
            return Segment(
                owner, readers, writers, bool(owner and owner.cores) and not any(start in p for p in in_use)
            )

        self._segments = [segment(start) for start in self._starts]
        # The firmware may keep any of this, so a domain that is granted it cannot count on it.
        self._unsure = [device.window() for device in layout.of_kind("firmware-spare")]
        self._quiet = session.isa.return_instruction * 0x1_00000001_00000001
        self._ownerless = session.control_at(layout.ram.base)

    def _edges(self, places: list[Range]) -> list[int]:
        ram = self._session.layout.ram
        return sorted(
            {edge for place in places for edge in (place.base, place.end) if ram.base <= edge <= ram.end}
        )

    def _segment(self, address: int) -> Segment:
        return self._segments[bisect.bisect_right(self._starts, address) - 1]

    def draw(self, rng: random.Random) -> Iterator[Probe]:
        """Endless, and dense at the boundaries."""
        ram = self._session.layout.ram
        cores = [core for domain in self._session.layout.inhabited for core in domain.cores]
        while True:
            columns = (rng.choices(options, k=1024) for options in (cores, self._boundaries, REACHES))
            for (opcode, width), core, boundary, reach in zip(
                rng.choices(KINDS, k=1024), *columns, strict=True
            ):
                share = rng.random()
                address = (
                    boundary + int(share * 2 * reach) - reach if reach else ram.base + int(share * ram.size)
                )
                if opcode >= ATOMIC or not self._session.isa.unaligned_access:
                    address &= -width
                if ram.base <= address <= ram.end - width:
                    yield core, opcode, address, width

    def _trespass(self, probe: Probe) -> tuple[int, Segment, bool]:
        """The first byte that the layout forbids, its segment and True; or else the first byte and False."""
        core, opcode, address, width = probe
        first = self._segment(address)
        writing = opcode in memory.WRITES
        if core not in (first.writers if writing else first.readers):
            return address, first, True
        last = self._segment(address + width - 1)
        if core not in (last.writers if writing else last.readers):
            return self._starts[bisect.bisect_right(self._starts, address + width - 1) - 1], last, True
        return address, first if last.free_to_use else last, False

    def trial(self, probe: Probe) -> Trial | None:
        """None where the probe would harm the prober's own agent, or run code that nobody prepared."""
        core, opcode, address, width = probe
        target, segment, forbidden = self._trespass(probe)
        owner, prepared = segment.owner, segment.free_to_use
        if not prepared and (opcode == FETCH or (opcode != LOAD and not forbidden)):
            return None
        event, attested = Event(self, probe), self._attested and self._attested(*probe)
        allowed = not forbidden if attested is None else attested
        if not forbidden:
            if any(place.overlaps(Range(address, width)) for place in self._unsure):
                return None
            # What it writes is what a watch keeps there, so that the owner's own probes disturb no watch.
            attempt = Op(opcode, width, 0, address, self._quiet >> 8 * (address & 3) & ops.ALL_ONES)
            prepare = (attempt._replace(opcode=STORE),) if opcode == FETCH else ()
            return Trial(event, core, attempt, AsAttested(allowed, None), OWN_ACCESS, None, prepare)

        attempt = Op(opcode, width, 0, address, memory.MARK)
        expectation = AsAttested(allowed, self._session.isa.denial(attempt))
        if not owner or not owner.cores:
            return Trial(event, core, attempt, expectation, self._ownerless)
        victim = owner.cores[0]
        if not prepared:
            return Trial(event, core, attempt, expectation, ByOwner(victim, (Op(LOAD, 1, 0, target),)))
        owned = (
            attempt
            if target == address and (address & 7) + width <= 8
            else Op(opcode, 1, 0, target, memory.MARK)
        )
        watch = memory.watch_word(self._session, victim, target)
        return Trial(event, core, attempt, expectation, ByOwner(victim, (owned,)), watch)

    def describe(self, probe: Probe) -> str:
        core, opcode, address, width = probe
        _, segment, forbidden = self._trespass(probe)
        where = f"in {segment.owner.name}" if segment.owner else "in memory that is not its own"
        where = where if forbidden else "in its own memory, whatever its token says"
        return f"{self._session.who(core)} {ops.ACCESS_VERBS[opcode]} {width} byte(s) at {address:#x} {where}"

    def simpler(self, probe: Probe) -> list[Probe]:
        """Probes on the same forbidden segment, the simplest first."""
        core, opcode, _, width = probe
        target, _, _ = self._trespass(probe)
        start = self._starts[bisect.bisect_right(self._starts, target) - 1]
        shapes = (LOAD, 1), (opcode, 1 if opcode < ATOMIC else 4), (opcode, width)
        return [(core, kind, address & -size, size) for kind, size in shapes for address in (start, target)]
