"""The policy's rules. Each yields the reasons for which authentic claims fail it."""

import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import islice
from typing import TypeVar

from slicecheck_verifier.claims import Claims
from slicecheck_verifier.policy.model import Release, Workload
from slicecheck_verifier.reason import Reason
from slicecheck_verifier.rules.validity import check_period

Entry = TypeVar("Entry", Release, Workload)
Check = Callable[[Entry, Claims], Iterable[Reason]]


def matching(entries: Iterable[Entry], check: Check[Entry], claims: Claims) -> tuple[Entry, ...]:
    """Those that the claims match in full, whatever their period. One reason is enough to pass over one."""
    return tuple([entry for entry in entries if next(iter(check(entry, claims)), None) is None])


def nearest(
    kind: str, entries: Iterable[Entry], check: Check[Entry], claims: Claims, now: datetime
) -> tuple[Entry | None, list[Reason]]:
    """The first entry that differs least from the claims, and how. Give matches or misses, never a mix."""
    best, why = None, [Reason(kind, f"the policy approves no {kind}")]
    least = sys.maxsize - 1, 0
    for entry in entries:
        reasons = list(islice(check(entry, claims), least[0] + 1))
        lapsed = check_period(kind, entry.name, entry, now)
        if (distance := (len(reasons), len(lapsed))) < least:
            best, why, least = entry, reasons + lapsed, distance
        if least <= (1, 0):  # No miss can be nearer.
            break
    return best, why


def approval(
    kind: str,
    matches: Sequence[Entry],
    entries: Sequence[Entry],
    check: Check[Entry],
    claims: Claims,
    now: datetime,
    alike: Sequence[Entry] = (),
) -> tuple[str | None, list[Reason]]:
    """The name of the first of `matches` that is in force, or else how the nearest entry differs."""
    for entry in matches:
        if not check_period(kind, entry.name, entry, now):
            return entry.name, []
    miss, reasons = nearest(kind, matches or alike or entries, check, claims, now)
    if miss and not reasons:
        return miss.name, []
    note = f" (nearest {kind}: {miss.name})" if miss and len(entries) > 1 else ""
    return None, [Reason(reason.rule, reason.message + note) for reason in reasons]
