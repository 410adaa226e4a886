"""Reads the small text files that users write: targets, patches and replays."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from slicecheck_attacks.errors import TargetError
from slicecheck_sdk import typed_files

LIMIT_MIB = 1
TREE_LIMIT_MIB = 2  # QEMU pads the trees that it dumps to 1 MiB.
_NO_TEXT = re.compile("[\0\ud800-\udfff]")

T = TypeVar("T")


@contextmanager
def blaming(culprit: Path | str) -> Iterator[None]:
    try:
        yield
    except (ValueError, msgspec.ValidationError) as error:
        raise TargetError(f"{culprit}: {error}") from error


def read_text(path: Path) -> str:
    with blaming(path):
        return typed_files.read_text(path, LIMIT_MIB)


def read_tables(path: Path, kind: type[T], parse: Callable[[str], Any] = typed_files.parse_toml) -> T:
    """Call it under `blaming`."""
    document = parse(typed_files.read_text(path, LIMIT_MIB))
    tables = msgspec.convert(document, kind)
    _check_rest(document, tables, "$")
    return tables


def _fields(table: Any) -> dict[str, object]:
    return msgspec.structs.asdict(table) if isinstance(table, msgspec.Struct) else dataclasses.asdict(table)


def _check_rest(typed: object, read: Any, place: str) -> None:
    """What msgspec lets through: unknown keys of a dataclass, and text that no path or command can hold."""
    if isinstance(typed, str) and (found := _NO_TEXT.search(typed)):
        raise ValueError(f"text cannot hold {found[0]!a} - at `{place}`")
    if isinstance(typed, list):
        for index, pair in enumerate(zip(typed, read, strict=True)):
            _check_rest(*pair, f"{place}[{index}]")
    if isinstance(typed, dict):
        fields = read if isinstance(read, dict) else _fields(read)
        for key, value in typed.items():
            if key not in fields:
                raise ValueError(f"Object contains unknown field `{key}` - at `{place}`")
            _check_rest(value, fields[key], f"{place}.{key}")
