"""Structures as the BPF Type Format describes them (Linux's Documentation/bpf/btf.rst)."""

import struct
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from slicecheck_scan.errors import ScanError
from slicecheck_scan.load import elf
from slicecheck_scan.load.image import blaming
from slicecheck_scan.load.layouts import Layout, Member

_MAGIC = b"\x9f\xeb"
_INT, _POINTER, _ARRAY, _STRUCT, _UNION, _TYPEDEF = 1, 2, 3, 4, 5, 8
_ALIASES = (_TYPEDEF, 9, 10, 11, 18)
# What follows a type of each kind: so many bytes, and so many more for each of its items.
_FIXED_BYTES = {_INT: 4, _ARRAY: 12, 14: 4, 17: 4}
_ITEM_BYTES = {_STRUCT: 12, _UNION: 12, 6: 8, 13: 8, 15: 12, 19: 12}
_LAST_KIND = 19


class _Type(NamedTuple):
    name: int
    kind: int
    has_bit_fields: bool
    size_or_type: int
    rest: bytes


def is_split(data: bytes) -> bool:
    """Whether it continues a kernel's BTF. Only one that stands alone starts with the empty string."""
    return not _parts(data)[1].startswith(b"\0")


class Btf:
    def __init__(self, data: bytes, base: "Btf | None" = None) -> None:
        types, strings = _parts(data)
        self._strings: bytes = (base._strings if base else b"") + strings
        self._types: list[_Type] = list(base._types) if base else [_Type(0, 0, False, 0, b"")]
        self.names: defaultdict[str, list[int]] = defaultdict(list)
        """The structures, unions and typedefs that it adds to its base."""
        self.fits_base = True
        offset = 0
        while offset < len(types):
            name, items, info, size_or_type = struct.unpack_from("<IHxBI", types, offset)
            kind = info & 0x1F
            if kind > _LAST_KIND:
                raise ValueError(f"BTF kind {kind}")
            end = offset + 12 + _FIXED_BYTES.get(kind, 0) + items * _ITEM_BYTES.get(kind, 0)
            # Under another kernel's strings, names start in the middle of others.
            if name and self._strings[name - 1 : name] != b"\0":
                self.fits_base = False
                return
            if name and kind in (_STRUCT, _UNION, _TYPEDEF):
                self.names[elf.string_at(self._strings, name)].append(len(self._types))
            self._types.append(_Type(name, kind, info >= 0x80, size_or_type, types[offset + 12 : end]))
            offset = end

    def structures(self, name: str) -> list[Layout]:
        return [self._layout(number) for number in self.names.get(name, ())]

    def _layout(self, number: int) -> Layout:
        _, kind, has_bit_fields, size_or_type, rest = self._types[number]
        if kind in _ALIASES:
            return self._layout(size_or_type)
        if kind == _POINTER:
            return Layout("pointer", 8)
        if kind == _ARRAY:
            element_type, count = struct.unpack("<I4xI", rest)
            element = self._layout(element_type)
            return Layout("array", count * element.size, element=element)
        if kind not in (_STRUCT, _UNION):
            return Layout("scalar", size_or_type)
        members = []
        for name, member_type, position in struct.iter_unpack("<III", rest):
            bits, offset = divmod(position, 1 << 24) if has_bit_fields else (0, position)
            members.append(
                Member(elf.string_at(self._strings, name), offset, bits, partial(self._layout, member_type))
            )
        return Layout("structure", size_or_type, tuple(members))


def read_base(path: Path) -> Btf:
    """From raw BTF, as in /sys/kernel/btf/vmlinux, a vmlinux, or a bzImage that is packed with xz."""
    data = elf.read_bytes(path)
    with blaming(path):
        if data.startswith(b"HdrS", 0x202):
            setup_sectors, (start, size) = data[0x1F1], struct.unpack_from("<II", data, 0x248)
            payload = data[512 * (setup_sectors + 1) + start :][:size]
            if not payload.startswith(elf.XZ_MAGIC):
                raise ScanError(f"{path} is not packed with xz; name its vmlinux or its raw BTF instead")
            data = elf.unpack(path, payload)
        if not data.startswith(_MAGIC):
            file = elf.parse(path, data)
            header = file.named(".BTF")
            data = file.contents(header) if header else b""
        if not data or is_split(data):
            raise ScanError(f"{path} does not hold a kernel's BTF")
        return Btf(data)


def _parts(data: bytes) -> tuple[bytes, bytes]:
    magic, header, types, types_size, strings, strings_size = struct.unpack_from("<2s2x5I", data)
    if magic != _MAGIC or header + max(types + types_size, strings + strings_size) > len(data):
        raise ValueError("not BTF")
    return data[header + types :][:types_size], data[header + strings :][:strings_size]
