"""Sorts a function's accesses and calls by the values that they are computed from."""

from collections import defaultdict
from typing import NamedTuple

from slicecheck_scan.analysis import indices
from slicecheck_scan.analysis.link import MEMORY_FUNCTIONS
from slicecheck_scan.analysis.summary import Handover
from slicecheck_scan.flow import instruction as kinds
from slicecheck_scan.flow import values as v
from slicecheck_scan.flow.evaluate import Evaluation
from slicecheck_scan.flow.lifter import Lifter
from slicecheck_scan.flow.machine import Access
from slicecheck_scan.flow.spots import Spot
from slicecheck_scan.flow.values import Node, Value


class Argument(NamedTuple):
    spot: Spot
    position: int
    callee: int
    number: int
    address: Node
    """Its value."""

    def handover(self, distance: int, index: indices.Index | None) -> Handover:
        return Handover(self.spot.address, self.callee, self.number, distance, index.table if index else None)


Use = Access | Argument


def _far_ends(spot: Spot, evaluation: Evaluation) -> list[tuple[int, Value]]:
    """The length of a copy is an index into each global buffer that is copied."""
    if not (spot.block.stub and MEMORY_FUNCTIONS.fullmatch(spot.block.stub.name)):
        return []
    *buffers, length = evaluation.effects[spot.index].arguments[:3]
    return [
        (number, evaluation.machine.graph.make(v.ADD, 8, length, buffer))
        for number, buffer in enumerate(buffers)
        if isinstance(buffer, int) and buffer >= v.LEAST_ADDRESS and "mem" in spot.block.stub.name
    ]


class Uses:
    """Each is by root."""

    def __init__(self, evaluation: Evaluation, lifter: Lifter) -> None:
        self._lifter = lifter
        self.indexed: defaultdict[Node, list[Access]] = defaultdict(list)
        self.of_globals: defaultdict[Node, list[Access]] = defaultdict(list)
        self.plain: defaultdict[Node, list[Access]] = defaultdict(list)
        """Through an argument, as a pointer."""
        self.results: defaultdict[Node, list[Access]] = defaultdict(list)
        """Through what a call returned."""
        self.passed: defaultdict[Node, list[Argument]] = defaultdict(list)
        self.given: defaultdict[Node, list[tuple[Argument, int]]] = defaultdict(list)
        """As a pointer, with its offset, to a function of the program."""
        self._roots: dict[Node, list[Node]] = {}
        for spot, effects in zip(evaluation.spots, evaluation.effects, strict=True):
            for access in effects.accesses:
                if access.address.sources & v.CONTROLLED:
                    self._add(access)
            if spot.block.ending == kinds.INDIRECT_CALL or (
                spot.block.ending == kinds.INDIRECT_JUMP and not spot.successors
            ):
                self._add_target(spot, effects.operand)
            elif spot.block.callee is not None and not spot.enters:
                arguments = [*enumerate(effects.arguments), *_far_ends(spot, evaluation)]
                for number, value in arguments:
                    if isinstance(value, Node) and value.sources & v.CONTROLLED:
                        use = Argument(spot, len(spot.block.instructions), spot.block.callee, number, value)
                        for root in self._roots_of(value):
                            self.passed[root].append(use)
                        start, terms = v.split(value)
                        if len(terms) == 1 and not spot.block.stub:
                            self.given[terms[0]].append((use, start))

    def _roots_of(self, value: Node) -> list[Node]:
        if value not in self._roots:
            self._roots[value] = [root for root in v.roots(value, True) if root.sources & v.CONTROLLED]
        return self._roots[value]

    def _add_target(self, spot: Spot, target: Value) -> None:
        if isinstance(target, Node) and target.op == v.AND and isinstance(target.b, int):
            target = target.a  # RISC-V clears the lowest bit
        if isinstance(target, Node) and target.op == v.ADD and target.sources & v.CONTROLLED:
            self._add(Access(spot, len(spot.block.instructions) - 1, spot.address, target, 0, None))

    def _add(self, access: Access) -> None:
        constant, terms = v.split(access.address)
        for term in terms:
            # A compiler adds an offset that it has checked to an aligned address with an OR.
            pointer = term.a if term.op == v.OR and isinstance(term.b, int) else term
            if isinstance(pointer, Node) and pointer.op in (v.ARGUMENT, v.RESULT):
                (self.plain if pointer.op == v.ARGUMENT else self.results)[pointer].append(access)
        is_global = indices.is_global(self._lifter, constant, terms)
        if is_global or self._has_index(constant, terms, 2):
            for root in self._roots_of(access.address):
                self.indexed[root].append(access)
                if is_global:
                    self.of_globals[root].append(access)

    def _has_index(self, constant: int, terms: list[Node], depth: int) -> bool:
        if len(terms) != 1:
            return bool(terms)
        (term,) = terms
        if term.op in (v.LEFT, v.MUL) or indices.is_global(self._lifter, constant, terms):
            return True
        choices: list[Value] = [*v.operands(term)] if depth and term.op in (v.PHI, v.SELECT) else []
        return any(self._has_index(*v.split(choice), depth - 1) for choice in choices[:8])
