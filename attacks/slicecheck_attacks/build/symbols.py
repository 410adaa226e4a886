"""The functions of the firmware's ELF files, by address."""

import bisect
import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from slicecheck_attacks.build import firmware
from slicecheck_attacks.errors import TargetError

SYMBOL = struct.Struct("<IBxHQQ")
TYPE_BITS, LABEL, FUNCTION, EXECUTABLE = 0xF, 0, 2, 4
# No name, a mapping symbol and a temporary label.
ASSEMBLERS_OWN = (b"\0", b"$", b".L")


class Function(NamedTuple):
    address: int
    end: int
    program: str
    name: str
    file: str
    """The name of its ELF file."""


class Symbols:
    def __init__(self, functions: Iterable[Function]) -> None:
        self.functions = sorted(functions)
        self._addresses = [function.address for function in self.functions]
        self._files_with = Counter(name for name, _ in {(each.name, each.file) for each in self.functions})

    @classmethod
    def of(cls, files: dict[str, Path]) -> "Symbols":
        return cls(
            function
            for program, file in files.items()
            for path in firmware.elf_files({program: file})[:1]
            for function in _functions(program, path)
        )

    def label(self, function: Function) -> str:
        """Its name for the scanner: with its file's, if another program has a namesake."""
        return f"{function.file}:{function.name}" if self._files_with[function.name] > 1 else function.name

    def at(self, address: int) -> Function | None:
        index = bisect.bisect_right(self._addresses, address) - 1
        return self.functions[index] if index >= 0 and address < self.functions[index].end else None


class _Name(NamedTuple):
    """Of several for one address, the greatest is the best."""

    typed: bool
    size: int
    not_the_linkers: bool
    text: str


def _functions(program: str, path: Path) -> Iterator[Function]:
    """Assembly often states no type or size, so a label counts too, up to the next symbol."""
    for limit, starts in _names_by_section(path):
        addresses, covered = sorted(address for address in starts if address < limit), 0
        for address, following in zip(addresses, [*addresses[1:], limit], strict=False):
            name = max(starts[address])
            if address >= covered:
                covered = address + name.size if name.size else following
                yield Function(address, covered, program, name.text, path.name)


def _names_by_section(path: Path) -> list[tuple[int, dict[int, list[_Name]]]]:
    """For each executable section, its end and its names by address."""
    # Imported here, since most runs look at no trace.
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    names: dict[int, dict[int, list[_Name]]] = defaultdict(lambda: defaultdict(list))
    try:
        with path.open("rb") as file:
            sections = list(ELFFile(file).iter_sections())
            for table in (s for s in sections if s["sh_type"] in ("SHT_SYMTAB", "SHT_DYNSYM")):
                strings = sections[table["sh_link"]].data()
                # A RISC-V program has thousands of labels, and pyelftools takes 30 us for each.
                symbols = SYMBOL.iter_unpack(table.data()) if table["sh_entsize"] == SYMBOL.size else ()
                for at, information, section, address, size in symbols:
                    kind = information & TYPE_BITS
                    if kind in (LABEL, FUNCTION) and not strings.startswith(ASSEMBLERS_OWN, at):
                        text = strings[at : strings.index(0, at)].decode()
                        name = _Name(kind == FUNCTION, size, text != "image_start", text)
                        names[section][address].append(name)
    except (ELFError, struct.error, ValueError, IndexError) as error:
        raise TargetError(f"cannot read the symbols of {path}: {error}") from error
    return [
        (section["sh_addr"] + section["sh_size"], names[index])
        for index, section in enumerate(sections)
        if section["sh_flags"] & EXECUTABLE
    ]
