"""Gives every section and symbol of every file an address in one address space."""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from slicecheck_scan.errors import ScanError
from slicecheck_scan.load import elf
from slicecheck_scan.load.elf import Elf, ElfSymbol, Header
from slicecheck_scan.program import Section

PAGE = 0x1000
ADDRESS_MASK = (1 << 64) - 1
# Above the constants that code commonly holds, and within reach of a 32-bit absolute relocation.
_FIRST_ADDRESS = 0x1000_0000
_PT_GNU_RELRO = 0x6474E552
_SET_AT_BOOT = (
    ("__start_ro_after_init", "__end_ro_after_init"),
    ("__ro_after_init_start", "__ro_after_init_end"),
)
_CONSTANT = (".got", ".data.rel.ro", ".init_array", ".fini_array")


@dataclass
class Region:
    """A section at its address."""

    name: str
    address: int
    size: int
    data: bytearray
    executable: bool
    writable: bool
    path: Path
    shown_address: int
    """Where objdump shows it."""
    index: int = 0

    @property
    def end(self) -> int:
        return self.address + self.size


@dataclass
class Image:
    file: Elf
    tables: dict[int, list[ElfSymbol]]
    """The symbol tables, by their sections."""
    bias: int = 0
    """What is added to the addresses of a linked file."""
    regions: dict[int, Region] = field(default_factory=dict)

    @property
    def relocatable(self) -> bool:
        return self.file.type == elf.ET_REL

    @cached_property
    def defined(self) -> list[tuple[int, ElfSymbol]]:
        """Named symbols that lie in a loaded section, each after its address."""
        return [
            (self.address_of(symbol), symbol)
            for table in self.tables.values()
            for symbol in table
            if symbol.name and symbol.section in self.regions and symbol.type != elf.STT_SECTION
        ]

    @cached_property
    def addresses(self) -> dict[str, int]:
        return {symbol.name: address for address, symbol in self.defined}

    @cached_property
    def has_symbols(self) -> bool:
        tables = (table for i, table in self.tables.items() if self.file.headers[i].type == elf.SHT_SYMTAB)
        code = {index for index, region in self.regions.items() if region.executable}
        return any(s.name and s.section in code for table in tables for s in table)

    def address_of(self, symbol: ElfSymbol) -> int:
        if symbol.section == elf.SHN_ABS:
            return symbol.value
        if not self.relocatable:
            return symbol.value + self.bias
        region = self.regions.get(symbol.section)
        return symbol.value + (region.address if region else 0)

    def named(self, name: str) -> Region | None:
        return next((region for region in self.regions.values() if region.name == name), None)

    def place(self, index: int, address: int) -> Region:
        header = self.file.headers[index]
        if address + header.size > ADDRESS_MASK:
            raise ScanError(f"{self.file.path} is damaged: {header.name} does not fit the address space")
        shown = 0 if self.relocatable else header.address
        data = bytearray(self.file.contents(header))
        writable = self._is_writable(header)
        region = Region(
            header.name, address, header.size, data, header.is_code, writable, self.file.path, shown, index
        )
        self.regions[index] = region
        return region

    def _is_writable(self, header: Header) -> bool:
        if not header.flags & elf.SHF_WRITE or header.name.startswith(_CONSTANT):
            return False
        if header.name.startswith(".rodata"):
            # A kernel keeps variables here that it sets at boot, and only its symbols tell which.
            return not any(h.type in (elf.SHT_SYMTAB, elf.SHT_RELA) for h in self.file.headers)
        return not any(
            s.type == _PT_GNU_RELRO and s.address <= header.address <= s.address + s.size - header.size
            for s in self.file.segments
        )


