"""Gathers, over every boot of a run, the firmware's functions that ran on guests' cores."""

import threading

from slicecheck_attacks.build.symbols import Function, Symbols
from slicecheck_attacks.layout import Layout
from slicecheck_attacks.machines.trace import MOST_BLOCKS, Recording
from slicecheck_attacks.occupancy import Occupancy

HEADING = "# slicecheck trace, version 1"


class StubTrace:
    def __init__(self, symbols: Symbols) -> None:
        self._symbols, self._lock = symbols, threading.Lock()
        self._functions: set[Function] = set()
        self._unnamed: set[int] = set()
        self._cut = self._saw_a_guest = False

    def add(self, recording: Recording, layout: Layout) -> None:
        seen = Occupancy(recording, layout, self._symbols)
        with self._lock:
            self._cut |= recording.cut
            for guest in layout.guests:
                for core in guest.cores:
                    self._saw_a_guest |= bool(seen.own(guest, core))
                    for code in seen.beside(guest, core):
                        if code.function:
                            self._functions.add(code.function)
                        elif code.is_firmware:
                            self._unnamed.add(code.address)

    @property
    def names(self) -> list[str]:
        return sorted({function.name for function in self._functions})

    @property
    def total(self) -> int:
        return len({function.name for function in self._symbols.functions})

    @property
    def summary(self) -> str:
        return f"{len(self.names)} of the firmware's {self.total} functions ran on guests' cores"

    @property
    def doubt(self) -> str | None:
        """Why the list may lack functions that ran."""
        if not self._saw_a_guest:
            return "no guest was seen to run"
        if self._cut:
            return f"the trace was cut at {MOST_BLOCKS} blocks"
        if self._unnamed:
            return (
                f"the firmware ran code at {min(self._unnamed):#x}, which is in no function of its ELF files"
            )
        return None

    def text(self) -> str:
        """The form that `slicecheck scan --functions` reads."""
        doubts = [f"# incomplete: {self.doubt}"] if self.doubt else []
        return "\n".join([HEADING, f"# {self.summary}", *doubts, *self.names, ""])
