"""Builds a target's firmware, with or without a mutant."""

from pathlib import Path

from slicecheck_attacks.build import cache, toolchain
from slicecheck_attacks.build.mutants import Mutant
from slicecheck_attacks.errors import BuildError, TargetError
from slicecheck_attacks.target import Target


def build(target: Target, mutant: Mutant | None = None) -> dict[str, Path]:
    """The firmware's files by name. A program's file is its flat image, which has its ELF file beside it."""
    spec = target.file.firmware
    if spec.source is not None and not target.locate(spec.source).is_dir():
        raise TargetError(f"{target.name}: the firmware's source folder {spec.source} does not exist")
    sources = {} if spec.source is None else toolchain.read_folder(target.locate(spec.source))
    reference = _build(target, sources)
    if mutant is None:
        return reference
    if spec.source is None:
        raise TargetError(f"{target.name} names no firmware source for a mutant to patch")
    mutated = _build(target, mutant.apply(sources))
    if all(mutated[name].read_bytes() == path.read_bytes() for name, path in reference.items()):
        raise TargetError(f"the mutant {mutant.name} does not change the firmware's binary")
    return mutated


def _build(target: Target, sources: toolchain.Sources) -> dict[str, Path]:
    spec = target.file.firmware
    files = {
        p.name: toolchain.program(target.isa, p.name, sources, p.sources, p.base, p.room)
        for p in spec.programs
    }
    for name, relative in spec.files.items():
        if relative in sources:
            files[name] = _keep(Path(relative).name, sources[relative])
        elif (path := target.locate(relative)).is_file():
            files[name] = path
        else:
            raise BuildError(f"{target.name} needs the file {path}, which does not exist")
    return files


def _keep(name: str, content: bytes) -> Path:
    return cache.folder("file", [name, content], lambda out: (out / name).write_bytes(content)) / name


def elf_files(files: dict[str, Path]) -> list[Path]:
    """The ELF form of each file, where it is one or has one beside it."""
    candidates = (path for file in files.values() for path in dict.fromkeys((file, file.with_suffix(".elf"))))
    return [path for path in candidates if path.is_file() and path.read_bytes().startswith(b"\x7fELF")]
