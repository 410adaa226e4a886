"""Baselines: what a scan found, in terms that survive recompiling and relinking."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from slicecheck_scan.errors import ScanError
from slicecheck_scan.findings import Finding, Gap, Scan
from slicecheck_scan.names import plain_name, plain_shape
from slicecheck_sdk.typed_files import parse_json, read_text
from slicecheck_sdk.whole_files import write_whole

VERSION = 1
LIMIT_MIB = 64

Counts = dict[str, dict[str, Annotated[int, msgspec.Meta(ge=1)]]]
"""By function, then by fingerprint."""


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One program."""

    name: str
    findings: Counts
    gaps: Counts
    mitigations: Counts
    stub: list[str]


class _Header(msgspec.Struct):
    version: int


class _File(_Header, forbid_unknown_fields=True):
    programs: list[Record]


def fingerprint(item: Finding | Gap) -> tuple[str, str]:
    """Accepting a finding that does not gate must not accept it once it does."""
    if isinstance(item, Gap):
        return plain_name(item.function), item.kind
    shape = plain_shape(item.shape)
    return plain_name(item.function), f"{item.rule} {shape}{'' if item.gating else ' (not gating)'}"


def _counts(keys: Iterable[tuple[str, str]]) -> Counts:
    counts: Counts = {}
    for (function, key), count in sorted(Counter(keys).items()):
        counts.setdefault(function, {})[key] = count
    return counts


def record(name: str, scan: Scan) -> Record:
    return Record(
        name,
        _counts(map(fingerprint, scan.findings)),
        _counts(map(fingerprint, scan.gaps)),
        _counts((plain_name(mitigation.function), mitigation.kind) for mitigation in scan.mitigations),
        sorted({plain_name(member.name) for member in scan.stub}),
    )


def pair(names: Sequence[str], records: Sequence[Record]) -> list[Record | None]:
    """Each program's record. Names matter only where there is a choice, so a lone file may be renamed."""
    if len(names) == len(records) == 1:
        return [records[0]]
    left = list(records)
    paired: list[Record | None] = []
    for name in names:
        found = next((at for at, record in enumerate(left) if record.name == name), None)
        paired.append(None if found is None else left.pop(found))
    return paired


def read(path: Path) -> list[Record]:
    try:
        document = parse_json(read_text(path, LIMIT_MIB))
        if (version := msgspec.convert(document, _Header).version) != VERSION:
            raise ScanError(f"{path} is a baseline of version {version}, and only {VERSION} is known")
        return msgspec.convert(document, _File).programs
    except (ValueError, msgspec.ValidationError) as error:
        raise ScanError(f"{path} is not a baseline ({error}): write one with --write-baseline") from error


def check_replaceable(path: Path) -> None:
    if not path.parent.is_dir():
        raise ScanError(f"the folder {path.parent} does not exist")
    if path.exists() and not path.is_file():
        raise ScanError(f"{path} is not a regular file")
    if path.exists() and path.stat().st_size:
        try:
            read(path)
        except ScanError as error:
            raise ScanError(f"{path} exists and is not a baseline, so it is left as it is") from error


def write(path: Path, records: list[Record]) -> None:
    """Sorted and indented, so that a change to it can be reviewed."""
    write_whole(path, msgspec.json.format(msgspec.json.encode(_File(VERSION, records))) + b"\n")
