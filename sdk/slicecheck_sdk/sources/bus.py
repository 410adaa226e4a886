"""The slice bus of c/slice_bus.h, through /dev/mem."""

import fcntl
import mmap
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from slicecheck_sdk.errors import SourceError
from slicecheck_sdk.layout import Range, Resources
from slicecheck_sdk.system import reading

COMPATIBLE = "slicecheck,bus"
MEDIA_TYPE = 'application/eat-collection; profile="urn:slicecheck:slice:1"'
MAGIC, VERSION, SIZE, MAX_TOKEN = 0x53554253, 1, 0x4000, 0x3400
MAX_CORES, MAX_MEMORY = 16, 8
# Offsets in struct slice_bus.
ASKED, ANSWERED, STATUS, REPLY_SIZE, MESSAGE, LAYOUT, REPLY = 12, 16, 20, 24, 32, 104, 2632
TOKEN, EXTEND = 1, 2
_REFUSALS = {
    1: "it does not offer this operation",
    2: "an argument is wrong",
    3: "the token does not fit the bus",
    4: "it could not hash or sign",
}
_POLL_SECONDS = 0.001


@dataclass(frozen=True)
class SliceBus:
    address: int
    memory: Path = Path("/dev/mem")
    timeout: float = 30.0
    media_type = MEDIA_TYPE

    def evidence(self, challenge: bytes) -> bytes:
        with self._mapped() as bus:
            self._ask(bus, TOKEN, 0, challenge)
            if not 0 < (size := _word(bus, REPLY_SIZE)) <= MAX_TOKEN:
                raise SourceError(f"the slicevisor answered with a token of {size} bytes")
            return bus[REPLY : REPLY + size]

    def extend(self, register: int, digest: bytes) -> None:
        with self._mapped() as bus:
            # Python may store a word a byte at a time, so a carry in `asked` can look like two requests.
            if bus[ASKED] == 0xFF:
                self._ask(bus, TOKEN, 0, b"")
            self._ask(bus, EXTEND, register, digest)

    def layout(self) -> Resources:
        with self._mapped() as bus:
            form = f"<8xQII8x{MAX_CORES}Q{2 * MAX_MEMORY}Q"
            ways, core_count, memory_count, *words = struct.unpack_from(form, bus, LAYOUT)
        if core_count > MAX_CORES or memory_count > MAX_MEMORY:
            raise SourceError(f"the bus's layout has {core_count} cores and {memory_count} memory ranges")
        cores, spans = words[:MAX_CORES][:core_count], words[MAX_CORES:][: 2 * memory_count]
        with reading("the bus's layout"):
            return Resources(tuple(cores), tuple(map(Range, spans[::2], spans[1::2])), cache_ways=ways)

    @contextmanager
    def _mapped(self) -> Iterator[mmap.mmap]:
        try:
            with self.memory.open("r+b", buffering=0) as file:
                # Python has no atomic exchange for the bus's own lock, and this one dies with its holder.
                self._await(lambda: _try_lock(file.fileno()), "another program is using the slice bus")
                with mmap.mmap(file.fileno(), SIZE, offset=self.address) as bus:
                    if (_word(bus, 0), _word(bus, 4)) != (MAGIC, VERSION):
                        raise SourceError(f"there is no slice bus of version {VERSION} at {self.address:#x}")
                    yield bus
        except (OSError, ValueError, OverflowError) as error:
            raise SourceError(f"cannot map the slice bus at {self.address:#x}: {error}") from error

    def _ask(self, bus: mmap.mmap, operation: int, index: int, data: bytes) -> None:
        def await_answer() -> None:
            self._await(lambda: _word(bus, ANSWERED) == _word(bus, ASKED), "the slicevisor did not answer")

        await_answer()  # A request that an earlier caller gave up on may still be in progress.
        message = struct.pack("<II64s", operation, index, data)
        bus[MESSAGE : MESSAGE + len(message)] = message
        _fence()
        # Not pack_into, which first writes zeros.
        bus[ASKED : ASKED + 4] = struct.pack("<I", (_word(bus, ASKED) + 1) & 0xFFFF_FFFF)
        await_answer()
        _fence()
        if status := _word(bus, STATUS):
            raise SourceError(f"the slicevisor refused: {_REFUSALS.get(status, f'status {status}')}")

    def _await(self, done: Callable[[], bool], otherwise: str) -> None:
        deadline = time.monotonic() + self.timeout
        while not done():
            if time.monotonic() > deadline:
                raise SourceError(f"after {self.timeout:g} s, {otherwise}")
            time.sleep(_POLL_SECONDS)


def _word(bus: mmap.mmap, offset: int) -> int:
    return int.from_bytes(bus[offset : offset + 4], "little")


def _fence() -> None:
    """Python has no memory barrier, but Linux runs a full one whenever a task sleeps."""
    time.sleep(_POLL_SECONDS)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
