"""Where execution can go from one edge of the graph."""

import heapq
from dataclasses import dataclass

from slicecheck_scan.analysis.guards import outcome
from slicecheck_scan.flow import instruction as kinds
from slicecheck_scan.flow import values as v
from slicecheck_scan.flow.evaluate import Evaluation
from slicecheck_scan.flow.machine import NO_FENCE
from slicecheck_scan.flow.spots import Spot
from slicecheck_scan.flow.values import Node

# What a call that is not copied in is taken to use up of the window.
CALL_COST = 16
UNLIMITED = 1 << 29


@dataclass(slots=True)
class Reach:
    evaluation: Evaluation
    origin: int
    """The index of the branch's spot."""
    window: int
    distances: dict[Spot, int]
    edges: set[tuple[Spot | None, Spot]]

    def distance(self, spot: Spot, position: int) -> int | None:
        """How many instructions run before this one, if it is reached."""
        if spot not in self.distances or self.distances[spot] + position >= self.window:
            return None
        fenced = self.window != UNLIMITED and self.evaluation.effects[spot.index].fence < position
        return None if fenced else self.distances[spot] + position

    def incoming(self, phi: Node) -> list[v.Value]:
        """The values that a PHI can have on the way."""
        if phi.c.index <= self.origin or phi.c not in self.distances:
            return [value for _, value in phi.incoming]
        return [value for before, value in phi.incoming if (before, phi.c) in self.edges]


def explore(evaluation: Evaluation, branch: Spot | None, start: Spot, window: int) -> Reach:
    """Speculation ends at a fence or after `window` instructions. With UNLIMITED, this is real execution."""
    reach = Reach(evaluation, branch.index if branch else -1, window, {start: 0}, {(branch, start)})
    distances, pending = reach.distances, [start.index]
    while pending:
        spot = evaluation.spots[heapq.heappop(pending)]
        effects, block = evaluation.effects[spot.index], spot.block
        is_opaque_call = bool(effects.arguments) and not spot.enters
        onward = distances[spot] + len(block.instructions) + CALL_COST * is_opaque_call
        if spot is branch or onward >= window or (effects.fence != NO_FENCE and window != UNLIMITED):
            continue
        for successor in (
            _possible(reach, spot, effects.operand) if block.ending == kinds.BRANCH else spot.successors
        ):
            reach.edges.add((spot, successor))
            if successor not in distances:
                heapq.heappush(pending, successor.index)
            distances[successor] = min(onward, distances.get(successor, onward))
    return reach


def _possible(reach: Reach, spot: Spot, condition: v.Value) -> list[Spot]:
    """A helper that returns whether its check passed leads only to the side that its answer picks."""
    pending, steps = [condition], 0
    while pending and (steps := steps + 1) < 12:
        node = pending.pop()
        if isinstance(node, Node) and node.op != v.PHI:
            pending += v.operands(node)
        elif isinstance(node, Node) and node.c.index > reach.origin:
            values = _constants(reach, node, 3)
            answers = {outcome(condition, {node: value}) for value in values} if values else {None}
            if len(answers) == 1 and (answer := answers.pop()) is not None:
                return [spot.successors[0 if answer else 1], *spot.successors[2:]]
    return spot.successors


def _constants(reach: Reach, value: v.Value, depth: int) -> list[int] | None:
    if isinstance(value, int):
        return [value]
    if value.op != v.PHI or depth == 0:
        return None
    parts = [_constants(reach, each, depth - 1) for each in reach.incoming(value)]
    return None if None in parts else [constant for part in parts for constant in part or ()]
