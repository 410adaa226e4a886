"""Stand-in sections for a linked file whose section headers have been removed."""

import struct

from slicecheck_scan.load import elf
from slicecheck_scan.load.elf import Elf, Header

_PT_LOAD, _PT_DYNAMIC = 1, 2
_PF_X, _PF_W = 1, 2
_DT_STRTAB, _DT_SYMTAB, _DT_STRSZ = 5, 6, 10
# The tags of each table's address and size: DT_RELA, DT_JMPREL and DT_RELR.
_RELOCATIONS = ((7, 8, elf.SHT_RELA), (23, 2, elf.SHT_RELA), (36, 35, elf.SHT_RELR))


def headers_from_segments(file: Elf) -> list[Header]:
    headers = [Header("", 0, 0, 0, 0, 0)]
    loads = [segment for segment in file.segments if segment.type == _PT_LOAD]
    for number, load in enumerate(loads):
        flags = elf.SHF_ALLOC | (elf.SHF_EXECINSTR if load.flags & _PF_X else 0)
        flags |= elf.SHF_WRITE if load.flags & _PF_W else 0
        name, zeros = f"segment {number}", load.size - load.file_size
        headers.append(Header(name, elf.SHT_PROGBITS, flags, load.address, load.offset, load.file_size))
        if zeros > 0:
            headers.append(Header(name, elf.SHT_NOBITS, flags, load.address + load.file_size, 0, zeros))
    tags: dict[int, int] = {}
    for segment in (segment for segment in file.segments if segment.type == _PT_DYNAMIC):
        tags |= dict(
            struct.iter_unpack("<QQ", file.data[segment.offset : segment.offset + segment.file_size])
        )

    def table(kind: int, tag: int, size: int, link: int) -> Header:
        offsets = [
            s.offset + tags[tag] - s.address for s in loads if 0 <= tags[tag] - s.address < s.file_size
        ]
        # With no address, it is read but not loaded a second time.
        return Header("dynamic table", kind, elf.SHF_ALLOC, 0, offsets[0], size, link)

    symbols = len(headers)
    tables = [table(kind, at, tags[size], symbols) for at, size, kind in _RELOCATIONS if tags.get(size)]
    if _DT_SYMTAB in tags:
        # Nothing states how many symbols there are; these are the ones that relocations need.
        contents = b"".join(file.contents(header) for header in tables if header.type == elf.SHT_RELA)
        count = 1 + max((symbol for (symbol,) in struct.iter_unpack("<12xI8x", contents)), default=0)
        headers.append(table(elf.SHT_DYNSYM, _DT_SYMTAB, 24 * count, symbols + 1))
        headers.append(table(elf.SHT_STRTAB, _DT_STRTAB, tags[_DT_STRSZ], 0))
    return headers + tables
