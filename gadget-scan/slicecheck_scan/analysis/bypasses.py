"""Pairs a function's checks with the accesses that a misprediction reaches."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from slicecheck_scan.analysis import guards, indices
from slicecheck_scan.analysis.guards import Guard
from slicecheck_scan.analysis.indices import Index, Tracer
from slicecheck_scan.analysis.reach import UNLIMITED, Reach, explore
from slicecheck_scan.analysis.summary import Bypass, Channel, Check, Handover, Sink, Site, Summary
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


Use = Access | Argument


class Finder:
    def __init__(self, evaluation: Evaluation, lifter: Lifter, window: int, summary: Summary) -> None:
        self._evaluation, self._lifter, self._window, self._summary = evaluation, lifter, window, summary
        self._uses: defaultdict[Node, list[Use]] = defaultdict(list)
        self._reaches: dict[tuple[Spot, int, int], Reach] = {}
        known: dict[Node, set[Node]] = {}
        for use in self._all_uses():
            if use.address.sources & v.CONTROLLED:
                if use.address not in known:
                    known[use.address] = indices.roots(use.address, through_phis=True)
                for root in known[use.address]:
                    self._uses[root].append(use)

    def _all_uses(self) -> Iterator[Use]:
        for spot, effects in zip(self._evaluation.spots, self._evaluation.effects, strict=True):
            yield from effects.accesses
            if spot.block.callee is not None and not spot.enters:
                for number, value in enumerate(effects.arguments):
                    if isinstance(value, Node):
                        yield Argument(spot, len(spot.block.instructions), spot.block.callee, number, value)

    def _reach(self, branch: Spot, side: int, window: int) -> Reach:
        if (branch, side, window) not in self._reaches:
            self._reaches[branch, side, window] = explore(
                self._evaluation, branch, branch.successors[side], window
            )
        return self._reaches[branch, side, window]

    def find_bypasses(self) -> None:
        for spot, effects in zip(self._evaluation.spots, self._evaluation.effects, strict=True):
            condition = effects.operand
            if (
                spot.block.ending == kinds.BRANCH
                and isinstance(condition, Node)
                and condition.sources & v.CONTROLLED
            ):
                found = dict.fromkeys(guards.guards_of(condition))
                for guard in found:
                    self._try_guard(
                        spot,
                        guard,
                        {root for root in indices.roots(guard.value) if root.sources & v.CONTROLLED},
                    )
                if not any(guard.kind == "bound" for guard in found):
                    self._try_flag(spot, condition)

    def _try_flag(self, branch: Spot, condition: Node) -> None:
        """A flag that says whether an index is safe is a check too, but only a whole gadget shows that."""
        for argument in self._evaluation.machine.arguments:
            if any(
                v.split(use.address)[0] >> 16 or len(v.split(use.address)[1]) > 1
                for use in self._uses.get(argument, ())
                if isinstance(use, Access)
            ):
                for side in (guards.TAKEN, guards.NOT_TAKEN):
                    self._try_guard(branch, Guard("flag", condition, side), {argument})

    def _try_guard(self, branch: Spot, guard: Guard, checked: set[Node]) -> None:
        if guard.kind == "sign":
            checked = {root for root in checked if root.op != v.RESULT}  # that is a test for an error
        uses = dict.fromkeys(use for root in checked for use in self._uses.get(root, ()))
        # What lies wholly inside a callee is found when that is analysed by itself.
        candidates = [use for use in uses if not _share_a_copy(branch, use.spot)]
        if not candidates:
            return
        reach = self._reach(branch, guard.side, self._window)
        tracer = Tracer(self._lifter, checked, guard, reach)
        for use in candidates:
            if (distance := reach.distance(use.spot, use.position)) is None:
                continue
            index = tracer.index_in(use.address, use.size if isinstance(use, Access) else 1)
            if index and guard.kind in ("bound", "sign") and index.table.stays_within(guard.limit):
                continue
            root = (
                index.root if index else tracer.carried_by(use.address) if isinstance(use, Argument) else None
            )
            if root is None or not self._is_protected_by(branch, guard, checked, use):
                continue
            check = Check(
                _site(branch, branch.address),
                guard.kind,
                guard.limit,
                root.sources & v.CONTROLLED,
                _source(root, self._summary.address),
            )
            if isinstance(use, Argument):
                if guard.kind == "bound" and (index or use.address.top > (guard.limit or 0)):
                    handover = Handover(
                        use.spot.address, use.callee, use.number, distance, index.table if index else None
                    )
                    self._summary.checked_handovers.append((check, handover))
            elif index and _is_convincing(guard, index, sink := self._sink(use, reach, distance, index)):
                self._summary.bypasses.append(Bypass(check, sink))

    def _is_protected_by(self, branch: Spot, guard: Guard, checked: set[Node], use: Use) -> bool:
        """A value that gets there even when it fails the check was never being checked for that use."""
        failing = self._reach(branch, 1 - guard.side, UNLIMITED)
        if failing.distance(use.spot, use.position) is None:
            return True
        return Tracer(self._lifter, checked, guard, failing).carried_by(use.address) is None

    def _sink(self, access: Access, reach: Reach, distance: int, index: Index | None) -> Sink:
        leak: tuple[Channel, int | None] = ("store" if access.loaded is None else "load", None)
        if index and access.loaded is not None:
            leak = self._transmitter(access, reach)
        return Sink(_site(access.spot, access.at), *leak, distance, index.table if index else None)

    def _transmitter(self, access: Access, reach: Reach) -> tuple[Channel, int | None]:
        secret, known = access.loaded, dict[Node, bool]()

        def holds_secret(value: Value, depth: int = 32) -> bool:
            if isinstance(value, int) or value is secret:
                return value is secret and isinstance(value, Node)
            if value not in known and depth:
                known[value] = False
                known[value] = any(holds_secret(part, depth - 1) for part in v.operands(value))
            return known.get(value, False)

        found: dict[Channel, int] = {}
        for spot in reach.distances:
            effects, block = self._evaluation.effects[spot.index], spot.block
            for other in effects.accesses:
                if reach.distance(spot, other.position) is not None and holds_secret(other.address):
                    found.setdefault("cache", other.at)
            if reach.distance(spot, len(block.instructions) - 1) is not None and holds_secret(
                effects.operand
            ):
                is_switch = block.ending == kinds.INDIRECT_JUMP and bool(spot.successors)
                found.setdefault(
                    "port"
                    if block.ending == kinds.BRANCH
                    else "jump-table"
                    if is_switch
                    else "indirect-branch",
                    spot.address,
                )
        order: Iterable[Channel] = ("jump-table", "indirect-branch", "cache", "port")
        return next(((channel, found[channel]) for channel in order if channel in found), ("load", None))

    def find_exposures(self) -> None:
        """What a caller's mispredicted check would lead to here."""
        reach = explore(self._evaluation, None, self._evaluation.spots[0], self._window)
        for number, argument in enumerate(self._evaluation.machine.arguments):
            tracer, has_pointer_use = Tracer(self._lifter, {argument}, None, reach), False
            for use in self._uses.get(argument, ()):
                if (distance := reach.distance(use.spot, use.position)) is None:
                    continue
                is_pointer = argument in v.split(use.address)[1]
                index = tracer.index_in(use.address, use.size if isinstance(use, Access) else 1)
                if isinstance(use, Argument):
                    if index or tracer.carried_by(use.address):
                        handover = Handover(
                            use.spot.address, use.callee, use.number, distance, index.table if index else None
                        )
                        self._summary.handovers.append((number, handover))
                    continue
                if index:
                    self._summary.sinks.append((number, self._sink(use, reach, distance, index)))
                if is_pointer and not has_pointer_use:
                    has_pointer_use = True
                    self._summary.sinks.append((number, self._sink(use, reach, distance, None)))


