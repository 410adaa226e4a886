"""Values as a graph in which equal computations are one node. All are unsigned, and extended with zeros."""

import operator
from collections.abc import Callable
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


def _top(op: int, size: int, a: Value, b: Value) -> int:
    if EQUAL <= op <= SIGNED_BORROW:
        return 1
    high, other, most = a if isinstance(a, int) else a.top, b if isinstance(b, int) else b.top, ONES[size]
    if op == ADD:
        most = min(high + other, most)
    elif op == SUB and isinstance(a, int) and other <= a:
        most = a
    elif op == AND:
        most = min(high, other)
    elif op in (TRUNCATE, DIVIDE):
        most = min(high // (b if op == DIVIDE and isinstance(b, int) and b else 1), most)
    elif op in (OR, XOR):
        most = (1 << max(high, other).bit_length()) - 1
    elif op == MUL:
        most = min(high * other, most)
    elif op == LEFT:
        most = min(high << min(other, 1024), most)
    elif op == RIGHT or (op == SIGNED_RIGHT and high <= most >> 1):
        most = high >> b if isinstance(b, int) else high
    elif op == REMAINDER and isinstance(b, int) and b:
        most = min(high, b - 1)
    return most


class Graph:
    """Makes nodes, simplifying as it goes."""

    def __init__(self) -> None:
        self.nodes: dict[object, Node] = {}

    def make(self, op: int, size: int, a: Value, b: Value = 0) -> Value:
        if isinstance(a, int):
            if isinstance(b, int):
                return leaf(UNKNOWN, size=size) if op == OPAQUE else fold(op, size, a, b)
            if op in _COMMUTATIVE:
                a, b = b, a
            elif a == 0 and op in (LEFT, RIGHT):
                return 0
        key = op, size, a, b
        if (node := self.nodes.get(key)) is not None:
            return node
        if isinstance(a, Node) and (simpler := self._simplify(op, size, a, b)) is not None:
            return simpler
        origins = (0 if isinstance(a, int) else a.sources) | (0 if isinstance(b, int) else b.sources)
        node = self.nodes[key] = Node(op, size, a, b, None, origins, _top(op, size, a, b))
        return node

    def _simplify(self, op: int, size: int, a: Node, b: Value) -> Value | None:
        if op == TRUNCATE:
            return self._truncate(size, a)
        if not isinstance(b, int):
            if a is b and op != OPAQUE:
                return (
                    a
                    if op in (AND, OR)
                    else None
                    if op in (ADD, MUL, CARRY, SIGNED_CARRY)
                    else int(op == EQUAL)
                )
            return self._remainder(size, a, b) if op == SUB else None
        if op == ADD or (op == SUB and a.sources == STACK):
            # A comparison's own subtraction is left as it is, so that its operand can be found again.
            b = b if op == ADD else -b & ONES[size]
            if a.op == ADD and a.size == size and isinstance(a.b, int):
                return self.make(ADD, size, a.a, a.b + b & ONES[size])
            return a if b == 0 else self.make(ADD, size, a, b) if op == SUB else None
        if op == AND:
            if b & b + 1 == 0 and a.top <= b:
                return a
            return 0 if b == 0 else self.make(TRUNCATE, 4, a) if b == ONES[4] else None
        if op == EXTEND:
            return a if a.top <= ONES[b] >> 1 else None
        if op == MUL:
            return 0 if b == 0 else a if b == 1 else None
        if b == 0 and op in (SUB, OR, XOR, LEFT, RIGHT, SIGNED_RIGHT):
            return a
        if op in (LEFT, RIGHT) and b >= 8 * size:
            return 0
        if op == RIGHT and a.op == LEFT and a.size == size and isinstance(a.b, int) and a.b >= b:
            # How RISC-V extends with zeros, and scales in passing.
            return self.make(LEFT, size, self.make(AND, size, a.a, ONES[size] >> a.b), a.b - b)
        return 0 if op in (LESS, CARRY, SIGNED_BORROW) and b == 0 else None

    def _truncate(self, size: int, a: Node) -> Value | None:
        if a.top <= ONES[size]:
            return a
        if a.op == TRUNCATE or (a.op == EXTEND and top(a.b) >= size):
            return self.make(TRUNCATE, size, a.a)
        # A register whose low bytes were written alone.
        if a.op == OR and isinstance(rest := a.a, Node) and rest.op == AND and isinstance(rest.b, int):
            return None if rest.b & ONES[size] else self.make(TRUNCATE, size, a.b)
        return None

    def _remainder(self, size: int, a: Node, b: Node) -> Value | None:
        """Compilers spell x % n as x - x / n * n."""
        if b.op == MUL:
            for quotient, divisor in ((b.a, b.b), (b.b, b.a)):
                if (
                    isinstance(quotient, Node)
                    and quotient.op == DIVIDE
                    and (quotient.a, quotient.b) == (a, divisor)
                ):
                    return self.make(REMAINDER, size, a, divisor)
        return None

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        if isinstance(condition, int):
            return a if condition else b
        if a == b:
            return a
        if isinstance(b, Node) and b.op == DIVIDE and a == 0 and condition.op == EQUAL and condition.a is b.b:
            return b  # Arm's division by zero gives zero, as ours does
        key = SELECT, condition, a, b
        if key not in self.nodes:
            self.nodes[key] = Node(
                SELECT, 8, a, b, condition, sources(a) | sources(b) | condition.sources, max(top(a), top(b))
            )
        return self.nodes[key]

    def instantiate(self, template: Value, inputs: list[Value]) -> Value:
        """A value over INPUT leaves, with those replaced."""
        if isinstance(template, int):
            return template
        op, a, b = template.op, template.a, template.b
        if op == INPUT:
            return inputs[template.c]  # type: ignore[no-any-return]
        if op == UNKNOWN:
            return leaf(UNKNOWN, size=template.size)
        if isinstance(a, Node):
            a = inputs[a.c] if a.op == INPUT else self.instantiate(a, inputs)
        if isinstance(b, Node):
            b = inputs[b.c] if b.op == INPUT else self.instantiate(b, inputs)
        if op == SELECT:
            return self.select(self.instantiate(template.c, inputs), a, b)
        return self.make(op, template.size, a, b)


_COMMUTATIVE = frozenset((ADD, MUL, AND, OR, XOR, EQUAL))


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


def roots(value: Value, through_phis: bool = False) -> set[Node]:
    """The arguments, loads, results and PHIs that a value is computed from."""
    found, seen, pending = set[Node](), set[Node](), [value]
    while pending and len(seen) < MOST_NODES_VISITED:
        node = pending.pop()
        if isinstance(node, Node) and node not in seen:
            seen.add(node)
            if node.op < LOAD:
                pending += node.a, node.b
                continue
            found.add(node)
            if through_phis and node.op == PHI:
                pending += [incoming for _, incoming in node.incoming]
    return found
