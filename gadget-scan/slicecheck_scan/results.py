"""Puts the functions' summaries together into one result."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from slicecheck_scan.analysis import coverage, link
from slicecheck_scan.analysis.summary import Bypass, Summary
from slicecheck_scan.findings import Finding, Gap, Member, Mitigation, Scan, Scope
from slicecheck_scan.flow.routines import Decoder
from slicecheck_scan.rules import bypass, hardening


class Results:
    def __init__(self, decoder: Decoder, scope: Scope, summaries: Mapping[int, Summary]) -> None:
        self._decoder, self._program, self._scope = decoder, decoder.program, scope
        self._summaries = dict(sorted(summaries.items()))
        self._influence = None if scope.entries is None else link.Influence(scope.entries, summaries)

    def _name(self, address: int) -> str:
        named = self._program.functions.get(address) or self._program.stubs.get(address)
        return named.name if named else f"sub_{address:x}"

    def _entries(self, function: int, origins: int | None = None) -> tuple[str, ...]:
        """Those that reach the function and, given some of its sources, control one of them."""
        if self._influence is None or self._scope.entries is None:
            return (self._name(function),)
        chosen = (
            self._influence.reaching(function)
            if origins is None
            else self._influence.controlling(function, origins)
        )
        return tuple(
            self._name(entry.address)
            for number, entry in enumerate(self._scope.entries)
            if chosen >> number & 1
        )

    def _findings(self) -> Iterator[Finding]:
        # The nearest check of each access, and then the accesses that share a check.
        nearest: dict[tuple[int, int], Bypass] = {}
        reaching: defaultdict[tuple[int, int], set[str]] = defaultdict(set)
        for address, summary in self._summaries.items():
            for found in link.bypasses_of(summary, self._summaries, self._program.stubs, self._scope.window):
                if entries := self._entries(address, found.check.sources):
                    access = _access_of(found)
                    reaching[access].update(entries)
                    nearest[access] = min(nearest.get(access, found), found, key=_rank)
            for rule, at in summary.weak_spots:
                yield hardening.finding(rule, self._name(address), at, self._entries(address))
        groups: defaultdict[object, list[Bypass]] = defaultdict(list)
        for found in nearest.values():
            groups[found.check.site, found.sink.channel == "jump-table"].append(found)
        for group in groups.values():
            entries = tuple(sorted({entry for found in group for entry in reaching[_access_of(found)]}))
            at_boot = any(group[0].check.site.address in code for code in self._program.boot_only)
            yield bypass.finding(
                group, self._decoder.lifter.isa, self._name, entries, at_boot and not self._influence
            )

    def _gaps(self, uncovered: list[coverage.Hole]) -> Iterator[Gap]:
        for address, summary in self._summaries.items():
            name, entries = (
                self._name(address),
                self._entries(address) if summary.gaps or summary.indirect_calls else (),
            )
            yield from (Gap(kind, name, at, message, entries) for kind, at, message in summary.gaps)
            # With every function an entry, whatever is called has been scanned.
            for at in summary.indirect_calls if self._influence else ():
                yield Gap(
                    "indirect-call", name, at, "the targets of this indirect call are not known", entries
                )
        if not self._influence:
            yield from coverage.gaps(self._decoder.lifter, self._summaries, uncovered)

    def build(self) -> Scan:
        summaries, name = self._summaries, self._name
        uncovered = coverage.holes(self._program, summaries)
        callers = self._influence.callers if self._influence else {}
        code_bytes = sum(len(section.data) for section in self._program.sections if section.executable)
        return Scan(
            findings=sorted(self._findings(), key=lambda finding: (finding.address, finding.rule)),
            gaps=list(self._gaps(uncovered)),
            mitigations=[
                Mitigation(kind, name(address), at)
                for address, each in summaries.items()
                for kind, at in each.mitigations
            ],
            stub=[
                Member(
                    name(address),
                    address,
                    each.instructions,
                    name(caller) if (caller := callers.get(address)) else None,
                )
                for address, each in summaries.items()
            ],
            functions=len((self._decoder.starts | summaries.keys()) - self._program.stubs.keys()),
            boundaries=sorted(
                {
                    name(call.callee)
                    for each in summaries.values()
                    for call in each.calls
                    if call.callee not in summaries
                }
            ),
            decoded_bytes=code_bytes - sum(end - start for start, end in uncovered),
            code_bytes=code_bytes,
        )


def _access_of(found: Bypass) -> tuple[int, int]:
    """A helper's access counts once for each function whose check it relies on."""
    return found.check.site.function, found.sink.site.address


def _rank(found: Bypass) -> tuple[int, int, int]:
    return list(bypass.CHECKS).index(found.check.kind), len(found.calls), found.sink.distance
