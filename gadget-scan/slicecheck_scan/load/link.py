"""Resolves symbols between the files and applies their relocations."""

import struct
from collections.abc import Iterator
from functools import cache

from slicecheck_scan.errors import ScanError
from slicecheck_scan.load import elf
from slicecheck_scan.load.elf import ElfSymbol, Header
from slicecheck_scan.load.image import (
    ADDRESS_MASK,
    PAGE,
    Image,
    Memory,
    blaming,
    place_linked,
    place_relocatable,
)
from slicecheck_scan.load.relocations import KINDS
from slicecheck_scan.program import Symbol

_IMPORT_SPACING = 16
# Wide enough that an offset into one undefined variable does not land in the next.
_VARIABLE_SPACING = 0x1_0000
_GOT_SYMBOL = "_GLOBAL_OFFSET_TABLE_"
_RELATIVE = {"x86-64": 8, "aarch64": 1027, "riscv64": 3}
_IRELATIVE = {"x86-64": 37, "aarch64": 1032, "riscv64": 58}
_SYMBOLIC = {"x86-64": (1, 6, 7), "aarch64": (257, 1025, 1026), "riscv64": (2, 5)}


def rows(image: Image, table: Header) -> Iterator[tuple[int, int, int, int]]:
    """Each relocation's offset, type, symbol and addend."""
    return struct.iter_unpack("<QIIq", image.file.contents(table))


