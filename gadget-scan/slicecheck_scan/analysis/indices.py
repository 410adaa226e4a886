"""Decides whether an address holds a checked value as an index, with nothing to keep it inside its table."""

import itertools
from collections.abc import Set
from typing import NamedTuple

from slicecheck_scan.analysis import masks
from slicecheck_scan.analysis.guards import Guard, is_loop_counter
from slicecheck_scan.analysis.reach import Reach
from slicecheck_scan.analysis.summary import Table
from slicecheck_scan.flow import values as v
from slicecheck_scan.flow.lifter import Lifter
from slicecheck_scan.flow.values import Node, Value, roots

FARTHEST_FIELD = 1 << 24


class Index(NamedTuple):
    root: Node
    """The argument, load or result that it is computed from."""
    is_global: bool
    table: Table


def is_global(lifter: Lifter, constant: int, terms: list[Node]) -> bool:
    """Whether a sum is an address in the program, or is from a pointer that the program keeps."""
    return _in_program(lifter, constant) or (
        len(terms) > 1 and any(each.op == v.LOAD and isinstance(each.a, int) for each in terms)
    )


def _in_program(lifter: Lifter, constant: int) -> bool:
    """Or near it: a compiler folds the 0x200 of table[x - 0x200] into the table's address."""
    if -v.ONES[4] <= v.signed(constant, 8) < -FARTHEST_FIELD:
        return True  # what is left of the table's address in table[x - 0x40000000]
    first, last = lifter.program.sections[0], lifter.program.sections[-1]
    if first.address > 1 << 16:
        return first.address >> 1 <= constant < last.address + last.size + FARTHEST_FIELD
    return constant >= v.LEAST_ADDRESS and lifter.section_at(constant) is not None


def checked_roots(guard: Guard) -> Set[Node]:
    """Those that the attacker controls, and that can be far out of bounds when they come to the check."""
    found = (
        root for root in roots(guard.value) if root.sources & v.CONTROLLED and _is_wild(root, guard.value)
    )
    # A test of a result's sign is one for an error.
    return dict.fromkeys(root for root in found if guard.kind != "sign" or root.op != v.RESULT).keys()


def _is_wild(root: Node, checked: Node) -> bool:
    if root.op != v.PHI:
        return True
    if is_loop_counter(root):
        # Past a loop's last turn lies one step more. Only where it starts is the attacker's choice.
        first = root.incoming[0][1]
        return v.bare(checked) is root and any(each.op == v.ARGUMENT for each in roots(first))
    if not hasattr(root, "is_wild"):
        leaves = {each for each in roots(root, True) if each.op != v.PHI and each.sources & v.CONTROLLED}
        root.is_wild = Tracer(None, leaves, None, None).carried_by(root) is not None
    return root.is_wild


def subtractions(address: Node) -> list[tuple[Set[Node], int]]:
    """Each constant that is taken from something in an address, after the roots of that."""
    found, pending = [], [address]
    for node in pending:
        if node.op in (v.ADD, v.SUB) and isinstance(node.b, int):
            found.append((roots(node.a), node.b if node.op == v.SUB else -node.b & v.ONES[node.size]))
        pending += v.operands(node) if len(pending) < 24 else ()
    return found


