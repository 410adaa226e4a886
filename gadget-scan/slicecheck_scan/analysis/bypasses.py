"""Pairs a function's checks with the accesses that a misprediction reaches."""

from collections.abc import Callable, Iterable, Set
from functools import cache

from slicecheck_scan.analysis import exposures, guards, indices, leaks, va_lists
from slicecheck_scan.analysis.guards import Guard
from slicecheck_scan.analysis.indices import Index, Tracer
from slicecheck_scan.analysis.reach import Explorer, Reach
from slicecheck_scan.analysis.summary import Bypass, Check, Sink, Site, Summary
from slicecheck_scan.analysis.uses import Argument, Use, Uses
from slicecheck_scan.analysis.vetting import Vetter
from slicecheck_scan.flow import instruction as kinds
from slicecheck_scan.flow import values as v
from slicecheck_scan.flow.evaluate import Evaluation
from slicecheck_scan.flow.lifter import Lifter
from slicecheck_scan.flow.machine import Access
from slicecheck_scan.flow.spots import Frame, Spot
from slicecheck_scan.flow.values import Node

# A table of pointers that is indexed without a check, such as that of per-CPU data, is routine.
WIDEST_SECRET = 4
FLAG_SPOTS = 8
SAME_OBJECT_BYTES = 32


class Finder:
    def __init__(
        self,
        evaluation: Evaluation,
        lifter: Lifter,
        window: int,
        call_length: Callable[[int], int],
        summary: Summary,
    ) -> None:
        self._evaluation, self._lifter, self._window, self._summary = evaluation, lifter, window, summary
        self._uses, self._explorer = Uses(evaluation, lifter), Explorer(evaluation, call_length)
        self._vetter = Vetter(evaluation, lifter, self._uses, self._explorer, window)
        self._subtractions = cache(indices.subtractions)

    def find_bypasses(self) -> None:
        self._summary.reliances += self._vetter.reliances()
        uses = self._uses
        flagged = {
            root: loads
            for root, accesses in uses.of_globals.items()
            if root.op in (v.ARGUMENT, v.LOAD) and (loads := list(filter(_could_read_anywhere, accesses)))
        }
        for spot, effects in zip(self._evaluation.spots, self._evaluation.effects, strict=True):
            condition = effects.operand
            if (
                spot.block.ending != kinds.BRANCH
                or not isinstance(condition, Node)
                or not condition.sources & v.CONTROLLED
            ):
                continue
            found = dict.fromkeys(guards.guards_of(condition, with_equality=bool(uses.of_globals)))
            for guard in found:
                self._summary.vettings += self._vetter.vettings(spot, guard)
                checked = indices.checked_roots(guard)
                self._try(
                    spot, guard, checked, (use for root in checked for use in self._candidates(guard, root))
                )
                if guard.kind == "bound" and (value := v.bare(guard.value)) in checked:
                    self._note_field(spot, guard, value)
            if flagged and spot.frame.depth == 0 and not any(guard.kind == "bound" for guard in found):
                # A flag that vouches for an index is a check too, but only a whole gadget shows that.
                tested = v.roots(condition)
                for root, accesses in flagged.items():
                    if root.op == v.ARGUMENT or any(_are_fields_of_one(root, flag) for flag in tested):
                        for side in (guards.TAKEN, guards.NOT_TAKEN):
                            near = (
                                each for each in accesses if 0 < each.spot.index - spot.index <= FLAG_SPOTS
                            )
                            self._try(spot, Guard("flag", condition, side), {root}, near)

    def _check(self, branch: Spot, guard: Guard, root: Node) -> Check:
        site, source = (
            Site(branch.frame.routine.address, branch.address),
            _source(root, self._summary.address),
        )
        return Check(site, guard.kind, guard.limit, root.sources & v.CONTROLLED, source)

    def _note_field(self, branch: Spot, guard: Guard, field: Node) -> None:
        """A callee that is given the structure may load the checked field again."""
        offset, base = v.split(field.a) if field.op == v.LOAD else (0, [])
        if len(base) != 1 or not (calls := self._uses.given.get(base[0])):
            return
        reach = self._explorer.speculate(branch, guard.side, self._window)
        before_rewritten = range(branch.index + 1, reach.first_store(field.a))
        for use, start in calls:
            if (
                use.spot.index in before_rewritten
                and (distance := reach.distance(use.spot, use.position)) is not None
                and use.spot not in self._failing(branch, guard).distances
            ):
                handover = use.handover(distance, None)._replace(field=offset - start & v.ALL_ONES)
                self._summary.checked_handovers.append((self._check(branch, guard, field), handover))

    def _candidates(self, guard: Guard, root: Node) -> list[Use]:
        uses = self._uses
        if guard.kind == "equality":
            return [*uses.of_globals.get(root, ())]
        if guard.kind == "floor":
            # The index is the value less the least that the check lets through.
            checked, limit = v.roots(guard.value), guard.limit or 0
            return [
                access
                for access in uses.indexed.get(root, ())
                for reduced, amount in self._subtractions(access.address)
                if abs(amount - limit) <= 1 and reduced == checked
            ]
        if guard.kind != "bound":
            return [*uses.indexed.get(root, ())]
        # An address may be checked by its page, or by its distance from the start of a range.
        address = guard.value.a if guard.value.op == v.RIGHT else guard.value
        is_pointer_check = guard.value is root or (guard.limit is not None and v.split(address)[1] == [root])
        return [
            *uses.indexed.get(root, ()),
            *uses.passed.get(root, ()),
            *(uses.plain.get(root, ()) if is_pointer_check else ()),
        ]

    def _try(self, branch: Spot, guard: Guard, checked: Set[Node], uses: Iterable[Use]) -> None:
        candidates = list(dict.fromkeys(uses))
        if branch.frame.depth:
            # What lies wholly inside a callee is found when that is analysed by itself.
            copy = _outermost_copy(branch)
            candidates = [use for use in candidates if _outermost_copy(use.spot) is not copy]
        if not candidates:
            return
        reach = self._explorer.speculate(branch, guard.side, self._window)
        tracer = Tracer(self._lifter, checked, guard, reach)
        graph, isa = self._evaluation.machine.graph, self._lifter.isa
        for use in candidates:
            if (distance := reach.distance(use.spot, use.position)) is None or not (
                root := tracer.carried_by(use.address)
            ):
                continue
            index = tracer.index_in(use.address, use.size if isinstance(use, Access) else 1)
            if (
                index.table.stays_within(guard.limit if guard.kind == "bound" else None)
                if index
                else isinstance(use, Access)
            ) or not self._protects(branch, guard, checked, use):
                continue
            if index and index.table.scale == 1 and va_lists.is_va_arg(use.address, guard, graph, isa):
                continue
            check = self._check(branch, guard, root)
            if isinstance(use, Argument):
                if guards.is_against_overflow(guard, use.address):
                    continue
                # A value that is passed as it is may be an index or a pointer: only the callee shows which.
                is_bare = index is None or (len(v.split(use.address)[1]) == 1 and not index.is_global)
                if is_bare and use.address.top > (guard.limit or 0):
                    self._summary.checked_handovers.append((check, use.handover(distance, None)))
                if index:
                    self._summary.checked_handovers.append((check, use.handover(distance, index)))
            elif index and not self._has_twin(branch, guard, checked, use, index):
                # Only now is it worth finding out how long the calls on the way take.
                exact = self._explorer.speculate(branch, guard.side, self._window, exact_calls=True)
                if (distance := exact.distance(use.spot, use.position)) is not None:
                    sink = leaks.sink_of(use, exact, distance, index.table)
                    if _is_convincing(guard, index, sink, use):
                        self._summary.bypasses.append(Bypass(check, sink))

    def _failing(self, branch: Spot, guard: Guard) -> Reach:
        return self._explorer.execute(
            branch, 1 - guard.side, guard.value if guard.kind == "equality" else None
        )

    def _protects(self, branch: Spot, guard: Guard, checked: Set[Node], use: Use) -> bool:
        """A value that gets there even when it fails the check was never being checked for that use."""
        failing = self._failing(branch, guard)
        if failing.distance(use.spot, use.position) is None:
            return True
        return Tracer(self._lifter, checked, guard, failing).carried_by(use.address) is None

    def _has_twin(self, branch: Spot, guard: Guard, checked: Set[Node], access: Access, index: Index) -> bool:
        """If the other side indexes the same place, the branch only picks a method, as in a copy."""
        constant, terms = v.split(access.address)
        failing, passing = (
            self._failing(branch, guard),
            self._explorer.speculate(branch, guard.side, self._window),
        )
        tracer = Tracer(self._lifter, checked, guard, failing)
        for other in self._uses.indexed.get(index.root, ()) if not index.table.name else ():
            if (
                other.spot in failing.distances
                and other.spot not in passing.distances
                and tracer.carried_by(other.address)
            ):
                their_constant, their_terms = v.split(other.address)
                if set(their_terms) == set(terms) and abs(their_constant - constant) <= SAME_OBJECT_BYTES:
                    return True
        return False

    def find_exposures(self) -> None:
        reach = self._explorer.from_entry(self._window)
        exposures.note(self._summary, self._uses, reach, self._lifter)


