"""What a policy makes of a token's claims, whatever the challenge and the time."""

from msgspec import Struct

from slicecheck_verifier.claims import Claims
from slicecheck_verifier.isolation.confinement import check_isolation
from slicecheck_verifier.policy.model import Policy, Release, Workload
from slicecheck_verifier.reason import Reason
from slicecheck_verifier.rules import matching
from slicecheck_verifier.rules.platform import check_platform, check_release
from slicecheck_verifier.rules.workload import check_workload


class Findings(Struct, frozen=True):
    platform: tuple[Reason, ...]
    isolation: tuple[Reason, ...]
    releases: tuple[Release, ...]
    workloads: tuple[Workload, ...]
    """These two hold the entries that match in all but their period, in the policy's order."""
    alike: list[Workload]
    """The workloads with the guest's measurements, which are nearer to it than any other."""


def findings_of(policy: Policy, claims: Claims) -> Findings:
    guest = claims.guest
    if guest.slice:
        measured = frozenset([image.digest for image in guest.slice.images])
    else:
        measured = frozenset([guest.prototype.kernel if guest.prototype else guest.rim or b""])
    firmware = frozenset([component.digest for component in claims.platform.firmware])
    alike = policy.index.workloads(measured)
    return Findings(
        tuple(check_platform(policy.platform, claims.platform)),
        tuple(check_isolation(policy.platform, claims)),
        matching(policy.index.releases(firmware), check_release, claims),
        matching(alike, check_workload, claims),
        alike,
    )
