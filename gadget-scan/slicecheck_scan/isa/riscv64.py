from collections.abc import Callable
from functools import partial

from slicecheck_scan.flow.graph import Graph
from slicecheck_scan.flow.values import (
    ADD,
    ALL_ONES,
    AND,
    EQUAL,
    LEFT,
    LESS,
    OPAQUE,
    OR,
    SIGNED_LESS,
    TRUNCATE,
    XOR,
    Value,
)
from slicecheck_scan.isa.base import Extra, Isa

Compute = Callable[[Graph, list[Value]], Value]

NAMES = ["zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1", *(f"a{number}" for number in range(8))]
NAMES += [*(f"s{number}" for number in range(2, 12)), *(f"t{number}" for number in range(3, 7))]
MISC_MEM, OP, OP_32, SYSTEM = 0x0F, 0x33, 0x3B, 0x73
EBREAK, UNIMP, COMPRESSED_EBREAK = 0x00100073, 0xC0001073, 0x9002
RETURNS = (0x10200073, 0x30200073)  # sret, mret


def _shift_and_add(shift: int, size: int, graph: Graph, values: list[Value]) -> Value:
    return graph.make(ADD, 8, graph.make(LEFT, 8, graph.make(TRUNCATE, size, values[0]), shift), values[1])


def _with_inverted(op: int, graph: Graph, values: list[Value]) -> Value:
    return graph.make(op, 8, values[0], graph.make(XOR, 8, values[1], ALL_ONES))


def _extreme(comparison: int, pick: int, graph: Graph, values: list[Value]) -> Value:
    return graph.select(graph.make(comparison, 8, *values), values[pick], values[1 - pick])


def _zero_if(is_zero: bool, graph: Graph, values: list[Value]) -> Value:
    return graph.select(graph.make(EQUAL, 8, values[1], 0), *((0, values[0]) if is_zero else (values[0], 0)))


# Zba, Zbb and Zicond, by opcode, funct7 and funct3.
_REGISTER_OPERATIONS: dict[tuple[int, int, int], Compute] = {
    **{(OP, 0x10, 2 * shift): partial(_shift_and_add, shift, 8) for shift in (1, 2, 3)},
    **{(OP_32, 0x10, 2 * shift): partial(_shift_and_add, shift, 4) for shift in (1, 2, 3)},
    (OP_32, 0x04, 0): partial(_shift_and_add, 0, 4),
    **{(OP, 0x20, funct3): partial(_with_inverted, op) for funct3, op in ((4, XOR), (6, OR), (7, AND))},
    **{
        (OP, 0x05, funct3): partial(_extreme, LESS if funct3 & 1 else SIGNED_LESS, funct3 >> 1 & 1)
        for funct3 in range(4, 8)
    },
    (OP, 0x07, 5): partial(_zero_if, True),
    (OP, 0x07, 7): partial(_zero_if, False),
}


def _extra(code: bytes) -> Extra | None:
    if code[0] & 3 != 3:
        return Extra(2, "trap") if int.from_bytes(code[:2], "little") in (0, COMPRESSED_EBREAK) else None
    word = int.from_bytes(code[:4], "little")
    opcode, funct3 = word & 0x7F, word >> 12 & 7
    result, first, second = (NAMES[word >> shift & 31] for shift in (7, 15, 20))
    if word in (EBREAK, UNIMP):
        return Extra(4, "trap")
    if word in RETURNS:
        return Extra(4, "return")
    if opcode == MISC_MEM or (opcode == SYSTEM and funct3 == 0):
        return Extra(4)
    if opcode == SYSTEM:  # CSRs and the hypervisor's accesses
        return Extra(4, "plain", result, (), lambda graph, _: graph.make(OPAQUE, 8, 0))
    compute = _REGISTER_OPERATIONS.get((opcode, word >> 25, funct3))
    return Extra(4, "plain", result, (first, second), compute) if compute else None


ISA = Isa(
    language="RISCV:LE:64:default",
    lengths=range(2, 5, 2),
    stack_pointer="sp",
    arguments=tuple(f"a{number}" for number in range(8)),
    result="a0",
    general=tuple(NAMES[5:]),
    flags=(),
    ignored=("pc", "zero"),
    extra=_extra,
    fence="",
)