def _could_read_anywhere(access: Access) -> bool:
    is_narrow_load = access.loaded is not None and access.size <= WIDEST_SECRET
    return is_narrow_load and any(term.top >= v.ONES[4] for term in v.split(access.address)[1])


def _are_fields_of_one(one: Node, other: Node) -> bool:
    return one.op == other.op == v.LOAD and one is not other and v.split(one.a)[1] == v.split(other.a)[1]


def _is_convincing(guard: Guard, index: Index, sink: Sink, access: Access) -> bool:
    """Code compares and tests values for many reasons other than to bound them."""
    is_whole_gadget = sink.channel == "cache" and access.size <= WIDEST_SECRET
    if guard.kind == "equality":
        is_argument = index.root.op == v.ARGUMENT and index.table.overruns and guard.limit != 0
        return is_whole_gadget or (is_argument and (access.size <= WIDEST_SECRET or guard.value.op == v.AND))
    return guard.kind != "flag" or (is_whole_gadget and index.table.largest > v.ONES[2])


def _outermost_copy(spot: Spot) -> Frame:
    frame = spot.frame
    while frame.depth > 1 and frame.caller:
        frame = frame.caller.frame
    return frame


def _source(root: Node, function: int) -> tuple[int, str]:
    names = {v.LOAD: "a value loaded here", v.RESULT: "a value from this call"}
    leaves = (
        node for node in v.roots(root, through_phis=True) if node.op != v.PHI and node.sources & v.CONTROLLED
    )
    for node in sorted(leaves, key=lambda node: node.c):
        if node.op == v.ARGUMENT:
            return function, f"argument {node.c + 1}"
        return node.c, "a guest's register" if node.sources == v.GUEST else names[node.op]
    return function, "a value from an argument"