class Linker:
    def __init__(self, images: list[Image], notes: list[str]) -> None:
        self.images = images
        self.isa = images[0].file.isa
        self.notes = notes
        self.memory = Memory()
        self.undefined: dict[str, int] = {}
        self.commons: list[Symbol] = []
        self.pointers: set[int] = set()
        """What the dynamic relocations point to."""
        self.resolvers: dict[int, int] = {}
        """By GOT slot: the function that chooses what it holds."""
        self._globals: dict[str, int] = {}
        self._slots: dict[int, int] = {}
        self._lay_out()
        for image in images:
            with blaming(image.file.path):
                self._relocate(image)

    def resolve(self, image: Image, symbol: ElfSymbol) -> int:
        yields = symbol.section in (elf.SHN_UNDEF, elf.SHN_COMMON) or symbol.binding == elf.STB_WEAK
        if yields and symbol.name in self._globals:
            return self._globals[symbol.name]
        return image.address_of(symbol)

    def apply(self, image: Image, table: Header, data: bytearray, base: int) -> None:
        """Applies a relocatable file's table to the contents of a section that is at `base`."""
        kinds, symbols = KINDS[self.isa], image.tables[table.link]
        section = image.file.headers[table.info]
        address = cache(lambda number: self.resolve(image, symbols[number]))
        computed: dict[int, int] = {}
        paired = []
        for offset, number, symbol, addend in rows(image, table):
            if number not in kinds:
                raise ScanError(
                    f"{image.file.path}: {self.isa} relocation type {number} at {section.name}+{offset:#x} "
                    "is not supported; scan the linked program"
                )
            formula, store, bits, got, _ = kinds[number]
            value = (self._slot(address(symbol)) if got else address(symbol)) + addend
            if formula == "relative":
                value = computed[base + offset] = value - base - offset
            elif formula == "page":
                value = (value & -PAGE) - (base + offset & -PAGE)
            elif formula == "from-got":
                value -= self._got.address
            elif formula == "size":
                value = symbols[symbol].size + addend
            elif formula == "paired":
                paired.append((store, offset, value))
                continue
            if bits and (value + (1 << bits - 1) & ADDRESS_MASK) >> bits and section.is_code:
                raise ScanError(
                    f"{image.file.path}: the relocation at {section.name}+{offset:#x} cannot reach "
                    f"{symbols[symbol].name or 'its target'}; scan the linked program"
                )
            store(data, offset, value)
        # The low half of a RISC-V pair names the instruction that holds the high half, which may come later.
        for store, offset, high_half in paired:
            store(data, offset, computed[high_half])

    def _lay_out(self) -> None:
        """Code, then imports, then data, which keeps short branches within reach."""
        path = self.images[0].file.path
        place_linked(self.images, self.memory, self.notes)
        place_relocatable(self.images, self.memory, code=True)
        called: set[str] = set()
        wanted: dict[str, ElfSymbol] = {}
        for image in self.images:
            with blaming(image.file.path):
                called |= self._called(image)
                for table in image.tables.values():
                    wanted |= {s.name: s for s in table if s.section in (elf.SHN_UNDEF, elf.SHN_COMMON)}
        imports = self.memory.append("imports", _IMPORT_SPACING * len(called), path)
        slots = sum(
            len(table) for image in self.images if image.relocatable for table in image.tables.values()
        )
        self._got = self.memory.append(".got", 8 * slots, path)
        place_relocatable(self.images, self.memory, code=False)
        self._define_globals()
        missing = {name: symbol for name, symbol in wanted.items() if name and name not in self._globals}
        for number, name in enumerate(sorted(missing.keys() & called)):
            self.undefined[name] = imports.address + _IMPORT_SPACING * number
        variables = self.memory.append("undefined data", 0, path, writable=True)
        spacing = min(_VARIABLE_SPACING, (1 << 29) // (len(missing) + 1) & -16)
        for name in sorted(missing.keys() - called):
            if missing[name].section == elf.SHN_COMMON:
                self.commons.append(Symbol(name, variables.end, missing[name].size))
            self.undefined[name] = variables.end
            variables.size += spacing + (missing[name].size & -16)
        self._globals |= self.undefined

    def _define_globals(self) -> None:
        self._globals[_GOT_SYMBOL] = self._got.address
        for binding in (elf.STB_GLOBAL, elf.STB_WEAK):
            for image in self.images:
                for table in image.tables.values():
                    for symbol in table:
                        placed = symbol.section > 0 or symbol.section == elf.SHN_ABS
                        if (
                            placed
                            and symbol.binding != elf.STB_LOCAL
                            and binding in (symbol.binding, elf.STB_WEAK)
                        ):
                            self._globals.setdefault(symbol.name, image.address_of(symbol))

    def _called(self, image: Image) -> set[str]:
        """The undefined symbols that are known to be functions."""
        undefined = {
            index: {number: s for number, s in enumerate(table) if s.section == elf.SHN_UNDEF}
            for index, table in image.tables.items()
        }
        names = {s.name for table in undefined.values() for s in table.values() if s.type == elf.STT_FUNC}
        calls = {number for number, kind in KINDS[self.isa].items() if kind.call}
        for table in image.file.headers if image.relocatable else ():
            if table.type == elf.SHT_RELA and image.file.headers[table.info].is_code:
                symbols = undefined[table.link]
                names |= {
                    symbols[s].name for _, kind, s, _ in rows(image, table) if kind in calls and s in symbols
                }
        return names

    def _slot(self, target: int) -> int:
        if target not in self._slots:
            self._slots[target] = self._got.address + len(self._got.data)
            self._got.data += struct.pack("<Q", target & ADDRESS_MASK)
        return self._slots[target]

    def _relocate(self, image: Image) -> None:
        for table in image.file.headers:
            if table.type == elf.SHT_REL and table.size:
                raise ScanError(
                    f"{image.file.path}: {table.name} has REL relocations; only RELA is supported"
                )
            if image.relocatable:
                if table.type == elf.SHT_RELA and (region := image.regions.get(table.info)):
                    self.apply(image, table, region.data, region.address)
            elif table.type == elf.SHT_RELA and table.flags & elf.SHF_ALLOC:
                self._apply_dynamic(image, table)
            elif table.type == elf.SHT_RELR:
                for offset in _packed_offsets(image.file.contents(table)):
                    old = self.memory.pointer_at(offset + image.bias)
                    self._point(offset + image.bias, old + image.bias)

    def _apply_dynamic(self, image: Image, table: Header) -> None:
        for offset, number, symbol, addend in rows(image, table):
            place = offset + image.bias
            if number == _RELATIVE[self.isa]:
                self._point(place, addend + image.bias & ADDRESS_MASK)
            elif number in _SYMBOLIC[self.isa]:
                target = self.resolve(image, image.tables[table.link][symbol]) if symbol else 0
                self._point(place, target + addend)
            elif number and self.memory.is_code(place):
                raise ScanError(
                    f"{image.file.path}: {self.isa} relocation type {number} in the code at {offset:#x} "
                    "is not supported"
                )
            elif number == _IRELATIVE[self.isa]:
                # Which function the resolver picks is known only at run time.
                self.pointers.add(addend + image.bias)
                self.memory.write(place, bytes(8))
                self.resolvers[place] = addend + image.bias

    def _point(self, place: int, target: int) -> None:
        self.memory.write(place, struct.pack("<Q", target & ADDRESS_MASK))
        self.pointers.add(target)


def _packed_offsets(table: bytes) -> Iterator[int]:
    """RELR: an even word is an offset, and an odd one a bitmap of the 63 words that follow."""
    following = 0
    for (word,) in struct.iter_unpack("<Q", table):
        if word & 1:
            yield from (following + 8 * bit for bit in range(63) if word >> bit + 1 & 1)
            following += 8 * 63
        else:
            yield word
            following = word + 8
