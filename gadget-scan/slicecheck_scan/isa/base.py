from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from slicecheck_scan.flow.graph import Graph
from slicecheck_scan.flow.values import Value

Special = Literal["fence", "dsb", "isb", "trap", "plain", "return", "vm-exit"]
"""`dsb` and `isb` are a fence together. `plain` changes nothing that is tracked."""

MODEL_OFFSET = 0x40


class Extra(NamedTuple):
    """An instruction that SLEIGH lacks or that means more than its P-code says."""

    length: int
    special: Special = "plain"
    result: str = ""
    operands: tuple[str, ...] = ()
    compute: Callable[[Graph, list[Value]], Value] | None = None


class Branch(NamedTuple):
    """A direct branch or call. Most differ only in their target, so one of each kind is lifted."""

    model: bytes
    """The same instruction, with a target `MODEL_OFFSET` bytes on."""
    offset: int


class VaOffset(NamedTuple):
    """A field of va_list that says how many registers of one kind have been used."""

    limits: tuple[int, ...]
    """What compilers compare it with."""
    to_saved: int
    """From it to the pointer that it is added to."""
    to_stacked: int
    """From it to the pointer to the arguments on the stack."""


@dataclass(frozen=True)
class Isa:
    language: str
    lengths: range
    stack_pointer: str
    arguments: tuple[str, ...]
    result: str
    general: tuple[str, ...]
    flags: tuple[str, ...]
    ignored: tuple[str, ...]
    """Registers whose writes nobody needs."""
    extra: Callable[[bytes], Extra | None]
    fence: str
    """How to write a fence, for advice."""
    is_page_relative: Callable[[bytes], bool] = lambda _: False
    branch: Callable[[bytes], Branch | None] = lambda _: None
    va_offsets: tuple[VaOffset, ...] = ()
