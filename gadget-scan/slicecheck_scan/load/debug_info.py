"""What BTF and DWARF say about the files, read only when it is asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from slicecheck_scan.errors import ScanError
from slicecheck_scan.load import btf, layouts
from slicecheck_scan.load.btf import Btf
from slicecheck_scan.load.dwarf import UNREADABLE, Dwarf
from slicecheck_scan.load.image import Image
from slicecheck_scan.load.link import Linker
from slicecheck_scan.load.symbols import suggestion


class DebugInfo:
    def __init__(self, linker: Linker, btf_base: Path | None) -> None:
        self._linker, self._base_path = linker, btf_base
        self._dwarf: dict[Path, Dwarf] = {}
        self._unreadable: set[Path] = set()
        self._lacking_base: list[Path] = []

    def source_line(self, image: Image, address: int) -> tuple[str, int] | None:
        path = image.file.path
        if path in self._unreadable or not image.file.named(".debug_info"):
            return None
        try:
            with _reading(path):
                return self._dwarf_of(image).source_line(address)
        except ScanError as error:
            # A finding stands without its line.
            self._unreadable.add(path)
            self._linker.notes.append(f"Source lines are missing: {error}.")
            return None

    def field(self, path: str) -> range:
        name = layouts.structure_name(path)
        known: set[str] = set()
        for sources in self._sources():
            found: set[range] = set()
            errors = []
            for file, source in sources:
                with _reading(file):
                    known |= source.names.keys()
                    for layout in source.structures(name):
                        try:
                            found.add(layouts.offsets(path, layout))
                        except ScanError as error:
                            errors.append(error)
            if len(found) > 1:
                raise ScanError(
                    f"{path} is ambiguous: several structures named {name} lay it out differently"
                )
            if found:
                return found.pop()
            if errors:
                raise errors[0]
        if self._lacking_base:
            raise ScanError(
                f"{path}: the BTF of {self._lacking_base[0]} continues its kernel's; name that kernel's "
                "vmlinux, vmlinuz or /sys/kernel/btf/vmlinux as the BTF base"
            )
        if not known:
            raise ScanError(f"{path}: no file has BTF or DWARF that describes structures")
        raise ScanError(f"{path}: there is no structure {name}{suggestion(name, known)}")

    def _sources(self) -> Iterator[list[tuple[Path, Btf]] | list[tuple[Path, Dwarf]]]:
        """BTF first, which is much quicker to read."""
        yield self._btf
        images = [image for image in self._linker.images if image.file.named(".debug_info")]
        yield [(image.file.path, self._dwarf_of(image)) for image in images]

    def _dwarf_of(self, image: Image) -> Dwarf:
        if image.file.path not in self._dwarf:
            with _reading(image.file.path):
                self._dwarf[image.file.path] = Dwarf(image, self._linker)
        return self._dwarf[image.file.path]

    @cached_property
    def _btf(self) -> list[tuple[Path, Btf]]:
        whole = [(self._base_path, btf.read_base(self._base_path))] if self._base_path else []
        split = []
        for file in (image.file for image in self._linker.images):
            if header := file.named(".BTF"):
                with _reading(file.path):
                    if btf.is_split(data := file.contents(header)):
                        split.append((file, data))
                    else:
                        whole.append((file.path, Btf(data)))
        modules = []
        for file, data in split:
            with _reading(file.path):
                # A module that is built outside the kernel's tree carries the part of the base that it needs.
                own_base = file.named(".BTF.base")
                bases = [(file.path, Btf(file.contents(own_base)))] if own_base else whole
                if not bases:
                    self._lacking_base.append(file.path)
                    continue
                module = Btf(data, bases[0][1])
            if not module.fits_base:
                raise ScanError(f"the BTF of {file.path} was not made for the kernel in {bases[0][0]}")
            modules.append((file.path, module))
        return modules + whole


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UNREADABLE as error:
        raise ScanError(f"the debug information of {path} is damaged or of an unknown kind") from error
