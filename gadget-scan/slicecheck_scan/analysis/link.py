"""Joins the summaries: who reaches what with which arguments, and checks whose access is in a callee."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping

from slicecheck_scan.analysis.summary import Bypass, Check, Handover, Sink, Site, Summary, Table
from slicecheck_scan.findings import Entry
from slicecheck_scan.flow import values as v
from slicecheck_scan.program import Stub

SOURCE_BITS = v.CONTROLLED.bit_length()
# Imports that are known to go through their first two arguments.
MEMORY_FUNCTIONS = re.compile(
    r"_*(mem(cpy|move|cmp|set|chr)|bcmp|strn?(cpy|cmp|len|cat|chr)|copy_(to|from)_user)(_chk)?"
)
WRITES_FIRST_ARGUMENT = re.compile(r"cpy|move|set|cat|copy")


class Influence:
    """For each function, the entries that reach it and those that control each of its sources."""

    def __init__(self, entries: tuple[Entry, ...], summaries: Mapping[int, Summary]) -> None:
        self.callers: dict[int, int | None] = {}
        self._by_source: defaultdict[int, list[int]] = defaultdict(lambda: [0] * SOURCE_BITS)
        for number, (address, arguments) in enumerate(entries):
            self.callers[address] = None
            chosen = range(9) if arguments is None else (min(argument, 8) for argument in arguments)
            for bit in (*chosen, *range(9, SOURCE_BITS)):
                self._by_source[address][bit] |= 1 << number
        pending = deque(self.callers)
        while pending:
            caller = pending.popleft()
            for call in summaries[caller].calls if caller in summaries else ():
                known, reaching = self._by_source[call.callee], self.reaching(caller)
                # What is known of arguments on the stack is only that any of those in registers may be there.
                passed = [*(self.controlling(caller, origins) for origins in call.arguments), *[0] * 8][:8]
                passed += [self.controlling(caller, v.CONTROLLED >> 2), reaching, reaching]
                merged = [old | new for old, new in zip(known, passed, strict=True)]
                if merged != known:
                    self._by_source[call.callee] = merged
                    self.callers.setdefault(call.callee, caller)
                    pending.append(call.callee)

    def reaching(self, function: int) -> int:
        return self._by_source[function][-1]

    def controlling(self, function: int, origins: int) -> int:
        found = 0
        for bit, entries in enumerate(self._by_source[function]):
            found |= entries if origins >> bit & 1 else 0
        return found


def bypasses_of(
    summary: Summary, summaries: Mapping[int, Summary], stubs: Mapping[int, Stub], window: int
) -> Iterator[Bypass]:
    soonest: dict[object, int] = {}

    def follow(
        check: Check, caller: int, handover: Handover, table: Table | None, used: int, calls: tuple[int, ...]
    ) -> Iterator[Bypass]:
        table, used, calls = table or handover.table, used + handover.distance, (*calls, handover.address)
        state = check, handover.address, handover.argument, handover.field, table
        if used >= soonest.get(state, window) or (table and table.stays_within(check.limit)):
            return
        soonest[state] = used
        if (
            (stub := stubs.get(handover.callee))
            and table
            and handover.argument < 2
            and MEMORY_FUNCTIONS.fullmatch(stub.name)
        ):
            stores = handover.argument == 0 and WRITES_FIRST_ARGUMENT.search(stub.name)
            yield Bypass(
                check,
                Sink(Site(caller, handover.address), "store" if stores else "load", None, used, table),
                calls[:-1],
            )
        if (callee := summaries.get(handover.callee)) is None:
            return
        in_fields = (
            (number, sink) for number, offset, sink in callee.field_sinks if offset == handover.field
        )
        for number, sink in callee.sinks if handover.field is None else in_fields:
            # An index needs a table in the callee, and a pointer into a table needs only to be used.
            whole = sink._replace(table=sink.table or table, distance=used + sink.distance)
            if (
                number == handover.argument
                and (sink.table is None) != (table is None)
                and whole.distance < window
                and whole.table
                and not whole.table.stays_within(check.limit)
            ):
                yield Bypass(check, whole, calls)
        for number, onward in dict.fromkeys(callee.handovers) if handover.field is None else ():
            if number == handover.argument:
                yield from follow(check, callee.address, onward, table, used, calls)

    yield from summary.bypasses
    yield from _vetted_by_callees(summary, summaries, window)
    for check, handover in dict.fromkeys(summary.checked_handovers):
        yield from follow(check, summary.address, handover, None, 0, ())


def _vetted_by_callees(summary: Summary, summaries: Mapping[int, Summary], window: int) -> Iterator[Bypass]:
    for callee, argument, largest, answer, (check, sink, _) in summary.reliances:
        for vetting in summaries[callee].vettings if callee in summaries else ():
            table, distance = vetting.table or sink.table, vetting.distance + sink.distance
            if (
                (vetting.argument, vetting.answer) == (argument, answer)
                and distance < window
                and largest > (vetting.limit or 0)
                and table
                and not table.stays_within(vetting.limit)
            ):
                yield Bypass(check, sink._replace(table=table, distance=distance))
