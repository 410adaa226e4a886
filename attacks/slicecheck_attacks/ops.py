"""What an agent can be asked to do. agent/agent.h is the other end."""

import struct
from typing import NamedTuple

LOAD, STORE, ATOMIC, FETCH, EXECUTE, CALL, SLEEP, AWAIT, TOKEN, EXTEND, LAYOUT = range(1, 12)
ACCESS_VERBS = {LOAD: "read", STORE: "wrote", ATOMIC: "swapped", FETCH: "executed"}
ALL_ONES = (1 << 64) - 1

OP = struct.Struct("<HHI4Q")
OUTCOME = struct.Struct("<3Q")


class Op(NamedTuple):
    opcode: int
    width: int = 0
    word: int = 0
    a: int = 0
    b: int = 0
    c: int = 0
    d: int = 0


class Outcome(NamedTuple):
    trapped: int
    value: int
    """After a trap, its cause."""
    extra: int
    """After a trap, its address. After a call, the second result."""

    def __str__(self) -> str:
        return f"trap {self.value:#x} at {self.extra:#x}" if self.trapped else f"the value {self.value:#x}"


def load(address: int, width: int = 8) -> Op:
    return Op(LOAD, width, 0, address)


def store(address: int, value: int, width: int = 8) -> Op:
    return Op(STORE, width, 0, address, value)


def swap(address: int, value: int, width: int = 8) -> Op:
    """An atomic exchange of 4 or 8 bytes."""
    return Op(ATOMIC, width, 0, address, value)


def fetch(address: int) -> Op:
    """Calls the code at `address`."""
    return Op(FETCH, 4, 0, address)


def execute(*instructions: int, a: int = 0, b: int = 0, c: int = 0) -> Op:
    """Up to three instructions, with `a`, `b` and `c` in the argument registers. Gives the first register."""
    first, second, third = (*instructions, 0, 0)[: max(3, len(instructions))]
    return Op(EXECUTE, 0, first, a, b, c, second | third << 32)


def call(function: int, *arguments: int, subfunction: int = 0) -> Op:
    """A firmware call with up to four arguments."""
    return Op(CALL, subfunction, function, *arguments)


def sleep(microseconds: int) -> Op:
    return Op(SLEEP, a=microseconds)


def await_value(address: int, value: int, *, mask: int, microseconds: int, width: int = 8) -> Op:
    """Reads until the masked value appears or the time is up. Gives the last value read."""
    return Op(AWAIT, width, 0, address, mask, value, microseconds)
