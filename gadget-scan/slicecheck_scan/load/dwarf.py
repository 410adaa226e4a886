"""Source lines and structures from DWARF, which pyelftools reads once it is relocated here."""

import inspect
import io
import posixpath
import struct
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

from elftools.common.exceptions import DWARFError, ELFError
from elftools.construct import ConstructError
from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

from slicecheck_scan.errors import ScanError
from slicecheck_scan.load import elf
from slicecheck_scan.load.image import Image
from slicecheck_scan.load.layouts import Layout, Member
from slicecheck_scan.load.link import Linker

# pyelftools checks little, so damage surfaces as any of these.
UNREADABLE = (
    *(DWARFError, ELFError, ConstructError, struct.error, zlib.error, ArithmeticError, AssertionError),
    *(AttributeError, LookupError, NotImplementedError, RecursionError, TypeError, ValueError),
)
_NEEDED = (
    "info",
    "abbrev",
    "aranges",
    "str",
    "line",
    "line_str",
    "str_offsets",
    "addr",
    "rnglists",
    "loclists",
)
_ZLIB = 1
_STRUCTURES = ("DW_TAG_structure_type", "DW_TAG_union_type", "DW_TAG_class_type")
_POINTERS = ("DW_TAG_pointer_type", "DW_TAG_reference_type")

_Row = tuple[int, int, str, int]
"""The start and end of some code, and its file and line."""


class Dwarf:
    def __init__(self, image: Image, linker: Linker) -> None:
        self._image, self._linker = image, linker
        # Which sections it takes differs between versions of pyelftools.
        parameters = [name for name in inspect.signature(DWARFInfo).parameters if name.endswith("_sec")]
        sections: dict[str, Any] = dict.fromkeys(parameters)
        sections |= {f"debug_{name}_sec": self._section(f".debug_{name}") for name in _NEEDED}
        config = DwarfConfig(little_endian=True, machine_arch=image.file.isa, default_address_size=8)
        self._info: Any = DWARFInfo(config, **sections)
        self._rows: dict[int, list[_Row]] = {}

    def source_line(self, address: int) -> tuple[str, int] | None:
        address -= self._image.bias
        listed = self._ranges.cu_offset_at_addr(address) if self._ranges and self._ranges.entries else None
        for unit in self._units if listed is None else [self._info.get_CU_at(listed)]:
            if unit.cu_offset not in self._rows:
                self._rows[unit.cu_offset] = sorted(self._read_rows(unit))
            rows = self._rows[unit.cu_offset]
            position = bisect_right(rows, address, key=lambda row: row[0])
            if position and address < rows[position - 1][1]:
                return rows[position - 1][2:]
        return None

    @cached_property
    def names(self) -> dict[str, list[Any]]:
        """The entries that define structures, unions and typedefs."""
        found = defaultdict(list)
        for unit in self._units:
            for entry in unit.get_top_DIE().iter_children():
                if entry.tag in (*_STRUCTURES, "DW_TAG_typedef") and not _value(entry, "declaration"):
                    found[_name(entry)].append(entry)
        return dict(found)

    def structures(self, name: str) -> list[Layout]:
        return [_layout(entry) for entry in self.names.get(name, ())]

    @cached_property
    def _units(self) -> list[Any]:
        return list(self._info.iter_CUs())

    @cached_property
    def _ranges(self) -> Any:
        return self._info.get_aranges()

    def _read_rows(self, unit: Any) -> Iterator[_Row]:
        program = self._info.line_program_for_CU(unit)
        if program is None:
            return
        states = [entry.state for entry in program.get_entries() if entry.state]
        # Before version 5 both lists count from one. Directory zero is the compiler's, which is left off.
        first = 0 if program["version"] >= 5 else 1
        directories = [b"", *list(program["include_directory"])[1 - first :]]
        files = {
            number: posixpath.join(directories[file.dir_index], file.name).decode(errors="replace")
            for number, file in enumerate(program["file_entry"], first)
        }
        discarded = bool(states) and self._is_discarded(states[0].address)
        for state, following in pairwise(states):
            if state.end_sequence:
                discarded = self._is_discarded(following.address)
            elif state.line and state.address < following.address and not discarded:
                yield state.address, following.address, files[state.file], state.line

    def _is_discarded(self, start: int) -> bool:
        """A linker leaves the lines of code that it drops at address zero."""
        return not self._linker.memory.is_code(start + self._image.bias)

    def _section(self, name: str) -> DebugSectionDescriptor | None:
        file = self._image.file
        header = file.named(name)
        if header is None:
            return None
        data = bytearray(file.contents(header))
        if header.flags & elf.SHF_COMPRESSED:
            method, size = struct.unpack_from("<I4xQ", data)
            if method != _ZLIB or not 0 < size <= elf.MAX_UNPACKED_BYTES:
                raise ScanError(f"{file.path}: unpack {name} with objcopy --decompress-debug-sections")
            data = bytearray(zlib.decompressobj().decompress(data[24:], size))
        for table in file.headers if self._image.relocatable else ():
            if table.type == elf.SHT_RELA and file.headers[table.info] is header:
                self._linker.apply(self._image, table, data, 0)
        return DebugSectionDescriptor(io.BytesIO(data), name, header.offset, len(data), 0)


def _value(entry: Any, attribute: str, default: int = 0) -> Any:
    found = entry.attributes.get(f"DW_AT_{attribute}")
    return default if found is None else found.value


def _name(entry: Any) -> str:
    return bytes(_value(entry, "name")).decode(errors="replace")


def _type_of(entry: Any) -> Layout:
    if "DW_AT_type" not in entry.attributes:
        return Layout("scalar", 0)
    return _layout(entry.get_DIE_from_attribute("DW_AT_type"))


def _layout(entry: Any) -> Layout:
    size = _value(entry, "byte_size")
    if entry.tag in _POINTERS:
        return Layout("pointer", 8)
    if entry.tag in _STRUCTURES:
        members = (
            child for child in entry.iter_children() if child.tag in ("DW_TAG_member", "DW_TAG_inheritance")
        )
        return Layout("structure", size, tuple(_member(m) for m in members if not _value(m, "declaration")))
    if entry.tag == "DW_TAG_array_type":
        layout = _type_of(entry)
        for dimension in reversed(list(entry.iter_children())):
            count = _value(dimension, "count", _value(dimension, "upper_bound", -1) + 1)
            layout = Layout("array", count * layout.size, element=layout)
        return layout
    return Layout("scalar", size) if size else _type_of(entry)


def _member(entry: Any) -> Member:
    bits, location = _value(entry, "bit_size"), _value(entry, "data_member_location")
    if isinstance(location, list):  # Version 2 has DW_OP_plus_uconst and a LEB128 number.
        location = sum((byte & 0x7F) << 7 * n for n, byte in enumerate(location[1:]))
    offset = _value(entry, "data_bit_offset", 8 * location)
    if "DW_AT_bit_offset" in entry.attributes:  # Counted from the top bit of its storage.
        offset += 8 * _value(entry, "byte_size") - _value(entry, "bit_offset") - bits
    return Member(_name(entry), offset, bits, partial(_type_of, entry))
