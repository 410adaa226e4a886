"""The tables in which Linux and Xen list transfers of control that the code does not show."""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from slicecheck_scan.bits import sign_extend
from slicecheck_scan.errors import ScanError
from slicecheck_scan.load.image import Image, Memory
from slicecheck_scan.program import IsaName

Row = TypeVar("Row")
_BUG_IS_WARNING = 1


class Table(NamedTuple):
    name: str
    address: int
    data: bytes
    image: Image

    def rows(self, layout: str) -> list[tuple[int, ...]]:
        """Each entry's address and fields; none if the table is not made of such entries."""
        size = struct.calcsize(layout)
        if len(self.data) % size:
            return []
        return [
            (self.address + size * n, *row) for n, row in enumerate(struct.iter_unpack(layout, self.data))
        ]

    def first_fit(self, readings: Sequence[list[Row]], fits: Callable[[Row], bool]) -> list[Row]:
        """No table states its layout, so take the one under which every entry makes sense."""
        for rows in readings:
            if rows and all(map(fits, rows)):
                return rows
        raise ScanError(f"{self.image.file.path}: the layout of {self.name} is not one that is known")


def find_table(image: Image, memory: Memory, sections: Sequence[str], start: str, end: str) -> Table | None:
    """An object keeps a table in a section; a linked kernel may only mark it with two symbols."""
    for name in sections:
        if (region := image.named(name)) and region.data:
            return Table(name, region.address, bytes(region.data), image)
    first, last = image.addresses.get(start, 0), image.addresses.get(end, 0)
    return Table(start, first, memory.read(first, last - first), image) if 0 < first < last else None


def jump_at(isa: IsaName, memory: Memory, address: int) -> tuple[int, int] | None:
    """The target and length of the instruction, if it is a direct, unconditional jump."""
    code = memory.read(address, 5)
    word = int.from_bytes(code[:4], "little")
    if isa == "x86-64" and code[:1] in (b"\xe9", b"\xeb"):
        length = 5 if code[0] == 0xE9 else 2
        return address + length + int.from_bytes(code[1:length], "little", signed=True), length
    if isa == "aarch64" and word >> 26 == 0b000101:
        return address + 4 * sign_extend(word, 26), 4
    if isa == "riscv64" and word & 0xFFF == 0x06F:
        offset = word & 0xFF000 | word >> 9 & 0x800 | word >> 20 & 0x7FE | word >> 11 & 0x100000
        return address + sign_extend(offset, 21), 4
    return None


def hidden_edges(image: Image, memory: Memory) -> Iterator[tuple[int, int]]:
    """From an instruction to another: static keys, exception fix-ups, and traps that only warn."""
    isa = image.file.isa
    keys = find_table(image, memory, ["__jump_table"], "__start___jump_table", "__stop___jump_table")
    for site, target in _code_pairs(keys, memory, "<ii8x"):
        jump = jump_at(isa, memory, site)
        yield site, site + jump[1] if jump else target
    for names, symbol in (
        (["__ex_table", ".ex_table"], "___ex_table"),
        ([".ex_table.pre"], "___pre_ex_table"),
    ):
        fixups = find_table(image, memory, names, "__start" + symbol, "__stop" + symbol)
        yield from _code_pairs(fixups, memory, "<ii4x", "<ii")
    for site in _warnings(image, memory):
        short = isa == "x86-64" or (isa == "riscv64" and memory.read(site, 2) == b"\x02\x90")
        if isa != "x86-64" or memory.read(site, 2) == b"\x0f\x0b":
            yield site, site + (2 if short else 4)


def _code_pairs(table: Table | None, memory: Memory, *layouts: str) -> list[tuple[int, int]]:
    if table is None:
        return []
    readings = [[(at + a, at + 4 + b) for at, a, b in table.rows(layout)] for layout in layouts]
    return table.first_fit(readings, lambda pair: all(map(memory.is_code, pair)))


def _warnings(image: Image, memory: Memory) -> Iterator[int]:
    if bugs := find_table(image, memory, ["__bug_table"], "__start___bug_table", "__stop___bug_table"):
        layouts = ("<i6xH", "<iH2x", "<iH", "<i10xH")
        readings = [[(at + offset, flags) for at, offset, flags in bugs.rows(each)] for each in layouts]
        rows = bugs.first_fit(readings, lambda row: memory.is_code(row[0]))
        yield from (site for site, flags in rows if flags & _BUG_IS_WARNING)
    # Xen's first two kinds of frame run a function or warn; the rest are fatal.
    frames = find_table(image, memory, [], "__start_bug_frames", "__stop_bug_frames_1")
    if frames and image.file.isa == "x86-64":
        yield from (at + sign_extend(offset, 24) for at, offset in frames.rows("<I4x"))
