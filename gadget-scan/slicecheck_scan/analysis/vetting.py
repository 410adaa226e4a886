"""Checks that lie in a callee too large to copy in. Each side notes its half, and linking joins them."""

from collections.abc import Iterator

from slicecheck_scan.analysis import guards, indices, leaks
from slicecheck_scan.analysis.guards import Guard
from slicecheck_scan.analysis.indices import Tracer
from slicecheck_scan.analysis.reach import Explorer, Reach, constants
from slicecheck_scan.analysis.summary import Answer, Bypass, Check, Reliance, Sink, Site, Vetting
from slicecheck_scan.analysis.uses import Argument, Uses
from slicecheck_scan.flow import instruction as kinds
from slicecheck_scan.flow import values as v
from slicecheck_scan.flow.evaluate import Evaluation
from slicecheck_scan.flow.lifter import Lifter
from slicecheck_scan.flow.machine import Access
from slicecheck_scan.flow.spots import Spot
from slicecheck_scan.flow.values import Node

# True, and an error code.
OTHER_ANSWERS = (1, -22 & v.ALL_ONES)


class Vetter:
    def __init__(
        self, evaluation: Evaluation, lifter: Lifter, uses: Uses, explorer: Explorer, window: int
    ) -> None:
        self._evaluation, self._lifter, self._uses = evaluation, lifter, uses
        self._explorer, self._window = explorer, window
        self._sinks: dict[Access, Sink] = {}
        self._returns = [
            spot
            for spot in evaluation.spots
            if not spot.successors and (spot.block.ending == kinds.RETURN or spot.block.is_tail)
        ]

    def vettings(self, branch: Spot, guard: Guard) -> Iterator[Vetting]:
        """How a caller learns that its argument has passed this check."""
        checked = v.roots(guard.value)
        if guard.kind != "bound" or len(checked) != 1 or (argument := next(iter(checked))).op != v.ARGUMENT:
            return
        effects, passing = (
            self._evaluation.effects,
            self._explorer.speculate(branch, guard.side, self._window),
        )
        ends = {
            spot: distance
            for spot in self._returns
            if (distance := passing.distance(spot, len(spot.block.instructions))) is not None
        }
        if not ends:
            return
        failing, refusals = self._explorer.execute(branch, 1 - guard.side, None), set[int]()
        for spot in filter(failing.distances.__contains__, self._returns):
            if (answers := constants(failing, effects[spot.index].result)) is None:
                return
            refusals.update(answers)
        tracer = Tracer(self._lifter, checked, guard, passing)
        for spot, distance in ends.items():
            result = effects[spot.index].result
            if index := tracer.index_in(result, 1):
                yield Vetting(argument.c, "pointer", guard.limit, distance, index.table)
            answers = constants(passing, result)
            if not refusals:
                yield Vetting(argument.c, "returns", guard.limit, distance)
            elif 0 not in refusals and (answers is None or 0 in answers):
                yield Vetting(argument.c, "zero", guard.limit, distance)
            elif refusals == {0} and (answers is None or any(answers)):
                yield Vetting(argument.c, "nonzero", guard.limit, distance)

    def reliances(self) -> Iterator[Reliance]:
        """The accesses after each call that would be out of bounds if the callee's check were bypassed."""
        tests: dict[Node, list[Spot]] = {}
        for spot, effects in zip(self._evaluation.spots, self._evaluation.effects, strict=True):
            if spot.block.ending == kinds.BRANCH and v.sources(effects.operand) & v.CONTROLLED:
                for root in v.roots(effects.operand):
                    tests.setdefault(root, []).append(spot)
        for root, passed in self._uses.passed.items():
            for call in passed:
                result = self._evaluation.effects[call.spot.index].result
                if call.spot.block.stub or not call.spot.successors or not isinstance(result, Node):
                    continue
                if (root in self._uses.indexed or result in self._uses.results) and self._is_wild(root, call):
                    yield from self._after(call, root, result, tests.get(result, []))

    @staticmethod
    def _is_wild(root: Node, call: Argument) -> bool:
        is_checked = root in indices.checked_roots(Guard("bound", call.address, 0))
        return is_checked and Tracer(None, {root}, None, None).carried_by(call.address) is not None

    def _after(self, call: Argument, root: Node, result: Node, tests: list[Spot]) -> Iterator[Reliance]:
        reach = self._explorer.speculate(call.spot, 0, self._window)
        source = (call.spot.address, f"argument {call.number + 1} of this call")
        site = Site(call.spot.frame.routine.address, call.spot.address)
        check = Check(site, "callee", None, root.sources & v.CONTROLLED, source)

        def relies(answer: Answer, bypass: Bypass) -> Reliance:
            return Reliance(call.callee, call.number, call.address.top, answer, bypass)

        for access in self._uses.results.get(result, ()):
            if (distance := reach.distance(access.spot, access.position)) is not None:
                yield relies("pointer", Bypass(check, leaks.sink_of(access, reach, distance, None)))
                break
        tracer = Tracer(self._lifter, {root}, Guard("bound", call.address, 0), reach)
        refusals = None
        for access in self._uses.indexed.get(root, ()):
            distance = reach.distance(access.spot, access.position)
            if distance is None or not (index := tracer.index_in(access.address, access.size)):
                continue
            # Many calls can come before one access, and looking for its transmitter is slow.
            if access not in self._sinks:
                self._sinks[access] = leaks.sink_of(access, reach, distance, index.table)
            bypass = Bypass(check, self._sinks[access]._replace(distance=distance, table=index.table))
            yield relies("returns", bypass)
            if refusals is None:
                refusals = [each for test in tests for each in self._refused(test, result)]
            for answer, refused in refusals:
                if access.spot not in refused.distances:
                    yield relies(answer, bypass)

    def _refused(self, test: Spot, result: Node) -> Iterator[tuple[Answer, Reach]]:
        """For each answer that could mean yes, where execution goes without it."""
        condition = self._evaluation.effects[test.index].operand
        on_zero = guards.outcome(condition, {result: 0})
        if on_zero is not None and any(
            guards.outcome(condition, {result: other}) not in (None, on_zero) for other in OTHER_ANSWERS
        ):
            side = guards.TAKEN if on_zero else guards.NOT_TAKEN
            yield "zero", self._explorer.execute(test, 1 - side, None)
            yield "nonzero", self._explorer.execute(test, side, None)
