"""Turns ELF files into the one program that the analysis sees."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from slicecheck_scan.errors import ScanError
from slicecheck_scan.load import elf
from slicecheck_scan.load.alternatives import Alternatives
from slicecheck_scan.load.image import Image, blaming, sections
from slicecheck_scan.load.kernel_tables import hidden_edges
from slicecheck_scan.load.link import Linker
from slicecheck_scan.load.seeds import add_unnamed_functions
from slicecheck_scan.load.segments import headers_from_segments
from slicecheck_scan.load.stubs import NEVER_RETURN, find_stubs
from slicecheck_scan.load.symbols import Names, variables
from slicecheck_scan.program import Program, Symbol

if TYPE_CHECKING:
    from slicecheck_scan.load.debug_info import DebugInfo

__all__ = ["Loaded", "Location", "load"]

_ADDRESS = re.compile(r"(?:0x|sub_)([0-9a-fA-F]+)")


class Location(NamedTuple):
    file: Path
    address: int
    """As objdump shows it in that file."""
    section: str


class Loaded:
    """A program, and the way back from it to its files."""

    def __init__(self, images: list[Image], btf_base: Path | None) -> None:
        self.notes: list[str] = []
        """What was assumed in loading, for the reader of a report."""
        self._btf_base = btf_base
        self._linker = linker = Linker(images, self.notes)
        stubs = find_stubs(linker)
        successors: defaultdict[int, set[int]] = defaultdict(set)
        for image in images:
            with blaming(image.file.path):
                for site, target in [
                    *hidden_edges(image, linker.memory),
                    *Alternatives(image, linker, stubs).edges,
                ]:
                    successors[site].add(target)
        self._names = names = Names(images, stubs)
        for image in images:
            with blaming(image.file.path):
                add_unnamed_functions(image, linker, names, stubs)
        self.program = Program(
            isa=linker.isa,
            sections=sections(images, linker.memory),
            functions=dict(sorted(names.functions.items())),
            objects=sorted(variables(images) + linker.commons, key=lambda symbol: symbol.address),
            stubs=stubs,
            never_return={a for a, function in names.functions.items() if function.name in NEVER_RETURN},
            other_successors={site: sorted(targets) for site, targets in successors.items()},
            has_symbols=all(image.has_symbols for image in images),
            boot_only=[
                range(region.address, region.address + len(region.data))
                for image in images
                for region in image.regions.values()
                if region.name == ".init.text"
            ],
        )

    def locate(self, address: int) -> Location:
        region = self._linker.memory.at(address)
        if region is None:
            raise ScanError(f"address {address:#x} is in none of the files")
        return Location(region.path, address - region.address + region.shown_address, region.name)

    def source_line(self, address: int) -> tuple[str, int] | None:
        region = self._linker.memory.at(address)
        for image in self._linker.images:
            if region and image.file.path == region.path:
                return self._debug_info.source_line(image, address)
        return None

    def field(self, path: str) -> range:
        """The offsets of a field, such as kvm_vcpu.arch.regs, from the start of the outermost structure."""
        return self._debug_info.field(path)

    def function_named(self, name: str) -> Symbol:
        """By name, alias, assembly label, FILE:NAME, the name that it was cloned from, or 0xADDRESS."""
        if (match := _ADDRESS.fullmatch(name)) and not self._names.matching(name):
            return self._function_at(int(match[1], 16))
        return self._names.only(name)

    def functions_named(self, name: str) -> list[Symbol]:
        """Every static function of that name and every clone of it; empty if there is none."""
        return self._names.matching(name)

    def _function_at(self, shown: int) -> Symbol:
        found = [
            region.address + shown - region.shown_address
            for image in self._linker.images
            for region in image.regions.values()
            if region.executable and 0 <= shown - region.shown_address < region.size
        ]
        if len(found) != 1:
            raise ScanError(f"{'more than one section has' if found else 'there is no'} code at {shown:#x}")
        return self.program.functions.get(found[0], Symbol(f"sub_{shown:x}", found[0], 0))

    @cached_property
    def _debug_info(self) -> "DebugInfo":
        # Importing pyelftools takes longer than loading most files.
        from slicecheck_scan.load.debug_info import DebugInfo

        return DebugInfo(self._linker, self._btf_base)


def load(paths: Sequence[Path], btf_base: Path | None = None) -> Loaded:
    """Links the files to each other. Raises ScanError for one that is not code which can be scanned.

    `btf_base` is the kernel whose BTF the modules' continues. It is read only to find a field.
    """
    images = [_read(path) for path in {path.resolve(): path for path in paths}.values()]
    if not images:
        raise ScanError("there is no file to scan")
    first = images[0].file
    for file in (image.file for image in images):
        if file.isa != first.isa:
            raise ScanError(f"{first.path} is {first.isa} but {file.path} is {file.isa}; scan them apart")
    return Loaded(images, btf_base)


def _read(path: Path) -> Image:
    with blaming(path):
        file = elf.parse(path, elf.read_bytes(path))
        if not any(header.flags & elf.SHF_ALLOC for header in file.headers):
            file.headers = headers_from_segments(file)
    if not any(header.is_code for header in file.headers):
        if any(h.flags & elf.SHF_EXECINSTR and h.size for h in file.headers):
            raise ScanError(f"{path} holds only debug information; scan the file that it belongs to")
        raise ScanError(f"{path} holds no machine code")
    with blaming(path):
        tables = {i: file.symbols(i) for i, h in enumerate(file.headers) if h.type in elf.SYMBOL_TABLES}
    return Image(file, tables)
