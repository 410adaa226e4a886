"""Many tokens at once: each by itself, and then all against each other. No I/O."""

from collections.abc import Iterable

from msgspec import Struct, structs

from slicecheck_verifier.appraise import Appraisal
from slicecheck_verifier.claims import SOFTWARE_ATTESTER, Lifecycle
from slicecheck_verifier.isolation.overlap import Tenancy, find_overlaps, tenancy_of
from slicecheck_verifier.policy.model import Policy
from slicecheck_verifier.reason import Reason


class Verdict(Struct, frozen=True, gc=False):
    """An appraisal without its claims, which are too large to keep for a whole batch."""

    reasons: tuple[Reason, ...]
    format: str | None = None
    """This and all that follows are set only when the signature chain holds."""
    trust_anchor: str | None = None
    firmware: str | None = None
    workload: str | None = None
    lifecycle: Lifecycle | None = None
    is_slice: bool = False
    is_realm: bool = False
    software_attester: bool = False

    @property
    def passed(self) -> bool:
        return self.format is not None and not self.reasons


Judged = tuple[Verdict, Tenancy | None]


def verdict_of(appraisal: Appraisal) -> Verdict:
    if (claims := appraisal.claims) is None:
        return Verdict(appraisal.reasons)
    return Verdict(
        appraisal.reasons,
        claims.format,
        appraisal.trust_anchor,
        appraisal.firmware,
        appraisal.workload,
        claims.platform.lifecycle,
        is_slice=claims.guest.slice is not None,
        is_realm=claims.guest.rim is not None,
        software_attester=any(part.name == SOFTWARE_ATTESTER for part in claims.platform.firmware),
    )


def condense(appraisal: Appraisal, policy: Policy) -> Judged:
    return verdict_of(appraisal), tenancy_of(policy.platform, appraisal.claims)


def cross_check(judged: Iterable[Judged]) -> list[Verdict]:
    """The verdicts in the same order, with the rule `overlap` applied."""
    verdicts, tenancies = [], []
    distinct: dict[Verdict, Verdict] = {}
    for verdict, tenancy in judged:
        verdicts.append(distinct.setdefault(verdict, verdict))
        tenancies.append(tenancy)
    for position, reason in find_overlaps(tenancies).items():
        verdicts[position] = structs.replace(
            verdicts[position], reasons=(*verdicts[position].reasons, reason)
        )
    return verdicts
