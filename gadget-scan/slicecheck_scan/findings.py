"""What a scan is asked, and what it finds."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

DEFAULT_WINDOW = 200

Level = Literal["high", "medium", "low"]
Rule = Literal[
    "bypass-load",
    "bypass-cache",
    "bypass-port",
    "bypass-store",
    "bypass-indirect-branch",
    "bypass-jump-table",
    "unprotected-indirect-branch",
    "unprotected-return",
    "straight-line",
]
GapKind = Literal["undecoded", "indirect-jump", "indirect-call", "unreached-code", "too-complex"]
OPT_IN_RULES: tuple[Rule, ...] = ("unprotected-indirect-branch", "unprotected-return", "straight-line")


class Entry(NamedTuple):
    address: int
    arguments: tuple[int, ...] | None = None
    """Which arguments, from zero, the attacker controls, with what is loaded through them. None is all."""


@dataclass(frozen=True)
class Scope:
    entries: tuple[Entry, ...] | None = None
    """None makes every function an entry."""
    boundaries: frozenset[int] = frozenset()
    """Functions that are not followed."""
    fields: tuple[range, ...] = ()
    """Offsets from any pointer at which the attacker's values lie."""
    guest_registers: bool = True
    """Whether the attacker controls the registers after a VM exit."""
    window: int = DEFAULT_WINDOW
    """How many instructions run after a mispredicted branch."""
    opt_in: frozenset[Rule] = frozenset()
    indirect_targets: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """By the address of an indirect call or jump: its targets, as another tool has found them."""


class Step(NamedTuple):
    role: Literal["source", "branch", "call", "access", "transmitter"]
    address: int
    note: str


@dataclass(frozen=True)
class Finding:
    rule: Rule
    function: str
    address: int
    """Of the access, or of the instruction that an opt-in rule is about."""
    message: str
    severity: Level
    confidence: Level
    gating: bool
    witness: tuple[Step, ...]
    shape: str
    """Tells it from others in its function without any address or register. Two can share one."""
    fix: str
    entries: tuple[str, ...] = ()


@dataclass(frozen=True)
class Gap:
    """Code that could not be decoded or followed."""

    kind: GapKind
    function: str
    address: int
    message: str
    entries: tuple[str, ...] = ()


class Mitigation(NamedTuple):
    kind: Literal["fence", "mask"]
    function: str
    address: int


class Member(NamedTuple):
    """A function of the residual stub."""

    name: str
    address: int
    instructions: int
    caller: str | None
    """The next function on a shortest chain back to an entry; None for an entry."""


@dataclass(frozen=True)
class Scan:
    findings: list[Finding]
    gaps: list[Gap]
    mitigations: list[Mitigation]
    stub: list[Member]
    functions: int
    """How many the program has, those found by following calls included."""
    boundaries: list[str]
    """The imports and the scope's boundaries that the stub calls."""
    decoded_bytes: int
    code_bytes: int
