"""Waivers. Each accepts the failures that it quotes and no others, so a new breach stays red."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date

from msgspec import structs

from slicecheck.gate.file import Waiver
from slicecheck.report.model import Result, Status

WAIVABLE = ("attack", "mutant", "scan")


def failures_of(result: Result) -> Counter[str]:
    """An attack's reasons are further breaches. A finding's are only its witness."""
    more = result.details.get("reasons") if result.check == "attack" else None
    return Counter([result.message, *(more if isinstance(more, list) else ())])


@dataclass
class _Use:
    waiver: Waiver
    quoted: Counter[str]
    taken: Counter[str] = field(default_factory=Counter)
    """The failures of this job."""
    met: Counter[str] = field(default_factory=Counter)
    """Those of every job."""
    statuses: set[Status] = field(default_factory=set)


class Waivers:
    """Apply it to every result, then ask for its faults."""

    def __init__(self, waivers: Sequence[Waiver], today: date) -> None:
        self._today = today
        self._uses = {(each.subject, each.id): _Use(each, Counter(each.failures)) for each in waivers}

    def begin_job(self) -> None:
        """A quoted line covers one failure in each job, since two tables may meet the same one."""
        for use in self._uses.values():
            use.taken.clear()

    def apply(self, result: Result) -> Result:
        use = self._uses.get((result.subject, result.id))
        if use is None or result.check not in WAIVABLE:
            return result
        waiver = use.waiver
        use.statuses.add(result.status)
        if result.status != "fail" or waiver.expires < self._today:
            return result
        failures = failures_of(result)
        use.taken.update(failures)
        use.met.update(failures)
        new = [line for line in failures if use.taken[line] > use.quoted[line]]
        if new:
            notes = result.details.get("notes")
            notes = [*(notes if isinstance(notes, list) else ()), *(f"not in its waiver: {n}" for n in new)]
            return structs.replace(result, details=result.details | {"notes": notes})
        terms = {"reason": waiver.reason, "expires": waiver.expires.isoformat()}
        return structs.replace(result, status="waived", details=result.details | {"waiver": terms})

    def faults(self, every_job_ended: bool) -> Iterator[Result]:
        for use in self._uses.values():
            waiver, unused = use.waiver, use.quoted - use.met
            if waiver.expires < self._today:
                message = f"the waiver of {waiver.id} expired on {waiver.expires} ({waiver.reason})"
                details: dict[str, object] = {"advice": "fix the failure, or review the waiver and renew it"}
                yield Result(f"waiver-expired.{waiver.id}", waiver.subject, "fail", message, details, "gate")
            elif unused and (every_job_ended or use.statuses):
                yield self._unmatched(waiver, use.statuses, list(unused))

    def _unmatched(self, waiver: Waiver, statuses: set[Status], lines: list[str]) -> Result:
        advice = "remove from the waiver what no longer fails"
        if not statuses:
            why = f"no result has that id and the subject {waiver.subject}"
            advice = "remove the waiver, or spell both as the report does; patterns are not allowed"
        elif "inconclusive" in statuses:
            why, advice = "the result is inconclusive, which cannot be waived", "make it decide"
        elif "fail" in statuses:
            why = "these failures did not happen"
        else:
            why = "nothing failed"
        message = f"the waiver of {waiver.id} no longer matches: {why}"
        details: dict[str, object] = {"reasons": lines, "advice": advice}
        return Result(f"waiver-unmatched.{waiver.id}", waiver.subject, "fail", message, details, "gate")
