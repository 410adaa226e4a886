"""One instruction's effect, as templates that hold wherever it lies."""

from dataclasses import dataclass
from typing import NamedTuple

from slicecheck_scan.flow.values import Value
from slicecheck_scan.isa.base import Special

NEXT, JUMP, BRANCH, CALL, INDIRECT_JUMP, INDIRECT_CALL, RETURN, STOP = range(8)
# Inputs that are not registers.
HERE, PAGE, LOADED = -1, -2, -3


class Transfer(NamedTuple):
    address: Value
    size: int
    stored: Value | None
    """None for a load."""
    input: int
    """Where a load's value goes among the inputs."""


@dataclass(slots=True)
class Instruction:
    length: int
    flow: int = NEXT
    special: Special | None = None
    offset: int = 0
    """Of a direct target, from the instruction."""
    operand: Value = 0
    """The condition of a branch, or an indirect target."""
    inputs: tuple[int, ...] = ()
    """Registers, by the offset of their eight bytes in SLEIGH's register space."""
    transfers: tuple[Transfer, ...] = ()
    writes: tuple[tuple[int, Value], ...] = ()
    flags: dict[int, Value] | None = None
    """Written too, but worked out only if someone reads them."""
