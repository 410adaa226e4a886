"""What the analysis sees of one or more ELF files: linked, relocated and patched as they would run."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

IsaName = Literal["x86-64", "aarch64", "riscv64"]


class Section(NamedTuple):
    address: int
    data: bytes
    executable: bool
    writable: bool
    """False for whatever cannot change once it is loaded, which includes the GOT."""
    size: int
    """At least the length of `data`; the rest is zeros."""


class Symbol(NamedTuple):
    name: str
    address: int
    size: int
    """Zero where it is not known."""


class Stub(NamedTuple):
    """What a call or jump to an address means, where that is not the code there."""

    kind: Literal["import", "return", "indirect", "nothing", "alias"]
    name: str
    register: str = ""
    """For a retpoline: the register that holds the target, as SLEIGH spells it."""
    target: int = 0
    """For an alias, such as a PLT entry or a static call whose function is in the program."""
    returns: bool = True


@dataclass
class Program:
    isa: IsaName
    sections: list[Section]
    """In address order, without overlaps, and never at address zero."""
    functions: dict[int, Symbol]
    """By address, with unique names. A cold part is not a function: its parent jumps into it."""
    objects: list[Symbol]
    """Data symbols with a size, in address order."""
    stubs: dict[int, Stub] = field(default_factory=dict)
    never_return: set[int] = field(default_factory=set)
    """Functions of the program that are known not to."""
    other_successors: dict[int, list[int]] = field(default_factory=dict)
    """By instruction: where else a static key, an alternative or an exception fix-up can go from it."""
    has_symbols: bool = True
    boot_only: list[range] = field(default_factory=list)
    """Code that is discarded before any guest or user runs."""
