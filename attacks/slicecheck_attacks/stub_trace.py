"""Gathers, over every boot of a run, the firmware's functions that ran on guests' cores."""

import threading
from collections import defaultdict

from slicecheck_attacks.build.symbols import Function, Symbols
from slicecheck_attacks.layout import Layout
from slicecheck_attacks.machines.trace import MOST_BLOCKS, Recording
from slicecheck_attacks.occupancy import Occupancy

MAGIC = "# slicecheck trace"
VERSION = 1


class StubTrace:
    def __init__(self, symbols: Symbols) -> None:
        self._symbols, self._lock = symbols, threading.Lock()
        self._cores: dict[Function, set[int]] = defaultdict(set)
        self._unnamed: set[int] = set()
        self._cut = self._saw_a_guest = False
        self.unfinished: list[str] = []
        """Attacks that were cut short, and so may not have drawn all that they can."""

    def add(self, recording: Recording, layout: Layout) -> None:
        seen = Occupancy(recording, layout, self._symbols)
        with self._lock:
            self._cut |= recording.cut
            self._saw_a_guest |= any(seen.own(guest, core) for guest in layout.guests for core in guest.cores)
            for code in seen.beside_guests():
                if code.function:
                    self._cores[code.function].add(code.visit.core)
                elif code.is_firmware:
                    self._unnamed.add(code.address)

    @property
    def ran(self) -> int:
        return len(self._cores)

    @property
    def total(self) -> int:
        return len(self._symbols.functions)

    @property
    def summary(self) -> str:
        return f"{self.ran} of the firmware's {self.total} functions ran on guests' cores"

    @property
    def doubt(self) -> str | None:
        """Why the list may lack functions."""
        if not self._saw_a_guest:
            return "no guest was seen to run"
        if self._cut:
            return f"the trace was cut at {MOST_BLOCKS} blocks"
        if self._unnamed:
            return f"the firmware ran code at {min(self._unnamed):#x}, in no function of its ELF files"
        return f"{self.unfinished[0]} was inconclusive" if self.unfinished else None

    def text(self) -> str:
        """The form that `slicecheck scan --functions` reads."""
        doubts = [f"# incomplete: {self.doubt}"] if self.doubt else []
        functions = sorted(
            f"{self._symbols.label(function)}\t# {function.program}, on {' '.join(map(str, sorted(cores)))}"
            for function, cores in self._cores.items()
        )
        return "\n".join([f"{MAGIC}, version {VERSION}", f"# {self.summary}", *doubts, *functions, ""])
