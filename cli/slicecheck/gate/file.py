"""The gate file: `slicecheck.toml`, or `[tool.slicecheck]` in pyproject.toml."""

from collections import Counter
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from slicecheck.exits import UsageError
from slicecheck_verifier.policy.files import load_tables

NAME, PYPROJECT = Path("slicecheck.toml"), Path("pyproject.toml")

Text = Annotated[str, msgspec.Meta(min_length=1, pattern=r"\A[^\x00]*\Z")]
Texts = Annotated[tuple[Text, ...], msgspec.Meta(min_length=1)]
Positive = Annotated[int, msgspec.Meta(ge=1)]


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A misspelt key must not switch a check off."""


class AttackTable(Table, frozen=True):
    target: Text
    only: Texts = ()
    attacks: tuple[Text, ...] = ()
    random: Positive | None = None
    seed: int | None = None
    transport: Text | None = None
    mutants: bool = False
    pinned: tuple[Text, ...] = ()
    pinned_mutants: tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        if self.pinned_mutants and not self.mutants:
            raise ValueError("`pinned_mutants` needs `mutants = true`")


class VerifyTable(Table, frozen=True):
    evidence: Texts
    policy: Text
    nonce: Text | None = None
    nonce_file: Text | None = None
    no_freshness: bool = False

    def __post_init__(self) -> None:
        if sum(map(bool, (self.nonce, self.nonce_file, self.no_freshness))) != 1:
            raise ValueError("give one of `nonce_file`, `nonce` and `no_freshness = true`")


class ScanTable(Table, frozen=True):
    files: Texts
    entries: Texts = ()
    manifest: Text | None = None
    functions: Text | None = None
    btf_base: Text | None = None
    baseline: Text | None = None
    budget: Positive | None = None
    window: Positive | None = None
    rules: tuple[Text, ...] = ()
    ghidra: Text | None = None
    kasper: Text | None = None


class Waiver(Table, frozen=True):
    subject: Text
    id: Text
    reason: Text
    expires: date
    failures: tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        if self.id == "evidence":
            raise ValueError("evidence cannot be waived: if it is acceptable, change the policy")
        if self.reason.isspace():
            raise ValueError("a waiver needs a `reason`")
        if not self.failures:
            raise ValueError("a waiver needs `failures`: the lines that it accepts, copied from the report")


class Gate(Table, frozen=True):
    version: int
    refuse: tuple[Literal["modelled", "stand-in"], ...] = ()
    timeout_seconds: Positive | None = None
    attack: tuple[AttackTable, ...] = ()
    verify: tuple[VerifyTable, ...] = ()
    scan: tuple[ScanTable, ...] = ()
    waiver: tuple[Waiver, ...] = ()

    def __post_init__(self) -> None:
        if self.version != 1:
            raise ValueError(f"version {self.version} is unknown: this release reads version 1")
        for (name, subject), count in Counter((each.id, each.subject) for each in self.waiver).items():
            if count > 1:
                raise ValueError(f"the waiver of {name} on {subject} is listed twice")


class _Tools(msgspec.Struct):
    slicecheck: Gate | None = None


class _Project(msgspec.Struct):
    tool: _Tools = msgspec.field(default_factory=_Tools)


def _in_project(path: Path) -> Gate | None:
    return load_tables(path, _Project).tool.slicecheck


def find() -> Path:
    in_project = PYPROJECT.exists() and _in_project(PYPROJECT)
    if in_project and NAME.exists():
        raise UsageError(f"both {NAME} and {PYPROJECT} hold a gate: name one, or remove the other")
    if not in_project and not NAME.exists():
        raise UsageError(
            f"this folder has no {NAME} and no [tool.slicecheck] in {PYPROJECT}: "
            "write one with `slicecheck gate --init TARGET`"
        )
    return PYPROJECT if in_project else NAME


def load(path: Path) -> Gate:
    gate = _in_project(path) if path.name == PYPROJECT.name else load_tables(path, Gate)
    if gate is None:
        raise UsageError(f"{path} has no [tool.slicecheck] table")
    return gate
