"""Decides whether an address holds a checked value as an index, with nothing to keep it inside its table."""

from collections.abc import Iterable
from typing import NamedTuple

from slicecheck_scan.analysis.guards import ORDERINGS, Guard, comparisons, is_loop_counter
from slicecheck_scan.analysis.reach import Reach
from slicecheck_scan.analysis.summary import Table
from slicecheck_scan.flow import values as v
from slicecheck_scan.flow.lifter import Lifter
from slicecheck_scan.flow.values import Node, Value

MOST_NODES = 200


class Index(NamedTuple):
    root: Node
    """The argument, load or result that it is computed from."""
    is_global: bool
    table: Table


def roots(value: Value, through_phis: bool = False) -> set[Node]:
    found, seen, pending = set(), set(), [value]
    while pending and len(seen) < MOST_NODES:
        node = pending.pop()
        if isinstance(node, Node) and node not in seen:
            seen.add(node)
            if node.op >= v.LOAD:
                found.add(node)
            if node.op != v.PHI or through_phis:
                pending += (node.a, node.b) if node.op == v.SELECT else v.operands(node)
    return found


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


def _is_size_mask(mask: Value, guard: Guard | None) -> bool:
    """As in x & (size - 1), or x & mask where that is a global."""
    while isinstance(mask, Node) and mask.op in (v.TRUNCATE, v.EXTEND):
        mask = mask.a
    if isinstance(mask, int):
        return False
    if mask.op in (v.ADD, v.SUB) and mask.b in ((1,) if mask.op == v.SUB else (v.ONES[mask.size],)):
        return not _compared(mask)
    return mask.op == v.LOAD and (isinstance(mask.a, int) or (guard is not None and guard.bound is mask))


def _is_remainder(node: Node) -> bool:
    """x - n * q, where q is the high part of x times a constant, or x / n."""
    if node.op == v.REMAINDER:
        return True
    if node.op not in (v.SUB, v.ADD):
        return False
    for whole, rest in ((node.a, node.b), (node.b, node.a)):
        pending, steps = [rest], 0
        while pending and (steps := steps + 1) < 24:
            part = pending.pop()
            if isinstance(part, int) or part.op >= v.OPAQUE:
                continue
            if part.op == v.DIVIDE or (
                part.op == v.MUL
                and isinstance(part.b, int)
                and 1 << 24 < part.b < v.ONES[min(part.size, 8)] - (1 << 24)
            ):
                if roots(rest) == roots(whole) or (part.op == v.DIVIDE and roots(part.a) == roots(whole)):
                    return True
                break
            pending += v.operands(part)
    return False


class Tracer:
    """Follows the roots of one checked value into addresses."""

    def __init__(self, lifter: Lifter, checked: set[Node], guard: Guard | None, reach: Reach) -> None:
        self._lifter, self._checked, self._guard, self._reach = lifter, checked, guard, reach
        self._carried: dict[Node, Node | None] = {}
        self.met_mask = False

    def carried_by(self, node: Value, depth: int = 48) -> Node | None:
        """A checked root that reaches this value without passing a mask."""
        if isinstance(node, int) or node in self._checked:
            return None if isinstance(node, int) else node
        if node not in self._carried and depth and node.sources & v.CONTROLLED:
            self._carried[node] = None
            self._carried[node] = self._through(node, depth - 1)
        return self._carried.get(node)

    def _through(self, node: Node, depth: int) -> Node | None:
        if node.op == v.PHI:
            parts = self._reach.incoming(node)
        elif node.op >= v.LOAD or v.EQUAL <= node.op <= v.SIGNED_BORROW:
            return None
        else:
            # An amount to shift or divide by is no index.
            parts = [node.a] if v.LEFT <= node.op <= v.REMAINDER else [node.a, node.b]
        root = next(filter(None, (self.carried_by(part, depth) for part in parts)), None)
        if root and (
            is_nospec_mask(node, self._guard)
            or _is_remainder(node)
            or (node.op == v.AND and any(_is_size_mask(part, self._guard) for part in parts))
        ):
            self.met_mask = True
            return None
        return root

    def index_in(self, address: Value, size: int, depth: int = 3, offset: int = 0) -> Index | None:
        if not self.carried_by(address):
            return None
        constant, terms = v.split(address)
        constant = constant + offset & v.ALL_ONES
        hot = [term for term in terms if self.carried_by(term)]
        in_program = self._lifter.section_at(constant) is not None or self._is_biased_address(constant)
        if not hot:
            return None
        # Of two terms that were checked together, as in base + x < end, the scaled or narrower is the index.
        term = min(hot, key=lambda each: (each.op not in (v.LEFT, v.MUL), each.top))
        scale, element = _unscale(term)
        root = self.carried_by(term)
        assert root
        if len(terms) == 1 and not in_program and scale == 1:
            if term.op in (v.PHI, v.SELECT) and term not in self._checked and depth:
                choices = self._reach.incoming(term) if term.op == v.PHI else [term.a, term.b]
                return next(
                    filter(None, (self.index_in(each, size, depth - 1, constant) for each in choices)), None
                )
            is_checked_pointer = (
                self._guard is not None
                and self._guard.kind == "bound"
                and isinstance(self._guard.bound, Node)
            )
            return (
                Index(root, False, Table("", 1, v.ALL_ONES, False, False))
                if is_checked_pointer and term.op == v.ARGUMENT
                else None
            )

        symbol = self._lifter.object_at(constant)
        is_global = in_program or any(each.op == v.LOAD and isinstance(each.a, int) for each in terms)
        table = Table(symbol.name if symbol else "", scale, v.top(element), _is_masked(element), False)
        if symbol is None or any(is_loop_counter(each) for each in terms if each not in hot):
            return Index(root, is_global, table)
        fits = constant + sum(each.top for each in terms) + size <= symbol.address + symbol.size
        return None if fits else Index(root, is_global, table._replace(overruns=True))

    def _is_biased_address(self, constant: int) -> bool:
        """A compiler folds the 0x200 of table[x - 0x200] into the table's address."""
        sections = self._lifter.program.sections
        return sections[0].address > 1 << 16 and sections[0].address >> 1 <= constant < sections[
            -1
        ].address + (1 << 24)


def _unscale(term: Node) -> tuple[int, Value]:
    scale, element = 1, term
    while (
        isinstance(element.b, int) and isinstance(element.a, Node) and element.op in (v.LEFT, v.MUL, v.EXTEND)
    ):
        if element.op == v.EXTEND and element.top != element.a.top:
            break
        scale *= 1 << element.b if element.op == v.LEFT else element.b if element.op == v.MUL else 1
        element = element.a
    if element.op == v.AND and isinstance(element.b, int) and (step := element.b & -element.b) > 1:
        return scale * step, Node(v.AND, 8, element.a, element.b // step, None, 0, element.top // step)
    return scale, element


def _is_masked(element: Value) -> bool:
    return (
        isinstance(element, Node)
        and element.op == v.AND
        and isinstance(element.b, int)
        and element.top < v.ONES[2]
        and element.top != 0xFF
    )
