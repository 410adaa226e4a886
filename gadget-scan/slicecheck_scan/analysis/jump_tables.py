"""Finds the targets of the indirect jumps that compilers make of switches."""

from slicecheck_scan.analysis import guards
from slicecheck_scan.flow import instruction as kinds
from slicecheck_scan.flow import values as v
from slicecheck_scan.flow.evaluate import Evaluation
from slicecheck_scan.flow.routines import Decoder
from slicecheck_scan.flow.spots import Spot
from slicecheck_scan.flow.values import Node

MOST_CASES = 4096
MOST_SPOTS_BACK = 12
FARTHEST_CASE = 1 << 20


def is_through_pointer(target: v.Value) -> bool:
    """Such a jump is a call that the function ends with, and not one within it."""
    while isinstance(target, Node) and target.op == v.AND and isinstance(target.b, int):
        target = target.a
    return isinstance(target, int) or target.op >= v.SELECT


def targets(spot: Spot, evaluation: Evaluation, decoder: Decoder) -> list[int] | None:
    target = evaluation.effects[spot.index].operand
    entries = [root for root in v.roots(target) if root.op == v.LOAD and isinstance(root.a, Node)]
    if len(entries) != 1 or not isinstance(address := entries[0].a, Node):
        return None
    base, terms = v.split(address)
    if len(terms) != 1 or decoder.lifter.constant_at(base, 1) is None:
        return None
    entry, (term,) = entries[0], terms
    count = min(term.top // entry.size + 1, _cases(spot, evaluation, term))
    found = []
    for number in range(min(count, MOST_CASES)):
        word = decoder.lifter.constant_at(base + number * entry.size, entry.size)
        case = None if word is None else guards.outcome(target, {entry: word})
        if case is None or not decoder.is_code(case) or abs(case - spot.address) > FARTHEST_CASE:
            break
        found.append(case)
    # A table of whole functions is no switch. Where no check gives its length, it ends where code does.
    is_switch = not all(case in decoder.starts for case in found)
    return list(dict.fromkeys(found)) if is_switch and (len(found) == count or count > MOST_CASES) else None


def _cases(spot: Spot, evaluation: Evaluation, term: Node) -> int:
    """From the nearest check of the index."""
    index_roots, pending = v.roots(term, through_phis=True), [spot]
    for later in pending:
        for before in later.predecessors if len(pending) < MOST_SPOTS_BACK else ():
            condition = evaluation.effects[before.index].operand
            if before.block.ending == kinds.BRANCH and isinstance(condition, Node):
                for comparison in guards.comparisons(condition):
                    for value, bound in ((comparison.a, comparison.b), (comparison.b, comparison.a)):
                        if (
                            comparison.op == v.LESS
                            and isinstance(value, Node)
                            and isinstance(bound, int)
                            and v.roots(value) & index_roots
                        ):
                            return bound + (
                                guards.outcome(condition, {value: bound})
                                == guards.outcome(condition, {value: 0})
                            )
            pending.append(before)
    return MOST_CASES + 1
