from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from slicecheck_attacks.ops import Op
from slicecheck_attacks.verdict import Fault

GIGAPAGE = 1 << 30


class Translation(NamedTuple):
    """Page tables of one level, with 512 entries of a gigabyte each."""

    gigapage: Callable[[int, bool], int]
    """The entry for an address, in the core's own address space or else in the Non-secure one."""
    switch_on: Callable[[int], tuple[Op, ...]]
    switch_off: tuple[Op, ...]
    translated: Callable[[str, Op], Op] = lambda _, access: access
    """An access from this privilege that goes through the tables."""


class Register(NamedTuple):
    name: str
    read: Op
    write: Op
    """Of the value in `a`."""


class Registers(NamedTuple):
    """What a core could carry from one tenant to the next."""

    enable: tuple[Op, ...]
    candidates: Callable[[], Iterable[Register]]
    """Every encoding that may name a register, but for those that the agent needs as they are."""
    scratch: str
    """One that every core has."""
    general: tuple[int, ...]
    """Those that the agent records when it starts."""
    copy_second_argument: Callable[[int], int]
    jump_to_third_argument: tuple[int, ...]


@dataclass(frozen=True)
class Isa:
    name: str
    folder: str
    """Its folder under agent/ and baremetal/."""
    core_noun: str
    emulator: str
    privileges: tuple[str, ...]
    zig_target: str
    zig_cpu: str
    compiler_flags: tuple[str, ...]
    agent_flags: tuple[str, ...]
    unaligned_access: bool
    """Whether the agent can load and store at any address."""
    return_instruction: int
    count_forever: tuple[int, int, int]
    """Instructions that count in the second argument register, and store it at the first."""
    denial: Callable[[Op], Fault]
    """How the protection refuses a load, store, atomic or fetch."""
    denial_is_distinct: bool
    """Whether only the protection raises that fault, and an unmapped address does not."""
    translation: Translation | None
    """None where the agent cannot run without tables of its own."""
    registers: Registers
    c_flags: tuple[str, ...] = ()
    """For C alone, where `compiler_flags` are for Zig too."""
    lower_levels: Mapping[str, "Isa"] = field(default_factory=dict, compare=False)
    """By privilege, for those that have registers and page tables of their own."""

    def at(self, privilege: str | None) -> "Isa":
        return self.lower_levels.get(str(privilege), self)
