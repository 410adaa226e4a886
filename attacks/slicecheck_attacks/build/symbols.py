"""The functions of the firmware's ELF files, by address."""

import bisect
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from slicecheck_attacks.build import firmware
from slicecheck_attacks.errors import TargetError

# Mapping symbols and temporary labels.
ASSEMBLERS_OWN = ("$", ".L")


class Function(NamedTuple):
    address: int
    end: int
    program: str
    name: str
    file: str
    """The name of its ELF file."""


class Symbols:
    def __init__(self, files: dict[str, Path]) -> None:
        self.functions = sorted(
            function
            for program, file in files.items()
            for path in firmware.elf_files({program: file})[:1]
            for function in _functions(program, path)
        )
        self._addresses = [function.address for function in self.functions]

    def label(self, function: Function) -> str:
        """Its name for the scanner: with its file's, if another program has a namesake."""
        ambiguous = any(f.name == function.name and f.file != function.file for f in self.functions)
        return f"{function.file}:{function.name}" if ambiguous else function.name

    def at(self, address: int) -> Function | None:
        index = bisect.bisect_right(self._addresses, address) - 1
        return self.functions[index] if index >= 0 and address < self.functions[index].end else None


def _functions(program: str, path: Path) -> Iterator[Function]:
    """Assembly often states no type or size, so a label counts too, up to the next symbol."""
    # Imported here, since most runs look at no trace.
    from elftools.common.exceptions import ELFError
    from elftools.elf.constants import SH_FLAGS
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import SymbolTableSection

    try:
        with path.open("rb") as file:
            sections = list(ELFFile(file).iter_sections())
            tables = (s for s in sections if isinstance(s, SymbolTableSection))
            symbols = [symbol for table in tables for symbol in table.iter_symbols()]
    except ELFError as error:
        raise TargetError(f"cannot read the symbols of {path}: {error}") from error
    for index, section in enumerate(sections):
        if not section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR:
            continue
        starts: dict[int, tuple[bool, int, str]] = {}
        for symbol in (symbol for symbol in symbols if symbol["st_shndx"] == index):
            kind = symbol["st_info"]["type"]
            if (
                kind in ("STT_FUNC", "STT_NOTYPE")
                and symbol.name
                and not symbol.name.startswith(ASSEMBLERS_OWN)
            ):
                # Of several names, a function's wins, and any over the linker's image_start.
                entry = kind == "STT_FUNC", symbol["st_size"], symbol.name
                starts[symbol["st_value"]] = max(entry, starts.get(symbol["st_value"], entry), key=_rank)
        limit = section["sh_addr"] + section["sh_size"]
        addresses, covered = sorted(address for address in starts if address < limit), 0
        for address, following in zip(addresses, [*addresses[1:], limit], strict=False):
            _, size, name = starts[address]
            if address >= covered:
                covered = address + size if size else following
                yield Function(address, covered, program, name, path.name)


def _rank(entry: tuple[bool, int, str]) -> tuple[bool, int, bool]:
    return entry[0], entry[1], entry[2] != "image_start"
