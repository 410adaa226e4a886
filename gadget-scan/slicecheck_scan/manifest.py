"""Manifests: where the residual stub starts and ends, and what the attacker controls in it."""

from pathlib import Path
from typing import Annotated

import msgspec

from slicecheck_scan.errors import ScanError
from slicecheck_scan.findings import Gap, GapKind
from slicecheck_scan.names import plain_name
from slicecheck_scan.typed_files import naming
from slicecheck_sdk.typed_files import parse_toml, read_text

VERSION = 1
LIMIT_MIB = 1
DEEPEST_INCLUDE = 16
BUILT_IN = Path(__file__).with_name("manifests")

Name = Annotated[str, msgspec.Meta(min_length=1)]
Count = Annotated[int, msgspec.Meta(ge=1)]


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Entries(_Table, frozen=True):
    """With neither `arguments` nor `registers`, the attacker controls every argument."""

    functions: Annotated[tuple[Name, ...], msgspec.Meta(min_length=1)]
    arguments: tuple[Annotated[int, msgspec.Meta(ge=0)], ...] | None = None
    registers: tuple[Name, ...] | None = None


class AcceptedGap(_Table, frozen=True):
    function: Name
    kind: GapKind
    reason: Name
    count: Count = 1

    def covers(self, gap: Gap) -> bool:
        return gap.kind == self.kind and self.function in (gap.function, plain_name(gap.function))


class Manifest(_Table, frozen=True):
    version: int
    description: str = ""
    include: tuple[Name, ...] = ()
    entries: tuple[Entries, ...] = ()
    boundaries: tuple[Name, ...] = ()
    fields: tuple[Name, ...] = ()
    guest_registers: bool = True
    accepted_gaps: tuple[AcceptedGap, ...] = ()
    budget: Count | None = None


EMPTY = Manifest(VERSION)


def built_in_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def load(name: str) -> Manifest:
    """`name` is a file or a built-in manifest."""
    return _read(name, Path(), set(), ())


def _find(name: str, folder: Path) -> Path:
    path = folder / name
    if path.exists() and not path.is_dir():
        return path
    if name in built_in_names():
        return BUILT_IN / f"{name}.toml"
    raise ScanError(f"{path} is neither a file nor a built-in manifest ({', '.join(built_in_names())})")


def _parse(path: Path) -> Manifest:
    with naming(path):
        table = parse_toml(read_text(path, LIMIT_MIB))
        if table.get("version") != VERSION:
            raise ScanError(f"{path}: a manifest must start with `version = {VERSION}`")
        return msgspec.convert(table, Manifest)


def _read(name: str, folder: Path, seen: set[Path], parents: tuple[Path, ...]) -> Manifest:
    path = _find(name, folder)
    if path.resolve() in parents:
        raise ScanError(f"{path} includes itself")
    if len(parents) > DEEPEST_INCLUDE:
        raise ScanError(f"{path} is included too deeply: the limit is {DEEPEST_INCLUDE} levels")
    if path.resolve() in seen:
        return EMPTY
    seen.add(path.resolve())
    manifest = _parse(path)
    for other in manifest.include:
        included = _read(other, path.parent, seen, (*parents, path.resolve()))
        manifest = msgspec.structs.replace(
            manifest,
            entries=manifest.entries + included.entries,
            boundaries=manifest.boundaries + included.boundaries,
            fields=manifest.fields + included.fields,
            accepted_gaps=manifest.accepted_gaps + included.accepted_gaps,
        )
    return manifest
