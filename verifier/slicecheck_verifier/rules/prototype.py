"""What a policy may ask of the Core Slicing prototype's report, which says almost nothing of the machine."""

from collections.abc import Iterator

from slicecheck_verifier.policy.model import Policy
from slicecheck_verifier.reason import Reason, mismatch


def check_unattested(policy: Policy) -> Iterator[Reason]:
    """Stands in for the firmware rule: whatever the policy asks about the machine cannot be shown."""
    for rule, asked, expected in (
        ("firmware", policy.firmware, "an approved release"),
        ("revoked", policy.revoked.instance_ids, "an instance id that is not revoked"),
        ("isolation.memory", policy.platform.memory, "memory in the policy's platform.memory"),
        ("isolation.device", policy.platform.devices, "only devices in the policy's platform.devices"),
    ):
        if asked:
            yield mismatch(rule, expected, None)
