"""Waivers. Each accepts the failures that it quotes and no others, so a new breach stays red."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date

from msgspec import structs

from slicecheck.gate.file import Waiver
from slicecheck.report.model import Result, Status

WAIVABLE = ("attack", "mutant", "scan")


def failures_of(result: Result) -> Counter[str]:
    """An attack's reasons are further breaches. A finding's are only its witness."""
    more = result.details.get("reasons") if result.check == "attack" else None
    return Counter([result.message, *(more if isinstance(more, list) else ())])


class Waivers:
    """Apply it to every result, then ask for its faults."""

    def __init__(self, waivers: Sequence[Waiver], today: date) -> None:
        self._today = today
        self._by_name = {(waiver.subject, waiver.id): waiver for waiver in waivers}
        self._unused = {waiver: Counter(waiver.failures) for waiver in waivers}
        self._left: dict[Waiver, Counter[str]] = {}
        self._statuses: dict[Waiver, set[Status]] = {waiver: set() for waiver in waivers}

    def begin_job(self) -> None:
        """A quoted line covers one failure in each job, since two tables may meet the same one."""
        self._left.clear()

    def apply(self, result: Result) -> Result:
        waiver = self._by_name.get((result.subject, result.id))
        if waiver is None or result.check not in WAIVABLE:
            return result
        self._statuses[waiver].add(result.status)
        if result.status != "fail" or waiver.expires < self._today:
            return result
        failures = failures_of(result)
        if waiver not in self._left:
            self._left[waiver] = Counter(waiver.failures)
        new = failures - self._left[waiver]
        self._left[waiver] -= failures
        self._unused[waiver] -= failures
        if new:
            notes = result.details.get("notes")
            notes = [*(notes if isinstance(notes, list) else ()), *(f"not in its waiver: {n}" for n in new)]
            return structs.replace(result, details=result.details | {"notes": notes})
        terms = {"reason": waiver.reason, "expires": waiver.expires.isoformat()}
        return structs.replace(result, status="waived", details=result.details | {"waiver": terms})

    def faults(self, every_job_ended: bool) -> Iterator[Result]:
        for waiver, unused in self._unused.items():
            if waiver.expires < self._today:
                message = f"the waiver of {waiver.id} expired on {waiver.expires} ({waiver.reason})"
                details: dict[str, object] = {"advice": "fix the failure, or review the waiver and renew it"}
                yield Result(f"waiver-expired.{waiver.id}", waiver.subject, "fail", message, details, "gate")
            elif unused and (every_job_ended or self._statuses[waiver]):
                yield self._unmatched(waiver, list(unused))

    def _unmatched(self, waiver: Waiver, lines: list[str]) -> Result:
        statuses = self._statuses[waiver]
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
