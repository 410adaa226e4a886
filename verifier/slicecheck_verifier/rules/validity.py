"""Approvals that hold for a period. They are judged at each appraisal, since a service keeps its policy."""

from datetime import datetime

from slicecheck_verifier.claims import Platform
from slicecheck_verifier.policy.model import Dated, Policy, TrustAnchor
from slicecheck_verifier.reason import Reason, mismatch


def check_period(rule: str, name: str, entry: Dated, now: datetime) -> list[Reason]:
    if entry.not_after is not None and now > entry.not_after:
        found = f"one that expired at {entry.not_after.isoformat()}"
    elif entry.not_before is not None and now < entry.not_before:
        found = f"one that starts at {entry.not_before.isoformat()}"
    else:
        return []
    return [mismatch(rule, f"an approval valid at {now.isoformat(timespec='seconds')}", found, name)]


def anchor_in_force(
    policy: Policy, signer: TrustAnchor, platform: Platform, now: datetime
) -> TrustAnchor | list[Reason]:
    """The anchor whose key signed, or a renewal of it, or why the key is not trusted now."""
    if not (reasons := _check_anchor(signer, platform, now)):
        return signer
    for anchor in policy.index.anchors(platform.instance_id):
        same = anchor.key == signer.key and anchor.instance_id in (None, platform.instance_id)
        if same and not _check_anchor(anchor, platform, now):
            return anchor
    return reasons


def _check_anchor(anchor: TrustAnchor, platform: Platform, now: datetime) -> list[Reason]:
    reasons = check_period("trust-anchor", anchor.name, anchor, now)
    if anchor.implementation_id not in (None, platform.implementation_id):
        expected, actual = anchor.implementation_id, platform.implementation_id
        reasons.append(mismatch("trust-anchor", expected, actual, "implementation id"))
    return reasons
