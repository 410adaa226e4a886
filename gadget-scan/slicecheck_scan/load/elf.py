"""One ELF file's tables, read with `struct`: pyelftools is slow over a kernel module, and rejects U-Boot."""

import lzma
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from slicecheck_scan.errors import ScanError
from slicecheck_scan.program import IsaName

MAX_FILE_BYTES = 1 << 30
MAX_UNPACKED_BYTES = 256 << 20
NAME_BYTES_PER_FILE_BYTE = 16
XZ_MAGIC = b"\xfd7zXZ\0"

ET_REL, ET_EXEC, ET_DYN = 1, 2, 3
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_NOBITS, SHT_REL, SHT_DYNSYM = 1, 2, 3, 4, 8, 9, 11
SHT_SYMTAB_SHNDX, SHT_RELR = 18, 19
SYMBOL_TABLES = (SHT_SYMTAB, SHT_DYNSYM)
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_TLS, SHF_COMPRESSED = 1, 2, 4, 0x400, 0x800
STT_NOTYPE, STT_OBJECT, STT_FUNC, STT_SECTION, STT_FILE, STT_GNU_IFUNC = 0, 1, 2, 3, 4, 10
STB_LOCAL, STB_GLOBAL, STB_WEAK = 0, 1, 2
SHN_UNDEF, SHN_XINDEX = 0, 0xFFFF
# Negative here, so that they differ from the real indices of a file with very many sections.
SHN_ABS, SHN_COMMON = -0xFFF1, -0xFFF2

