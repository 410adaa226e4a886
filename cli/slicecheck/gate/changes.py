"""What differs from an earlier report. It informs, and never alters the verdict."""

from collections import Counter
from itertools import zip_longest

from msgspec import structs

from slicecheck.report.fingerprint import fingerprint
from slicecheck.report.model import Report, Result, Status


def _statuses(report: Report, examples: dict[str, Result]) -> dict[str, Counter[Status]]:
    """Counted, since like findings in one function share a fingerprint."""
    statuses: dict[str, Counter[Status]] = {}
    for result in report.results:
        examples.setdefault(key := fingerprint(result), result)
        statuses.setdefault(key, Counter())[result.status] += 1
    return statuses


def compared(now: Report, earlier: Report) -> Report:
    examples: dict[str, Result] = {}
    after, before = _statuses(now, examples), _statuses(earlier, examples)
    changes = []
    for key, result in examples.items():
        old, new = before.get(key, Counter()), after.get(key, Counter())
        name = {"check": result.check, "subject": result.subject, "id": result.id}
        pairs = zip_longest((old - new).elements(), (new - old).elements())
        changes += [{**name, "before": was, "after": became} for was, became in pairs]
    return structs.replace(now, details=now.details | {"changes": changes})
