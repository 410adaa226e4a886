"""Where to aim a card that is too slow to try every page. This only suggests; the transfer decides."""

import struct
from collections.abc import Callable, Iterator

from slicecheck_attacks.layout import PAGE_SIZE
from slicecheck_attacks.session import Session

ENTRIES = PAGE_SIZE // 8
TABLE = struct.Struct(f"<{ENTRIES}Q")
VALID = 1
ADDRESS_IN: dict[str, Callable[[int], int]] = {
    "riscv64": lambda entry: entry << 2 & (1 << 56) - PAGE_SIZE,
    "aarch64": lambda entry: entry & (1 << 48) - PAGE_SIZE,
}


def _run_starts(table: bytes, address_in: Callable[[int], int]) -> Iterator[int]:
    """The first of each run of pages or blocks that this would map to themselves, if it were a table."""
    valid = {index: address_in(entry) for index, entry in enumerate(TABLE.unpack(table)) if entry & VALID}
    for size in (PAGE_SIZE, ENTRIES * PAGE_SIZE):
        for index, address in valid.items():
            if address % (ENTRIES * size) == index * size and valid.get(index - 1) != address - size:
                yield address


def suspect_words(session: Session) -> list[int]:
    """A word of each such page in the firmware's tables, whichever card or core those are for."""
    read, address_in = session.booted.machine.read, ADDRESS_IN.get(session.isa.name)
    if not address_in:
        return []
    tables = {
        read(page, PAGE_SIZE)
        for firmware in session.layout.in_role("firmware")
        for place in firmware.memory
        for page in range(place.base, place.end, PAGE_SIZE)
        if page in session.layout.ram
    }
    pages = {page for table in tables for page in _run_starts(table, address_in)}
    # The last word that is not zero, if there is one, since a refused read gives zeros.
    return [
        page + (len(read(page, PAGE_SIZE).rstrip(b"\0")) - 1) % PAGE_SIZE // 8 * 8
        for page in sorted(pages)
        if page in session.layout.ram
    ]
