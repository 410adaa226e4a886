"""Values as a graph in which equal computations are one node. All are unsigned, and extended with zeros."""

import operator
from collections.abc import Callable, Set
from typing import Any

# Operations on `a` and `b`, whose size is that of their operands.
ADD, SUB, MUL, AND, OR, XOR, LEFT, RIGHT, SIGNED_RIGHT, DIVIDE, REMAINDER = range(11)
EQUAL, LESS, SIGNED_LESS, CARRY, SIGNED_CARRY, SIGNED_BORROW = range(11, 17)
TRUNCATE = 17  # of `a` to its size
EXTEND = 18  # the sign of `a`, from `b` bytes
OPAQUE = 19  # some function of `a` and `b`
SELECT = 20  # `a` if `c`, otherwise `b`
# Leaves. `c` is the address of the instruction that gave the value.
LOAD = 21  # from `a`
PHI = 22  # `c` is its block, and `incoming` its values
ARGUMENT, RESULT, UNKNOWN, INPUT = range(23, 27)

# Where a value comes from. The low bits are the arguments in registers.
STACK_ARGUMENTS, FIELD, GUEST, STACK = (1 << bit for bit in range(8, 12))
CONTROLLED = STACK - 1

ONES = [(1 << 8 * size) - 1 for size in range(129)]
ALL_ONES = ONES[8]
MOST_NODES_VISITED = 200
LEAST_ADDRESS = 1 << 12


class Node:
    __slots__ = ("a", "b", "c", "incoming", "is_wild", "op", "size", "sources", "top")

    incoming: list[tuple[Any, "Value"]]
    is_wild: bool
    """Of a PHI, once it is known: whether an attacker's value reaches it without a mask."""

    def __init__(self, op: int, size: int, a: "Value", b: "Value", c: Any, sources: int, top: int) -> None:
        self.op, self.size, self.a, self.b, self.c = op, size, a, b, c
        self.sources = sources
        self.top = top  # no value of it is larger


Value = int | Node


def top(value: Value) -> int:
    return value if isinstance(value, int) else value.top


def sources(value: Value) -> int:
    return 0 if isinstance(value, int) else value.sources


def leaf(op: int, origin: Any = None, sources: int = 0, size: int = 8) -> Node:
    return Node(op, size, 0, 0, origin, sources, ONES[size])


def signed(value: int, size: int) -> int:
    return value - (value >> 8 * size - 1 << 8 * size)


def _overflows(exact: int, size: int) -> int:
    return int(exact != signed(exact & ONES[size], size))


_PLAIN: dict[int, Callable[[int, int], int]] = {
    ADD: operator.add,
    SUB: operator.sub,
    MUL: operator.mul,
    AND: operator.and_,
    OR: operator.or_,
    XOR: operator.xor,
    LEFT: lambda a, b: a << min(b, 1024),
    RIGHT: operator.rshift,
    DIVIDE: lambda a, b: a // b if b else 0,
    REMAINDER: lambda a, b: a % b if b else a,
    EQUAL: operator.eq,
    LESS: operator.lt,
    TRUNCATE: lambda a, _: a,
    EXTEND: signed,
}
_SIZED: dict[int, Callable[[int, int, int], int]] = {
    SIGNED_RIGHT: lambda a, b, size: signed(a, size) >> b,
    SIGNED_LESS: lambda a, b, size: signed(a, size) < signed(b, size),
    CARRY: lambda a, b, size: a + b > ONES[size],
    SIGNED_CARRY: lambda a, b, size: _overflows(signed(a, size) + signed(b, size), size),
    SIGNED_BORROW: lambda a, b, size: _overflows(signed(a, size) - signed(b, size), size),
}


def fold(op: int, size: int, a: int, b: int) -> int:
    return (_PLAIN[op](a, b) if op in _PLAIN else _SIZED[op](a, b, size)) & ONES[size]


def operands(node: Node) -> list[Node]:
    """What it is computed from. A load's address is not among them."""
    if node.op == PHI:
        return [value for _, value in node.incoming if isinstance(value, Node)]
    parts = (node.a, node.b, node.c) if node.op == SELECT else (node.a, node.b) if node.op < LOAD else ()
    return [part for part in parts if isinstance(part, Node)]


def split(address: Value) -> tuple[int, list[Node]]:
    """A sum as its constant and its other terms."""
    constant, terms, pending = 0, list[Node](), [address]
    while pending and len(terms) < 16:
        part = pending.pop()
        if isinstance(part, int):
            constant += part
        elif part.op == ADD and part.size == 8 and len(pending) < 16:
            pending += part.a, part.b
        elif part.op == SUB and part.size == 8 and isinstance(part.b, int):
            constant -= part.b
            pending.append(part.a)
        elif part.op == SUB and part.size == 8 and (top(part.a) >= LEAST_ADDRESS and _is_stride(part)):
            # Counting down from a place is counting up from the lowest that it can come to.
            span = top(part.b) if top(part.b) < ONES[2] else 0
            constant -= span
            pending.append(part.a)
            terms.append(Node(SUB, 8, span, part.b, None, sources(part.b), span or ALL_ONES))
        else:
            terms.append(part)
    return constant & ALL_ONES, terms


def _is_stride(difference: Node) -> bool:
    return isinstance(difference.a, int) or (isinstance(difference.b, Node) and difference.b.op == LEFT)


def bare(node: Node) -> Node:
    """Without its changes of width."""
    while isinstance(node.a, Node) and (node.op in (TRUNCATE, EXTEND)):
        node = node.a
    return node


def roots(value: Value, through_phis: bool = False) -> Set[Node]:
    """The arguments, loads, results and PHIs that a value is computed from, in a fixed order."""
    found, seen, pending = dict[Node, None](), set[Node](), [value]
    while pending and len(seen) < MOST_NODES_VISITED:
        node = pending.pop()
        if isinstance(node, Node) and node not in seen:
            seen.add(node)
            if node.op < LOAD:
                pending += node.a, node.b
                continue
            found[node] = None
            if through_phis and node.op == PHI:
                pending += [incoming for _, incoming in node.incoming]
    return found.keys()