class Memory:
    """The regions of all files, in address order."""

    def __init__(self) -> None:
        self.regions: list[Region] = []
        self._starts: list[int] = []

    def add(self, region: Region) -> None:
        position = bisect_right(self._starts, region.address)
        self.regions.insert(position, region)
        self._starts.insert(position, region.address)

    def at(self, address: int) -> Region | None:
        position = bisect_right(self._starts, address)
        region = self.regions[position - 1] if position else None
        return region if region and address < region.end else None

    def is_code(self, address: int) -> bool:
        region = self.at(address)
        return region is not None and region.executable

    def read(self, address: int, size: int) -> bytes:
        """Up to `size` bytes: fewer where the section ends."""
        region = self.at(address)
        if region is None:
            return b""
        return bytes(region.data[address - region.address : address - region.address + size])

    def pointer_at(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def write(self, address: int, data: bytes) -> None:
        region = self.at(address)
        if region and address + len(data) <= region.address + len(region.data):
            region.data[address - region.address : address - region.address + len(data)] = data

    def next_free(self, alignment: int = PAGE) -> int:
        # The gap keeps one section's end from being another's start.
        end = self.regions[-1].end + 16 if self.regions else _FIRST_ADDRESS
        return end + -end % alignment

    def append(self, name: str, size: int, path: Path, *, writable: bool = False) -> Region:
        """A new region of data that is in no file."""
        region = Region(name, self.next_free(), size, bytearray(), False, writable, path, 0)
        self.add(region)
        return region


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turns an index or offset that leads outside its table into an error about the file."""
    try:
        yield
    except (struct.error, LookupError, ValueError, OverflowError) as error:
        raise ScanError(f"{path} is damaged: its tables do not agree with each other") from error


def place_linked(images: list[Image], memory: Memory, notes: list[str]) -> None:
    """Keeps executables and shared objects at their own addresses, where those are clear of zero."""
    linked = [(image, _loaded(image.file)) for image in images if not image.relocatable]
    for image, headers in sorted(linked, key=lambda pair: _must_move(pair[0].file, pair[1])):
        lowest = min(header.address for header in headers.values())
        taken = memory.regions and image.file.type == elf.ET_DYN
        if _must_move(image.file, headers) or taken:
            image.bias = memory.next_free(1 << 16) - (lowest & -(1 << 16))
            if not any(h.type in (elf.SHT_RELA, elf.SHT_RELR) for h in headers.values()) and lowest == 0:
                notes.append(f"{image.file.path} is linked at zero: its absolute pointers are not followed.")
        for index, header in headers.items():
            memory.add(image.place(index, header.address + image.bias))
    for before, after in pairwise(memory.regions):
        if before.end > after.address:
            raise ScanError(
                f"{before.name} of {before.path} and {after.name} of {after.path} overlap"
                + ("; scan the files one at a time" if before.path != after.path else "")
            )


def place_relocatable(images: list[Image], memory: Memory, *, code: bool) -> None:
    for image in images:
        for index, header in enumerate(image.file.headers if image.relocatable else ()):
            if header.flags & elf.SHF_ALLOC and header.is_code == code:
                alignment = min(max(header.alignment, 16), PAGE)
                memory.add(image.place(index, memory.next_free(alignment)))


def sections(images: list[Image], memory: Memory) -> list[Section]:
    """What a kernel sets at boot and then protects lies among its constants, but is not one."""
    variable = [
        (image.addresses[start], image.addresses[end])
        for image in images
        for start, end in _SET_AT_BOOT
        if start in image.addresses and end in image.addresses
    ]
    result = []
    for region in memory.regions:
        cuts = {edge for pair in variable for edge in pair if region.address < edge < region.end}
        for start, end in pairwise(sorted({region.address, *cuts, region.end})):
            data = bytes(region.data[start - region.address : end - region.address])
            writable = region.writable or any(low <= start < high for low, high in variable)
            result.append(Section(start, data, region.executable, writable, end - start))
    return result


def _loaded(file: Elf) -> dict[int, Header]:
    """Thread-local and per-CPU sections are templates, with no address of their own."""
    return {
        index: header
        for index, header in enumerate(file.headers)
        if header.flags & elf.SHF_ALLOC
        and header.size
        and (header.is_code or not (header.flags & elf.SHF_TLS or header.address == 0))
    }


def _must_move(file: Elf, headers: dict[int, Header]) -> bool:
    lowest = min(header.address for header in headers.values())
    return lowest == 0 or (file.type == elf.ET_DYN and lowest < _FIRST_ADDRESS)
