"""Where execution can go from one edge of the graph."""

from collections.abc import Callable
from dataclasses import dataclass
from heapq import heappop, heappush

from slicecheck_scan.analysis.guards import outcome
from slicecheck_scan.flow import instruction as kinds
from slicecheck_scan.flow import values as v
from slicecheck_scan.flow.evaluate import Evaluation
from slicecheck_scan.flow.machine import NO_FENCE
from slicecheck_scan.flow.spots import Spot
from slicecheck_scan.flow.values import Node

UNLIMITED = 1 << 29
# The most ways in which a helper is taken to return its answer.
WIDEST_ANSWER = 12
# Equal to no case of any switch.
ODD_VALUE = 0x7B5D_39E1_7B5D_39E1


@dataclass(slots=True)
class Reach:
    evaluation: Evaluation
    origin: int
    """The index of the branch's spot."""
    window: int
    distances: dict[Spot, int]
    onward: dict[Spot, list[Spot]]
    """Where it goes from each spot that it gets through."""

    def distance(self, spot: Spot, position: int) -> int | None:
        """How many instructions run before this one, if it is reached."""
        if spot not in self.distances or self.distances[spot] + position >= self.window:
            return None
        fenced = self.window != UNLIMITED and self.evaluation.effects[spot.index].fence < position
        return None if fenced else self.distances[spot] + position

    def first_store(self, address: v.Value) -> int:
        """The index of the first spot that writes there."""
        accesses = (each for spot in self.distances for each in self.evaluation.effects[spot.index].accesses)
        stores = (each.spot.index for each in accesses if each.address is address and each.loaded is None)
        return min(stores, default=UNLIMITED)

    def incoming(self, phi: Node) -> list[v.Value]:
        """The values that a PHI can have on the way."""
        if phi.c.index <= self.origin or phi.c not in self.distances:
            return [value for _, value in phi.incoming]
        spot, onward = phi.c, self.onward
        return [value for before, value in phi.incoming if before in onward and spot in onward[before]]


class Explorer:
    def __init__(self, evaluation: Evaluation, call_length: Callable[[int], int]) -> None:
        self._evaluation, self._call_length = evaluation, call_length
        self._known: dict[tuple[object, ...], Reach] = {}
        self._answers: dict[Spot, list[Node]] = {}

    def speculate(self, branch: Spot, side: int, window: int, exact_calls: bool = False) -> Reach:
        """Ends at a fence or after `window` instructions. Calls take no time unless `exact_calls`."""
        return self._explore(branch, branch.successors[side], window, exact_calls, None)

    def execute(self, branch: Spot, side: int, unmatched: Node | None) -> Reach:
        """Real execution, in which `unmatched` equals no constant that it is compared with."""
        return self._explore(branch, branch.successors[side], UNLIMITED, False, unmatched)

    def from_entry(self, window: int) -> Reach:
        return self._explore(None, self._evaluation.spots[0], window, False, None)

    def _explore(
        self, branch: Spot | None, start: Spot, window: int, exact_calls: bool, unmatched: Node | None
    ) -> Reach:
        key = branch, start, window, exact_calls, unmatched
        if key in self._known:
            return self._known[key]
        spots, effects, answers = self._evaluation.spots, self._evaluation.effects, self._answers
        distances, pending, is_speculative = {start: 0}, [start.index], window != UNLIMITED
        onward = {branch: [start]} if branch else {}
        reach = Reach(self._evaluation, branch.index if branch else -1, window, distances, onward)
        while pending:
            index = heappop(pending)
            spot = spots[index]
            block, successors = spot.block, spot.successors
            distance = distances[spot] + len(block.instructions)
            if exact_calls and block.ending == kinds.CALL and block.callee is not None and not spot.enters:
                distance += self._call_length(block.callee)
            if spot is branch or distance >= window or (is_speculative and effects[index].fence != NO_FENCE):
                continue
            if (
                block.ending == kinds.BRANCH
                and (unmatched or answers.get(spot, True))
                and (answer := self._decided(reach, spot, effects[index].operand, unmatched)) is not None
            ):
                successors = [successors[0 if answer else 1], *successors[2:]]
            onward[spot] = successors
            for successor in successors:
                if successor not in distances:
                    heappush(pending, successor.index)
                    distances[successor] = distance
                elif distance < distances[successor]:
                    distances[successor] = distance
        self._known[key] = reach
        return reach

    def _decided(self, reach: Reach, spot: Spot, condition: v.Value, unmatched: Node | None) -> int | None:
        """A helper that returns whether its check passed leads only to the side that its answer picks."""
        if unmatched and (answer := outcome(condition, {unmatched: ODD_VALUE & unmatched.top})) is not None:
            return answer
        if (phis := self._answers.get(spot)) is None:
            phis = self._answers[spot] = _phis_of_constants(condition)
        for phi in phis:
            values = constants(reach, phi) if phi.c.index > reach.origin else None
            if values and len(answers := {outcome(condition, {phi: value}) for value in set(values)}) == 1:
                return answers.pop()
        return None


def _phis_of_constants(condition: v.Value) -> list[Node]:
    found, pending, steps = [], [condition], 0
    while pending and (steps := steps + 1) < 12:
        node = pending.pop()
        if isinstance(node, Node) and node.op < v.OPAQUE:
            pending += node.a, node.b
        elif (
            isinstance(node, Node)
            and node.op == v.PHI
            and len(node.incoming) <= WIDEST_ANSWER
            and any(isinstance(value, int) or value.op == v.PHI for _, value in node.incoming)
        ):
            found.append(node)
    return found


def constants(reach: Reach, value: v.Value, depth: int = 3) -> list[int] | None:
    """What a value can be on the way, if each is a constant."""
    if isinstance(value, int):
        return [value]
    if value.op in (v.TRUNCATE, v.EXTEND):
        inner = constants(reach, value.a, depth)
        return inner and [v.fold(value.op, value.size, each, v.top(value.b)) for each in inner]
    if value.op != v.PHI or depth == 0 or len(value.incoming) > WIDEST_ANSWER:
        return None
    found = []
    for each in reach.incoming(value):
        if (part := constants(reach, each, depth - 1)) is None:
            return None
        found += part
    return found
