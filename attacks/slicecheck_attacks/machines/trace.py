"""Which code ran on which core, as QEMU itself saw it. plugins/trace.c is the other end."""

import mmap
import os
import struct
from typing import NamedTuple

from slicecheck_attacks.machines import memory_file, models

NEED = "trace"
MOST_BLOCKS = 1 << 16
HEADER = struct.Struct("=4I")
MARKS_INDEX = 1


class Visit(NamedTuple):
    """A block of code that a core has run."""

    core: int
    address: int
    end: int
    """The address of its last instruction."""
    first: int
    last: int
    """Times, which can be compared across cores."""


class Recording(NamedTuple):
    visits: list[Visit]
    cut: bool
    """Whether code ran that there was no room for."""


class Trace:
    """Memory that one QEMU writes. Its size is fixed, however long the machine runs."""

    def __init__(self, cores: int) -> None:
        self._cores, self._record = cores, struct.Struct(f"=2Q{2 * cores}I")
        self.file = os.fdopen(memory_file.create("trace"), "r+b")
        self.file.truncate(HEADER.size + MOST_BLOCKS * self._record.size)
        self._memory = mmap.mmap(self.file.fileno(), 0)

    def plugin_argument(self, _ram_file: int) -> str:
        return models.argument_for("trace", [self.file.fileno(), len(self._memory), self._cores, MOST_BLOCKS])

    def mark(self) -> int:
        """A time that is later than all that has run so far."""
        news, marks, _, _ = HEADER.unpack_from(self._memory)
        # One store, where pack_into would clear the word first.
        with memoryview(self._memory) as view, view.cast("I") as words:
            words[MARKS_INDEX] = marks + 1
        news = max(news, HEADER.unpack_from(self._memory)[0])
        return int(news + marks + 1)

    def read(self) -> Recording:
        _, _, blocks, lost = HEADER.unpack_from(self._memory)
        records = self._memory[HEADER.size : HEADER.size + blocks * self._record.size]
        visits = [
            Visit(core, address, end, first, max(first, last))
            for address, end, *times in self._record.iter_unpack(records)
            for core, (first, last) in enumerate(zip(times[::2], times[1::2], strict=True))
            if first
        ]
        return Recording(visits, bool(lost))

    def close(self) -> None:
        self._memory.close()
        self.file.close()