class Tracer:
    """Follows the roots of one checked value into addresses."""

    def __init__(
        self, lifter: Lifter | None, checked: Set[Node], guard: Guard | None, reach: Reach | None
    ) -> None:
        self._lifter, self._checked, self._guard, self._reach = lifter, checked, guard, reach
        self._carried: dict[Node, Node | None] = {}
        self._dead_ends: list[Node] = []
        self._asked_again: set[Node] = set()

    def carried_by(self, node: Value, depth: int = 48) -> Node | None:
        """A checked root that reaches this value without passing a mask."""
        if isinstance(node, int) or node in self._checked:
            return None if isinstance(node, int) else node
        if node in self._carried:
            self._asked_again.add(node)
        elif depth and node.sources & v.CONTROLLED:
            self._carried[node], start = None, len(self._dead_ends)
            root = self._carried[node] = self._through(node, depth - 1)
            if root is None:
                self._dead_ends.append(node)
            elif node in self._asked_again:
                # A loop led back here before the answer was known, so what it went through was no dead end.
                while len(self._dead_ends) > start:
                    del self._carried[self._dead_ends.pop()]
        return self._carried.get(node)

    def _choices(self, node: Node) -> list[Value]:
        if node.op == v.SELECT:
            return [node.a, node.b]
        values = self._reach.incoming(node) if self._reach else [value for _, value in node.incoming]
        return list(dict.fromkeys(values))

    def _through(self, node: Node, depth: int) -> Node | None:
        op, guard = node.op, self._guard
        if op == v.PHI:
            return next(filter(None, (self.carried_by(each, depth) for each in self._choices(node))), None)
        if op >= v.LOAD or v.EQUAL <= op <= v.SIGNED_BORROW:
            return None
        # An amount to shift or divide by is no index.
        parts = [node.a] if v.LEFT <= op <= v.REMAINDER else [node.a, node.b]
        carried = [root for part in parts if (root := self.carried_by(part, depth))]
        if not carried:
            return None
        if op == v.SELECT or (op in (v.AND, v.OR, v.MUL) and isinstance(node.b, Node)):
            is_mask = masks.is_nospec_mask(node) and masks.looks_at(node, self._checked)
            is_safe = (is_mask and masks.stops_what_fails(node, guard)) or (
                op == v.AND and any(masks.is_size_mask(part, guard) for part in parts)
            )
        elif op == v.REMAINDER:
            is_safe = masks.is_remainder(node) and masks.is_size(node.b, guard)
        else:
            is_safe = (len(carried) == 2 or op == v.SUB) and masks.is_remainder(node)
        return None if is_safe else carried[0]

    def _largest(self, element: Value, depth: int = 3) -> int:
        """Of the values that hold the checked one."""
        if (
            isinstance(element, Node)
            and element.op in (v.PHI, v.SELECT)
            and element not in self._checked
            and depth
        ):
            return max(
                (self._largest(each, depth - 1) for each in self._choices(element) if self.carried_by(each)),
                default=0,
            )
        return masks.ceiling(element, self._guard)

    def index_in(self, address: Value, size: int, depth: int = 3, offset: int = 0) -> Index | None:
        assert self._lifter
        constant, terms = v.split(address)
        constant = constant + offset & v.ALL_ONES
        if not self.carried_by(address) or not (hot := [term for term in terms if self.carried_by(term)]):
            return None
        if any(masks.is_remainder_of(*pair) for pair in itertools.product(terms[:4], hot[:4])):
            return None
        # Of two terms that were checked together, as in base + x < end, the scaled or narrower is the index.
        term = min(hot, key=lambda each: (each.op not in (v.LEFT, v.MUL), each.top, each.op != v.EXTEND))
        (scale, element), root = _unscale(term), self.carried_by(term)
        assert root
        in_table, guard = is_global(self._lifter, constant, terms), self._guard
        if (
            len(terms) == 1
            and not in_table
            and scale == 1
            and term.op in (v.PHI, v.SELECT)
            and term not in self._checked
        ):
            choices = self._choices(term) if depth else []
            return next(
                filter(None, (self.index_in(each, size, depth - 1, constant) for each in choices)), None
            )
        if not in_table and scale == 1 and term.top == v.ALL_ONES and term.op != v.EXTEND:
            # Nothing shows which term is the pointer, so the check must be of just this one, or of the sum.
            if guard and not (root.op in (v.ARGUMENT, v.LOAD) and self._is_checked_whole(term, terms, guard)):
                return None
            if len(terms) == 1 and not (guard and root.op == v.ARGUMENT and guard.kind == "bound"):
                return None

        symbol, largest = self._lifter.object_at(constant), self._largest(element)
        # A value that is checked after its mask is one that the mask does not keep in range.
        is_checked_after = guard is not None and (guard.limit or largest) < guard.value.top <= largest
        is_clamped = masks.ceiling(element, guard) < v.top(element)
        is_masked = (is_clamped or _is_masked(element, largest)) and not is_checked_after
        table = Table(symbol.name if symbol else "", scale, largest, is_masked, False)
        if symbol is None or any(is_loop_counter(each) for each in terms if each not in hot):
            return Index(root, in_table, table)
        farthest = constant + scale * largest + sum(each.top for each in terms if each is not term)
        if farthest + size > symbol.address + symbol.size:
            return Index(root, in_table, table._replace(overruns=True))
        # An array that starts inside a symbol is a field, and only the check tells how long that is.
        is_field = constant - symbol.address >= scale and guard and guard.kind == "bound" and guard.limit
        return Index(root, in_table, table) if is_field and largest in (v.ONES[1], v.ONES[2]) else None

    @staticmethod
    def _is_checked_whole(term: Node, terms: list[Node], guard: Guard) -> bool:
        checked = v.split(guard.value)[1]
        return roots(term) == roots(guard.value) or (
            term in checked and all(each.op == v.ARGUMENT or each in terms for each in checked)
        )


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


def _is_masked(element: Value, largest: int) -> bool:
    """Whether a constant keeps it small, and not just its type or another value's."""
    while largest < v.ONES[2] and isinstance(element, Node):
        if element.op in (v.PHI, v.SELECT):
            return largest != v.ONES[1]
        if element.op >= v.LOAD or not isinstance(element.b, int):
            break
        if element.op in (v.AND, v.REMAINDER) or (element.op == v.RIGHT and v.top(element.a) > v.ONES[2]):
            return True
        element = element.a
    return False
