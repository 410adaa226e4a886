"""Turns ELF files into the one program that the analysis sees."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from slicecheck_scan.errors import ScanError
from slicecheck_scan.load import elf
from slicecheck_scan.load.image import Image, blaming
from slicecheck_scan.load.link import Linker
from slicecheck_scan.load.stubs import NEVER_RETURN, find_stubs
from slicecheck_scan.load.symbols import Names, variables
from slicecheck_scan.program import Program, Section, Symbol

__all__ = ["Loaded", "Location", "load"]


class Location(NamedTuple):
    file: Path
    address: int
    """As objdump shows it in that file."""
    section: str


class Loaded:
    """A program, and the way back from it to its files."""

    def __init__(self, images: list[Image]) -> None:
        self.notes: list[str] = []
        """What was assumed in loading, for the reader of a report."""
        self._linker = linker = Linker(images, self.notes)
        stubs = find_stubs(linker)
        self._names = names = Names(images, stubs)
        self.program = Program(
            isa=linker.isa,
            sections=[
                Section(r.address, bytes(r.data), r.executable, r.writable, r.size)
                for r in linker.memory.regions
                if r.size
            ],
            functions=dict(sorted(names.functions.items())),
            objects=sorted(variables(images) + linker.commons, key=lambda symbol: symbol.address),
            stubs=stubs,
            never_return={a for a, function in names.functions.items() if function.name in NEVER_RETURN},
        )

    def locate(self, address: int) -> Location:
        region = self._linker.memory.at(address)
        if region is None:
            raise ScanError(f"address {address:#x} is in none of the files")
        return Location(region.path, address - region.address + region.shown_address, region.name)

    def function_named(self, name: str) -> Symbol:
        """By its name, an alias, a label in assembly, FILE:NAME, or the name that it was cloned from."""
        return self._names.only(name)

    def functions_named(self, name: str) -> list[Symbol]:
        """Every static function of that name and every clone of it; empty if there is none."""
        return self._names.matching(name)


def load(paths: Sequence[Path]) -> Loaded:
    """Links the files to each other. Raises ScanError for one that is not code which can be scanned."""
    images = [_read(path) for path in {path.resolve(): path for path in paths}.values()]
    if not images:
        raise ScanError("there is no file to scan")
    first = images[0].file
    for file in (image.file for image in images):
        if file.isa != first.isa:
            raise ScanError(f"{first.path} is {first.isa} but {file.path} is {file.isa}; scan them apart")
    return Loaded(images)


def _read(path: Path) -> Image:
    with blaming(path):
        file = elf.parse(path, elf.read_bytes(path))
    if not any(header.is_code for header in file.headers):
        if any(h.flags & elf.SHF_EXECINSTR and h.size for h in file.headers):
            raise ScanError(f"{path} holds only debug information; scan the file that it belongs to")
        raise ScanError(f"{path} holds no machine code")
    return Image(file)
