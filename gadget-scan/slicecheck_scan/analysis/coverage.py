"""Executable bytes that no analysed path reaches."""

import bisect
from collections.abc import Iterator, Mapping

from slicecheck_scan.analysis.summary import Summary
from slicecheck_scan.findings import Gap
from slicecheck_scan.flow import instruction as kinds
from slicecheck_scan.flow.lifter import Lifter
from slicecheck_scan.program import Program

# Without symbols, this much is a gap whatever it holds.
LEAST_UNREACHED_BYTES = 32

Hole = tuple[int, int]


def holes(program: Program, summaries: Mapping[int, Summary]) -> list[Hole]:
    code = [(each.address, each.address + len(each.data)) for each in program.sections if each.executable]
    extents = iter(sorted(extent for summary in summaries.values() for extent in summary.extents))
    found, extent = [], next(extents, None)
    for start, end in code:
        while extent and extent[0] < end:
            found += [(start, extent[0])] if extent[0] > start else []
            start, extent = max(start, extent[1]), next(extents, None)
        found += [(start, end)] if start < end else []
    return found


def gaps(lifter: Lifter, summaries: Mapping[int, Summary], unreached: list[Hole]) -> Iterator[Gap]:
    """For a scan of every function. A symbol table need not name all the code."""
    program, starts = lifter.program, sorted(lifter.program.functions)
    for start, end in unreached:
        if (program.has_symbols or end - start < LEAST_UNREACHED_BYTES) and not _branches(lifter, start, end):
            continue
        before = bisect.bisect_right(starts, start)
        owner = program.functions[starts[before - 1]] if before and program.has_symbols else None
        if owner is None or start >= owner.address + owner.size:
            yield Gap(
                "unreached-code", "", start, f"{end - start} executable bytes belong to no known function"
            )
        elif owner.address not in summaries or not summaries[owner.address].gaps:
            message = f"no path was found to {end - start} of its bytes"
            yield Gap("unreached-code", owner.name, start, message, (owner.name,))


def _branches(lifter: Lifter, at: int, end: int) -> bool:
    """Padding has no conditional branch, and every gadget has one."""
    while at < end:
        if data := lifter.object_at(at):
            at = data.address + data.size
        elif (instruction := lifter.instruction_at(at)) and instruction.flow == kinds.BRANCH:
            return True
        else:
            at += instruction.length if instruction else lifter.isa.lengths[0]
    return False
