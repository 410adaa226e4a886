"""What changed between an earlier build, or its baseline, and this one."""

from dataclasses import dataclass
from typing import NamedTuple

from slicecheck_scan.baseline import Counts, Record, fingerprint
from slicecheck_scan.findings import Finding, Gap


class RemovedMitigation(NamedTuple):
    function: str
    before: int
    now: int
    gating: bool
    """False where the program has as many as before, as when inlining moves one to another function."""


def _count(counts: Counts, key: tuple[str, str]) -> int:
    return counts.get(key[0], {}).get(key[1], 0)


@dataclass(frozen=True)
class Comparison:
    old: Record
    new: Record

    def counts(self, item: Finding | Gap) -> tuple[int, int]:
        """How many had this fingerprint, and how many have it now."""
        old, new = (each.gaps if isinstance(item, Gap) else each.findings for each in (self.old, self.new))
        return _count(old, fingerprint(item)), _count(new, fingerprint(item))

    def accepts(self, item: Finding | Gap) -> bool:
        """Where a fingerprint has become more common, nothing tells which is new, so none is accepted."""
        before, now = self.counts(item)
        return now <= before

    @property
    def findings_gone(self) -> int:
        return sum(
            max(0, count - _count(self.new.findings, (function, key)))
            for function, counts in self.old.findings.items()
            for key, count in counts.items()
        )

    @property
    def removed_mitigations(self) -> list[RemovedMitigation]:
        """Fences and masks count alike, since either may replace the other."""
        before, now = (
            {function: sum(kinds.values()) for function, kinds in each.mitigations.items()}
            for each in (self.old, self.new)
        )
        remaining = set(self.new.stub)
        before = {function: count for function, count in before.items() if function in remaining}
        fewer = sum(now.values()) < sum(before.values())
        return [
            RemovedMitigation(function, count, now.get(function, 0), fewer)
            for function, count in before.items()
            if now.get(function, 0) < count
        ]

    @property
    def joined_stub(self) -> list[str]:
        return sorted(set(self.new.stub) - set(self.old.stub))

    @property
    def left_stub(self) -> list[str]:
        return sorted(set(self.old.stub) - set(self.new.stub))
