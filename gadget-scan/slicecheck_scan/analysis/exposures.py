"""What a caller's mispredicted check would lead to in this function."""

from collections.abc import Iterable, Iterator

from slicecheck_scan.analysis import leaks
from slicecheck_scan.analysis.indices import Tracer
from slicecheck_scan.analysis.reach import Reach
from slicecheck_scan.analysis.summary import Sink, Summary
from slicecheck_scan.analysis.uses import Uses
from slicecheck_scan.flow import values as v
from slicecheck_scan.flow.lifter import Lifter
from slicecheck_scan.flow.machine import Access


def note(summary: Summary, uses: Uses, reach: Reach, lifter: Lifter) -> None:
    """`reach` is from the function's entry."""
    for root, accesses in uses.indexed.items():
        offset, base = v.split(root.a) if root.op == v.LOAD else (0, [])
        if len(base) == 1 and base[0].op == v.ARGUMENT:
            sinks = _sinks(Tracer(lifter, {root}, None, reach), reach, accesses)
            summary.field_sinks += ((base[0].c, offset, sink) for sink in sinks)
    for number, argument in enumerate(reach.evaluation.machine.arguments):
        tracer = Tracer(lifter, {argument}, None, reach)
        summary.sinks += ((number, sink) for sink in _sinks(tracer, reach, uses.indexed.get(argument, ())))
        for access in uses.plain.get(argument, ()):
            if (distance := reach.distance(access.spot, access.position)) is not None:
                summary.sinks.append((number, leaks.sink_of(access, reach, distance, None)))
                break
        for use in uses.passed.get(argument, ()):
            distance = reach.distance(use.spot, use.position)
            if distance is not None and tracer.carried_by(use.address):
                summary.handovers.append((number, use.handover(distance, tracer.index_in(use.address, 1))))


def _sinks(tracer: Tracer, reach: Reach, accesses: Iterable[Access]) -> Iterator[Sink]:
    for access in accesses:
        distance = reach.distance(access.spot, access.position)
        if distance is not None and (index := tracer.index_in(access.address, access.size)):
            yield leaks.sink_of(access, reach, distance, index.table)
