"""The policy's rules. Each yields the reasons for which authentic claims fail it."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import TypeVar

from slicecheck_verifier.claims import Claims
from slicecheck_verifier.policy.model import Release, Workload
from slicecheck_verifier.reason import Reason
from slicecheck_verifier.rules.validity import check_period

Entry = TypeVar("Entry", Release, Workload)


def nearest(
    kind: str,
    entries: Sequence[Entry],
    check: Callable[[Entry, Claims], Iterable[Reason]],
    claims: Claims,
    now: datetime,
) -> tuple[str | None, list[Reason]]:
    """The name of the first entry that the claims match in full, or else how the nearest one differs."""
    for entry in entries:
        # One reason is enough to pass over an entry. The rest matter only if none matches.
        if next(iter(check(entry, claims)), None) is None and not check_period(kind, entry.name, entry, now):
            return entry.name, []
    misses = []
    for entry in entries:
        reasons, lapsed = list(check(entry, claims)), check_period(kind, entry.name, entry, now)
        misses.append(((len(reasons), len(lapsed)), entry.name, reasons + lapsed))
    if not misses:
        return None, [Reason(kind, f"the policy approves no {kind}")]
    _, name, reasons = min(misses, key=lambda miss: miss[0])
    note = f" (nearest {kind}: {name})" if len(entries) > 1 else ""
    return None, [Reason(reason.rule, reason.message + note) for reason in reasons]
