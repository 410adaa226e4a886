"""Recognises the ways in which code keeps an index in range without a branch."""

import bisect
from collections.abc import Iterable, Set

from slicecheck_scan.analysis.guards import ORDERINGS, SMALL, Guard, comparisons, outcome
from slicecheck_scan.flow import values as v
from slicecheck_scan.flow.values import Node, Value, roots

# Past any table, yet positive in 32 bits. Its low bits are zero, to pass a comparison of only those.
FAR_INDEX = 0x3B5D_0000


def _compared(mask: Value, depth: int = 8) -> list[tuple[Value, Value]] | None:
    """If a value is made of comparisons alone, their operands."""
    if isinstance(mask, int):
        return []
    if v.EQUAL <= mask.op <= v.SIGNED_BORROW:
        return [(each.a, each.b) for each in comparisons(mask) if each.op in ORDERINGS or each.b == 0]
    if (
        mask.op in (v.RIGHT, v.SIGNED_RIGHT)
        and mask.b == 8 * mask.size - 1
        and not _compared(mask.a, depth - 1)
    ):
        return [(mask.a, mask.a)]
    if depth <= 0 or mask.op == v.OPAQUE or (mask.op >= v.LOAD and mask.op != v.PHI):
        return None
    parts = [_compared(part, depth - 1 - (mask.op == v.PHI) * 3) for part in v.operands(mask)]
    return None if None in parts else [pair for part in parts for pair in part or ()]


def _is_clamp(pairs: Iterable[tuple[Value, Value]], subject: Set[Node]) -> bool:
    return any(subject & (roots(one) | roots(other)) for one, other in pairs)


def is_nospec_mask(node: Node) -> bool:
    """Whether a value is forced into range by data, which is not predicted, from a comparison of itself."""
    if node.op == v.SELECT:
        arms = [roots(node.a, True), roots(node.b, True)]
        return any(_is_clamp(_compared(node.c) or (), one - other) for one, other in (arms, arms[::-1]))
    if node.op in (v.AND, v.OR, v.MUL) and isinstance(node.b, Node):
        pairs = ((value, _compared(mask)) for value, mask in ((node.a, node.b), (node.b, node.a)))
        return any(compared and _is_clamp(compared, roots(value, True)) for value, compared in pairs)
    return False


def looks_at(node: Node, checked: Set[Node]) -> bool:
    """Whether a mask compares a checked value, and not just another term of the same index."""
    masks = (node.c,) if node.op == v.SELECT else (node.a, node.b)
    compared = (operand for mask in masks for pair in _compared(mask) or () for operand in pair)
    return any(roots(operand, True) & checked for operand in compared)


def _lets_through(node: Node, guard: Guard, checked: int) -> bool:
    """Whether the mask leaves its operand as it is when the checked value is this."""
    assumed = {guard.bound: SMALL} if isinstance(guard.bound, Node) else {}
    assumed[guard.value] = checked
    result = outcome(node, assumed)
    return bool(result) and any(
        roots(part) & roots(guard.value) and not _compared(part) and outcome(part, assumed) == result
        for part in (node.a, node.b)
    )


def stops_what_fails(node: Node, guard: Guard | None) -> bool:
    """Tries the mask on values that fail the check: it may be inverted, too wide, or for the other end."""
    if guard is None or guard.kind not in ("bound", "sign"):
        return True
    most = guard.value.top
    if guard.kind == "sign":
        return not _lets_through(node, guard, -FAR_INDEX & most)
    limit = SMALL if guard.limit is None else guard.limit
    failing = (FAR_INDEX,) if guard.limit is None else (FAR_INDEX, limit + 2)
    return not any(limit < each <= most and _lets_through(node, guard, each) for each in failing)


def ceiling(value: Value, guard: Guard | None) -> int:
    """The most that a value can be. A mask that is wider than the check may still fit the table."""
    if (
        isinstance(value, int)
        or not guard
        or guard.limit is None
        or not is_nospec_mask(mask := v.bare(value))
    ):
        return v.top(value)
    tried = range(guard.limit + 2, FAR_INDEX)
    if not tried or _lets_through(mask, guard, FAR_INDEX) or not _lets_through(mask, guard, tried[0]):
        return v.top(value)
    passing = bisect.bisect_left(tried, True, key=lambda each: not _lets_through(mask, guard, each))
    return outcome(value, {guard.value: tried[passing - 1]}) or v.top(value)


def is_size(size: Value, guard: Guard | None) -> bool:
    """One that the attacker hands over is no table's size, unless the check trusts it too."""
    given = {root for root in roots(size) if root.op == v.ARGUMENT}
    return guard is None or given <= roots(guard.bound or 0)


def is_size_mask(mask: Value, guard: Guard | None) -> bool:
    """As in x & (size - 1), or x & mask where that is a global."""
    if isinstance(mask, int):
        return False
    mask = v.bare(mask)
    if mask.op in (v.ADD, v.SUB) and mask.b in ((1,) if mask.op == v.SUB else (v.ONES[mask.size],)):
        return not _compared(mask) and is_size(mask, guard)
    return mask.op == v.LOAD and (isinstance(mask.a, int) or (guard is not None and guard.bound is mask))


def is_remainder(node: Node) -> bool:
    if node.op == v.REMAINDER:
        return isinstance(node.b, Node)
    return node.op in (v.SUB, v.ADD) and (is_remainder_of(node.a, node.b) or is_remainder_of(node.b, node.a))


def is_remainder_of(whole: Value, rest: Value) -> bool:
    """Whether `rest` is a multiple of a quotient of `whole`."""
    dividend = _dividend(rest)
    if dividend is None or roots(dividend) != roots(whole):
        return False
    # The multiple may be taken away in several parts.
    return _dividend(whole) is None or (isinstance(whole, Node) and is_remainder(whole))


def _dividend(value: Value) -> Value | None:
    """Compilers divide by multiplying with a large number."""
    pending = [value]
    for part in pending:
        if isinstance(part, int) or part.op >= v.OPAQUE or len(pending) > 32:
            continue
        is_reciprocal = (
            part.op == v.MUL
            and isinstance(part.b, int)
            and 1 << 24 < part.b < v.ONES[min(part.size, 8)] - (1 << 24)
        )
        if part.op == v.DIVIDE or is_reciprocal:
            return part.a
        pending += part.a, part.b
    return None