_ISAS: dict[int, IsaName] = {62: "x86-64", 183: "aarch64", 243: "riscv64"}
_OTHER_ISAS = {2: "SPARC", 3: "i386", 8: "MIPS", 20: "PowerPC", 21: "PowerPC", 22: "s390", 40: "Arm"}
_OTHER_ISAS |= {43: "SPARC", 247: "BPF", 258: "LoongArch"}
_USE_VMLINUX = "scan the vmlinux that it was made from"
_OTHER_FORMATS = (
    (0x202, b"HdrS", f"a compressed Linux kernel (bzImage); {_USE_VMLINUX}"),
    (4, b"zimg", f"a compressed Linux kernel (EFI zboot); {_USE_VMLINUX}"),
    (0x38, b"ARM\x64", f"a raw Linux kernel image; {_USE_VMLINUX}"),
    (0x38, b"RSC\x05", f"a raw Linux kernel image; {_USE_VMLINUX}"),
    (0, b"\x1f\x8b", "compressed with gzip; unpack it first"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"),
    (0, b"!<arch>\n", "an archive; unpack it with `ar x` and scan what it holds"),
    (0, b"MZ", "a PE or EFI program; scan the ELF file that it was made from"),
    (0, b"BC\xc0\xde", "LLVM bitcode; scan the linked program, or compile without -flto"),
)


class Header(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int = 0
    info: int = 0
    alignment: int = 1

    @property
    def is_code(self) -> bool:
        wanted = SHF_ALLOC | SHF_EXECINSTR
        return self.flags & wanted == wanted and self.type != SHT_NOBITS and self.size > 0


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    size: int
    alignment: int


class ElfSymbol(NamedTuple):
    name: str
    value: int
    size: int
    type: int
    binding: int
    section: int


@dataclass
class Elf:
    path: Path
    data: bytes
    isa: IsaName
    type: int
    entry: int
    headers: list[Header]
    segments: list[Segment]

    def contents(self, header: Header) -> bytes:
        if header.type == SHT_NOBITS:
            return b""
        return _part(self.path, self.data, header.offset, header.size)

    def named(self, name: str) -> Header | None:
        return next((header for header in self.headers if header.name == name), None)

    def symbols(self, index: int) -> list[ElfSymbol]:
        """The symbol table in the section of that index."""
        table = self.headers[index]
        rows = list(struct.iter_unpack("<IBxHQQ", self.contents(table)))
        names = _names(self.path, self.data, self.contents(self.headers[table.link]), rows)
        wide = [self.contents(h) for h in self.headers if h.type == SHT_SYMTAB_SHNDX and h.link == index]
        symbols = []
        for number, (_, info, section, value, size) in enumerate(rows):
            if section == SHN_XINDEX:
                (section,) = struct.unpack_from("<I", wide[0], 4 * number)
            elif section >= 0xFF00:
                section = -section
            symbols.append(ElfSymbol(names[number], value, size, info & 15, info >> 4, section))
        return symbols


def string_at(table: bytes, offset: int) -> str:
    return table[offset : table.index(0, offset)].decode(errors="replace")


def _names(path: Path, data: bytes, table: bytes, rows: list[tuple[int, ...]]) -> list[str]:
    """Of each row. Names may share their bytes, so a small file could spell gigabytes."""
    names, room = [], NAME_BYTES_PER_FILE_BYTE * len(data)
    for row in rows:
        names.append(name := string_at(table, row[0]))
        if (room := room - len(name)) < 0:
            raise ScanError(f"{path} has names past the limit of {NAME_BYTES_PER_FILE_BYTE} times its size")
    return names


def read_bytes(path: Path) -> bytes:
    """A file's contents, unpacked if it is an .xz."""
    try:
        if path.exists() and not path.is_file():
            raise ScanError(f"{path} is not a regular file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ScanError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        data = path.read_bytes()
    except OSError as error:
        raise ScanError(f"cannot read {path}: {error.strerror}") from error
    return unpack(path, data) if data.startswith(XZ_MAGIC) else data


def unpack(path: Path, packed: bytes) -> bytes:
    # The header alone can ask for a dictionary of 4 GiB. `xz -9` takes 64 MiB.
    unpacker = lzma.LZMADecompressor(memlimit=MAX_UNPACKED_BYTES)
    try:
        data = unpacker.decompress(packed, MAX_UNPACKED_BYTES + 1)
    except lzma.LZMAError as error:
        raise ScanError(f"{path} is a truncated or damaged .xz file ({error})") from error
    if len(data) > MAX_UNPACKED_BYTES:
        raise ScanError(f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MiB")
    if not unpacker.eof:
        raise ScanError(f"{path} is a truncated or damaged .xz file")
    # Streams may have zeros between them. A bzImage has other bytes after its only one.
    if unpacker.unused_data.lstrip(b"\0").startswith(XZ_MAGIC):
        raise ScanError(f"{path} holds more than one xz stream; unpack it first")
    return data


def parse(path: Path, data: bytes) -> Elf:
    isa = _identify(path, data)
    kind, entry, phoff, shoff, phnum, shnum, names = struct.unpack_from("<H6xQQQ8xH2xHH", data, 16)
    if kind not in (ET_REL, ET_EXEC, ET_DYN):
        raise ScanError(f"{path} is a core dump or another kind of ELF file that is not a program")
    segments = [Segment(*row) for row in struct.iter_unpack("<II6Q", _part(path, data, phoff, 56 * phnum))]
    headers = _section_headers(path, data, shoff, shnum, names) if shoff else []
    if sum(header.type in SYMBOL_TABLES for header in headers) > len(SYMBOL_TABLES):
        raise ScanError(f"{path} is damaged: it has more symbol tables than ELF allows")
    stored = [h for h in headers if (h.flags & SHF_ALLOC and h.type != SHT_NOBITS) or h.type == SHT_RELA]
    if sum(header.size for header in stored) > len(data):
        raise ScanError(f"{path} is damaged: its sections hold more than the file does")
    return Elf(path, data, isa, kind, entry, headers, segments)


def _identify(path: Path, data: bytes) -> IsaName:
    if not data.startswith(b"\x7fELF"):
        known = (what for offset, magic, what in _OTHER_FORMATS if data.startswith(magic, offset))
        raise ScanError(f"{path} is {next(known, 'not an ELF file' if data else 'empty')}")
    _part(path, data, 0, 64)
    if not {data[4], data[5]} <= {1, 2}:
        raise ScanError(f"{path} is damaged: its word size or byte order is unknown")
    wide, big_endian = data[4] == 2, data[5] == 2
    machine = int.from_bytes(data[18:20], "big" if big_endian else "little")
    if wide and not big_endian and machine in _ISAS:
        return _ISAS[machine]
    name = _ISAS.get(machine) or _OTHER_ISAS.get(machine, f"ELF machine {machine}")
    traits = ("" if wide else "32-bit ") + ("big-endian " if big_endian else "")
    raise ScanError(
        f"{path} is {traits}{name.replace('riscv64', 'RISC-V')} code; "
        "only 64-bit little-endian x86-64, AArch64 and RISC-V can be scanned"
    )


def _section_headers(path: Path, data: bytes, offset: int, count: int, names_index: int) -> list[Header]:
    # A count or index that does not fit the file's header is in the first section's.
    wide_count, wide_index = struct.unpack_from("<QI", _part(path, data, offset, 64), 32)
    rows = list(struct.iter_unpack("<II4QIIQ8x", _part(path, data, offset, 64 * (count or wide_count))))
    names = _part(path, data, *rows[wide_index if names_index == SHN_XINDEX else names_index][4:6])
    return [Header(name, *row[1:]) for name, row in zip(_names(path, data, names, rows), rows, strict=True)]


def _part(path: Path, data: bytes, offset: int, size: int) -> bytes:
    if size and offset + size > len(data):
        raise ScanError(f"{path} is truncated: it has {len(data)} bytes and needs {offset + size}")
    return data[offset : offset + size]
