"""Recognises the ways in which code keeps an index in range without a branch."""

from collections.abc import Iterable

from slicecheck_scan.analysis.guards import ORDERINGS, Guard, comparisons
from slicecheck_scan.flow import values as v
from slicecheck_scan.flow.values import Node, Value, roots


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


def _is_clamp(pairs: Iterable[tuple[Value, Value]], subject: set[Node], guard: Guard | None) -> bool:
    relevant = [pair for pair in pairs if subject & (roots(pair[0]) | roots(pair[1]))]
    if guard is None or guard.limit is None or guard.kind != "bound":
        return bool(relevant)
    # One that lets more through than the check does is no mask for that check.
    too_wide = (
        guard.value in pair and v.top(pair[pair[0] is guard.value])
        for pair in relevant
        if any(isinstance(p, int) for p in pair)
    )
    return bool(relevant) and not any(guard.limit + 1 < width < v.ONES[4] for width in too_wide)


def is_nospec_mask(node: Node, guard: Guard | None = None) -> bool:
    """Whether a value is forced into range by data, which is not predicted, from a comparison of itself."""
    if node.op == v.SELECT:
        arms = [roots(node.a, True), roots(node.b, True)]
        return any(
            _is_clamp(_compared(node.c) or (), one - other, guard) for one, other in (arms, arms[::-1])
        )
    if node.op in (v.AND, v.OR, v.MUL) and isinstance(node.b, Node):
        pairs = ((value, _compared(mask)) for value, mask in ((node.a, node.b), (node.b, node.a)))
        return any(compared and _is_clamp(compared, roots(value, True), guard) for value, compared in pairs)
    return False


def is_size_mask(mask: Value, guard: Guard | None) -> bool:
    """As in x & (size - 1), or x & mask where that is a global."""
    while isinstance(mask, Node) and mask.op in (v.TRUNCATE, v.EXTEND):
        mask = mask.a
    if isinstance(mask, int):
        return False
    if mask.op in (v.ADD, v.SUB) and mask.b in ((1,) if mask.op == v.SUB else (v.ONES[mask.size],)):
        return not _compared(mask)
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
