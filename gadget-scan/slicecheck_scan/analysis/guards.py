"""Finds what a branch checks, and on which side of it that value is in bounds."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from slicecheck_scan.flow import values as v
from slicecheck_scan.flow.values import Node, Value

DEEPEST_CONDITION = 14
SMALL = 16
"""Stands for a bound that is not known."""
ERROR_POINTERS = 1 << 62
"""A comparison with more than this tells pointers from error codes, and bounds nothing."""
OVERFLOW_LIMITS = (0x7FFF_FFFE, 0x7FFF_FFFF, 0x8000_0000, 0xFFFF_FFFE, 0xFFFF_FFFF)
SMALLEST_ALIGNED_RANGE = 4
PAGE_BYTES = 4096
ORDERINGS = (v.LESS, v.SIGNED_LESS, v.SIGNED_BORROW, v.CARRY)
TAKEN, NOT_TAKEN = 0, 1


class Guard(NamedTuple):
    kind: Literal["bound", "floor", "sign", "equality", "flag"]
    value: Node
    side: int
    """Which successor the branch has for a value that passes."""
    bound: Value | None = None

    @property
    def limit(self) -> int | None:
        return self.bound if isinstance(self.bound, int) else None


def outcome(value: Value, assumed: dict[Node, int], depth: int = DEEPEST_CONDITION) -> int | None:
    """What it comes to under these assumptions, if they decide it."""
    if isinstance(value, int):
        return value
    if value in assumed:
        return assumed[value]
    if depth == 0 or value.op == v.OPAQUE or (value.op > v.SELECT and value.op != v.PHI):
        return None
    if value.op == v.PHI:
        possible = (
            {outcome(each, assumed, min(depth - 1, 6)) for _, each in value.incoming}
            if value.top <= 1
            else {None}
        )
        return possible.pop() if len(possible) == 1 else None
    if value.op == v.SELECT and (condition := outcome(value.c, assumed, depth - 1)) is not None:
        return outcome(value.a if condition else value.b, assumed, depth - 1)
    a, b = outcome(value.a, assumed, depth - 1), outcome(value.b, assumed, depth - 1)
    if value.op == v.SELECT:
        return a if a == b else None
    if a is not None and b is not None:
        return v.fold(value.op, value.size, a, b)
    if value.op == v.AND and 0 in (a, b):
        return 0
    return 1 if value.op == v.OR and value.top == 1 and 1 in (a, b) else None


def comparisons(condition: Value) -> Iterator[Node]:
    """Those that a truth value is made of."""
    seen, pending = set[Node](), [condition]
    while pending and len(seen) < 64:
        node = pending.pop()
        if isinstance(node, int) or node in seen:
            continue
        seen.add(node)
        is_comparison = v.EQUAL <= node.op <= v.SIGNED_BORROW
        if is_comparison:
            yield node
        if node.op != v.LOAD:
            pending += (
                part
                for part in v.operands(node)
                if part.top <= 1 or (node.op in _PASSING and part.op in _PASSING)
            )


_PASSING = (v.EQUAL, v.AND, v.OR, v.XOR, v.TRUNCATE, v.SELECT)


def guards_of(condition: Node, with_equality: bool) -> Iterator[Guard]:
    for comparison in comparisons(condition):
        a, b, size = comparison.a, comparison.b, comparison.size
        if comparison.op in ORDERINGS:
            for value, bound in ((a, b), (b, a)):
                if comparison.op == v.CARRY and isinstance(bound, int):
                    bound = -bound & v.ONES[size]
                yield from _bounding(condition, value, bound, size)
        elif comparison.op == v.EQUAL and isinstance(a, Node) and a.top > 1:
            if b == 0 and (limit := _limit_by_high_bits(a)) is not None:
                yield from _bounding(condition, a.a, limit, a.size)
            elif block := _aligned_range(*_equated(comparison)):
                inside, outside = (outcome(condition, {comparison: truth}) for truth in (1, 0))
                if outside not in (None, inside):
                    yield Guard("bound", block[0], NOT_TAKEN if outside else TAKEN, block[1])
            elif with_equality and (unequal := outcome(condition, {comparison: 0})) not in (
                None,
                outcome(condition, {comparison: 1}),
            ):
                pair = _equated(comparison)
                for value, other in (pair, pair[::-1]):
                    if isinstance(value, Node) and value.sources & v.CONTROLLED and other != 0:
                        yield Guard("equality", value, NOT_TAKEN if unequal else TAKEN, other)


def _equated(equality: Node) -> tuple[Value, Value]:
    a, b = equality.a, equality.b
    return (a.a, a.b) if b == 0 and isinstance(a, Node) and a.op in (v.SUB, v.XOR) else (a, b)


def _aligned_range(tested: Value, start: Value) -> tuple[Node, int] | None:
    """Compilers turn 0x200 <= x < 0x210 into x & ~15 == 0x200, or x >> 4 == 0x20. Gives x and its largest."""
    if isinstance(tested, int) or not isinstance(start, int) or not (low := _limit_by_high_bits(tested)):
        return None
    value, first = tested.a, start if tested.op == v.AND else start * (low + 1)
    is_range = low >= SMALLEST_ALIGNED_RANGE - 1 and 0 < first < ERROR_POINTERS
    return (
        (value, first + low)
        if is_range and isinstance(value, Node) and value.sources & v.CONTROLLED
        else None
    )


def _limit_by_high_bits(tested: Node) -> int | None:
    """Compilers turn x < 16 into a test that x >> 4, or x & ~15, is zero."""
    if isinstance(tested.b, int) and tested.op in (v.RIGHT, v.SIGNED_RIGHT):
        return (1 << tested.b) - 1
    if isinstance(tested.b, int) and tested.op == v.AND:
        low = (tested.b & -tested.b) - 1
        return low if low and (tested.b | low) >= min(v.top(tested.a), v.ONES[4]) else None
    return None


def _bounding(condition: Node, value: Value, bound: Value, size: int) -> Iterator[Guard]:
    if isinstance(value, int) or not value.sources & v.CONTROLLED or value.top <= 1:
        return
    if isinstance(bound, Node) and is_loop_counter(bound):
        return
    if isinstance(bound, int) and (length := _range_below_zero(value, bound, size)):
        inside, outside = (outcome(condition, {value: each}) for each in (v.ONES[size], 0))
        if outside not in (None, inside):
            yield Guard("bound", value, NOT_TAKEN if outside else TAKEN, length)
            return
    known: dict[Node, int] = {bound: SMALL} if isinstance(bound, Node) else {}
    inside, half = outcome(condition, known | {value: 0}), v.ONES[size] >> 1
    for wild in (half, v.ONES[size]):
        if (outside := outcome(condition, known | {value: wild})) in (None, inside):
            continue
        side = NOT_TAKEN if outside else TAKEN
        if wild != half and (isinstance(bound, Node) or bound <= half or bound == wild):
            yield Guard("sign", value, side)
        elif isinstance(bound, Node) or (bound < ERROR_POINTERS and bound not in OVERFLOW_LIMITS):
            yield Guard("bound", value, side, bound)
            if isinstance(bound, int) and bound > 1:
                yield Guard("floor", value, 1 - side, bound)
        return


def _range_below_zero(value: Node, bound: int, size: int) -> int | None:
    """Clang turns first <= x < end into x - end >= first - end, without sign. Gives the range's length."""
    value, length = v.bare(value), -v.signed(bound, size)
    is_shifted = value.op in (v.ADD, v.SUB) and isinstance(value.b, int)
    return length if is_shifted and 1 < length < min(v.ONES[size] >> 2, v.ONES[4]) else None


def is_against_overflow(guard: Guard, product: Node) -> bool:
    """As in count <= UINT_MAX / size before an allocation of count * size. A frame number is no count."""
    if guard.kind != "bound" or (limit := guard.limit or 0) < PAGE_BYTES:
        return False
    most = outcome(product, {v.bare(guard.value): limit}) or 0
    size = most // limit
    return size not in (1, PAGE_BYTES) and any(0 <= (1 << bits) - most <= size for bits in (31, 32, 63, 64))


def is_loop_counter(node: Node) -> bool:
    while (
        node.op in (v.TRUNCATE, v.EXTEND, v.ADD, v.SUB)
        and isinstance(node.a, Node)
        and isinstance(node.b, int)
    ):
        node = node.a
    return node.op == v.PHI and any(before.index >= node.c.index for before, _ in node.incoming)
