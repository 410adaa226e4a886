"""Builds a target's firmware, with or without a mutant."""

import threading
from pathlib import Path

from slicecheck_attacks import default_opensbi
from slicecheck_attacks.build import command, toolchain
from slicecheck_attacks.build.mutants import Mutant
from slicecheck_attacks.errors import BuildError, TargetError
from slicecheck_attacks.target import Target

# Spares each mutant of a campaign another build to be compared with. These files are never run.
_references: dict[Path, tuple[Target, dict[str, Path]]] = {}


def build(
    target: Target, mutant: Mutant | None = None, cancelled: threading.Event | None = None
) -> dict[str, Path]:
    """The firmware's files by name. A program's file is its flat image, which has its ELF file beside it."""
    spec, cancelled = target.file.firmware, cancelled or threading.Event()
    source = None if spec.source is None else target.locate(spec.source)
    if source and not source.is_dir():
        if spec.obtain:
            raise BuildError(f"{target.name} needs its firmware's source in {source}: {spec.obtain}")
        raise TargetError(f"{target.name}: the firmware's source folder {spec.source} does not exist")
    if mutant is None:
        files = _build(target, source, {}, cancelled)
        _references[target.path] = target, files
        return files
    if source is None:
        raise TargetError(f"{target.name} names no firmware source for a mutant to patch")
    changes = mutant.changes(source)
    built_for, reference = _references.get(target.path, (None, {}))
    if built_for is not target:
        reference = build(target, None, cancelled)
    try:
        mutated = _build(target, source, changes, cancelled)
    except BuildError as error:
        raise BuildError(f"with the mutant {mutant.name}, {error}") from error
    if all(mutated[name].read_bytes() == path.read_bytes() for name, path in reference.items()):
        raise TargetError(f"the mutant {mutant.name} does not change the firmware's binary")
    return mutated


def _build(
    target: Target, source: Path | None, changes: toolchain.Sources, cancelled: threading.Event
) -> dict[str, Path]:
    spec = target.file.firmware
    files = command.build(target, source, changes, cancelled) if source and spec.build else {}
    sources = toolchain.read_folder(source) | changes if source and spec.programs else {}
    for p in spec.programs:
        files[p.name] = toolchain.program(
            target.isa, p.name, sources, p.sources, p.base, p.room, [f"-D{name}" for name in p.defines]
        )
    for name, relative in spec.files.items():
        if name in files:
            continue
        if source and (path := (source / relative).resolve()).is_relative_to(source) and path.is_file():
            content = changes.get(path.relative_to(source).as_posix())
            files[name] = command.keep(Path(relative).name, path.read_bytes() if content is None else content)
        elif (path := target.locate(relative)).is_file():
            files[name] = path
        elif source and (source / relative).is_file():
            files[name] = (source / relative).resolve()
        else:
            advice = f": {default_opensbi.ADVICE}" if relative == default_opensbi.IN_TARGET_FILE else ""
            raise BuildError(f"{target.name} needs the file {path}, which does not exist{advice}")
    return files


def elf_files(files: dict[str, Path]) -> list[Path]:
    """The ELF form of each file, where it is one or has one beside it."""
    candidates = (path for file in files.values() for path in dict.fromkeys((file, file.with_suffix(".elf"))))
    return [path for path in candidates if path.is_file() and path.read_bytes().startswith(b"\x7fELF")]
