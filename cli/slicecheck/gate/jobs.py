"""Turns a gate's tables into the command lines that a user would type in the gate's folder."""

import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from slicecheck.exits import UsageError
from slicecheck.gate.file import AttackTable, Gate, ScanTable, VerifyTable

REPLAYS = Path("slicecheck-replays")
LONGEST_NONCE_FILE = 1024


@dataclass(frozen=True, eq=False)
class Job:
    check: Literal["attack", "mutant", "verify", "scan"]
    place: str
    """Its table, such as `scan[0]`."""
    subject: str
    options: dict[str, object]
    operands: list[str]
    pinned: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{'mutants' if self.check == 'mutant' else self.check} {self.subject}"

    def arguments(self, **more: object) -> list[str]:
        """Spelt so that no value is taken for an option."""
        words: list[str] = ["attack" if self.check == "mutant" else self.check]
        for key, given in (self.options | more).items():
            option = "--" + key.replace("_", "-")
            for value in given if isinstance(given, tuple) else (given,):
                if value is not None and value is not False:
                    words.append(option if value is True else f"{option}={value}")
        return [*words, "--", *self.operands]


def _matches(pattern: str, folder: Path) -> list[str]:
    if os.path.exists(folder / pattern):  # noqa: PTH110  Path.exists raises for a long name.
        return [pattern]
    # Unlike Path.glob, it takes absolute patterns and leaves hidden files out.
    return sorted(glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207


def _files(patterns: tuple[str, ...], folder: Path, place: str) -> list[str]:
    files = []
    for pattern in patterns:
        found = _matches(pattern, folder)
        if not found:
            raise UsageError(f"{place}: no file matches {folder / pattern}")
        files += ["./-" if name == "-" else name for name in found]
    return list(dict.fromkeys(files))


def _attacks(table: AttackTable, folder: Path, place: str) -> Iterator[Job]:
    shared: dict[str, object] = {
        "only": table.only,
        "attacks": table.attacks,
        "seed": table.seed,
        "transport": table.transport,
    }
    # A report's replay command must work where the gate was started.
    replays = REPLAYS if folder.samefile(".") else REPLAYS.absolute()
    # Without --only, --random would run nothing else.
    options = shared | {"only": table.only or ("*",), "random": table.random, "replays": replays}
    yield Job("attack", place, table.target, options, [table.target], table.pinned)
    if table.mutants:
        options = shared | {"mutants": True}
        yield Job("mutant", place, table.target, options, [table.target], table.pinned_mutants)


def _verify(table: VerifyTable, folder: Path, place: str) -> Job:
    nonce = table.nonce
    if table.nonce_file:
        with (folder / table.nonce_file).open(encoding="utf-8-sig", errors="replace") as file:
            nonce = file.read(LONGEST_NONCE_FILE).strip()
        if not nonce or not nonce.isascii() or "\0" in nonce:
            raise UsageError(f"{place}: {folder / table.nonce_file} must hold the nonce as hex digits")
    options: dict[str, object] = {"policy": table.policy, "nonce": nonce, "no_freshness": table.no_freshness}
    return Job("verify", place, " ".join(table.evidence), options, _files(table.evidence, folder, place))


def _scan(table: ScanTable, folder: Path, place: str) -> Job:
    spelling = {"entries": "entry", "rules": "rule"}
    options = {spelling.get(key, key): getattr(table, key) for key in table.__struct_fields__}
    return Job("scan", place, " ".join(table.files), options, _files(options.pop("files"), folder, place))


def plan(gate: Gate, folder: Path) -> list[Job]:
    """The quick ones come first, so that a mistake in their tables is soon known."""
    jobs = [_verify(table, folder, f"verify[{index}]") for index, table in enumerate(gate.verify)]
    jobs += [_scan(table, folder, f"scan[{index}]") for index, table in enumerate(gate.scan)]
    for index, table in enumerate(gate.attack):
        jobs += _attacks(table, folder, f"attack[{index}]")
    return jobs


def inputs(gate: Gate, folder: Path) -> Iterator[Path]:
    """Every file that the gate may read. Unlike a plan, this is known even when some are missing."""
    for table in (*gate.attack, *gate.verify, *gate.scan):
        for key in table.__struct_fields__:
            given = getattr(table, key)
            for value in given if isinstance(given, tuple) else (given,):
                if key in ("evidence", "files"):
                    yield from (folder / name for name in _matches(value, folder))
                elif isinstance(value, str):
                    yield folder / value