def _is_convincing(guard: Guard, index: Index, sink: Sink) -> bool:
    """Code compares and tests values for many reasons other than to bound them."""
    if guard.kind == "equality":
        return (
            index.is_global
            and not index.table.is_masked
            and (index.root.op == v.ARGUMENT or sink.channel == "cache")
        )
    if guard.kind == "flag":
        return index.is_global and sink.channel == "cache" and index.table.largest > v.ONES[2]
    return True


def _share_a_copy(one: Spot, other: Spot) -> bool:
    def outermost(spot: Spot) -> object:
        frame = spot.frame
        while frame.depth > 1 and frame.caller:
            frame = frame.caller.frame
        return frame

    return one.frame.depth > 0 and outermost(one) is outermost(other)


def _site(spot: Spot, address: int) -> Site:
    return Site(spot.frame.routine.address, address)


def _source(root: Node, function: int) -> tuple[int, str]:
    for node in (root, *indices.roots(root, through_phis=True)):
        if node.op == v.ARGUMENT:
            return function, f"argument {node.c + 1}"
        if node.op in (v.LOAD, v.RESULT) and node.sources & v.CONTROLLED:
            return (
                node.c,
                "a guest's register"
                if node.sources == v.GUEST
                else "a value loaded here"
                if node.op == v.LOAD
                else "a value from this call",
            )
    return function, "a value from an argument"
