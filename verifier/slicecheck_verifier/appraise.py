"""bytes -> format reader -> signature chain -> Claims -> policy rules -> Appraisal. No I/O."""

from datetime import UTC, datetime

from msgspec import Struct

from slicecheck_verifier.chain import authenticate
from slicecheck_verifier.claims import CHALLENGE_SIZE, Claims
from slicecheck_verifier.errors import MalformedError, VerifierError
from slicecheck_verifier.formats import read_evidence
from slicecheck_verifier.formats.evidence import Evidence
from slicecheck_verifier.formats.platform_cache import PlatformCache
from slicecheck_verifier.policy.model import Policy
from slicecheck_verifier.reason import Reason, mismatch
from slicecheck_verifier.rules import approval
from slicecheck_verifier.rules.findings import Findings, findings_of
from slicecheck_verifier.rules.platform import check_release, check_revocations
from slicecheck_verifier.rules.prototype import check_unattested
from slicecheck_verifier.rules.validity import anchor_in_force
from slicecheck_verifier.rules.workload import check_workload

MIN_NONCE_SIZE = 8
_SHARED_CACHE = PlatformCache()


class Appraisal(Struct, frozen=True):
    reasons: tuple[Reason, ...]
    """Every rule that failed; `str(reason)` starts with the rule's name."""
    claims: Claims | None = None
    """Set only when the signature chain holds."""
    trust_anchor: str | None = None
    firmware: str | None = None
    workload: str | None = None
    """These three name the entries of the policy that matched."""

    @property
    def passed(self) -> bool:
        return self.claims is not None and not self.reasons


def challenge_for(nonce: bytes) -> bytes:
    """A nonce as a token carries it: padded with zeros."""
    if not MIN_NONCE_SIZE <= len(nonce) <= CHALLENGE_SIZE:
        raise VerifierError(f"a nonce has {MIN_NONCE_SIZE} to {CHALLENGE_SIZE} bytes, not {len(nonce)}")
    return nonce.ljust(CHALLENGE_SIZE, b"\0")


def appraise(
    token: bytes,
    policy: Policy,
    *,
    nonce: bytes | None,
    now: datetime | None = None,
    cache: PlatformCache | None = _SHARED_CACHE,
) -> Appraisal:
    """Judge one token. Bad evidence of any kind is a result with reasons, never an exception.

    `nonce` is the 8 to 64 bytes that the guest was asked to attest to. None skips that check, and so
    accepts a replay. `cache` changes the time taken and never the result; None does without one.
    `now`, with a time zone, is when approvals must be valid; by default, the present.
    """
    challenge = None if nonce is None else challenge_for(nonce)
    try:
        evidence = read_evidence(token, cache)
    except MalformedError as error:
        return Appraisal((Reason("format", str(error)),))

    claims = evidence.claims
    anchors = policy.index.anchors(claims.platform.instance_id, names_its_key=evidence.names_its_key)
    anchor = authenticate(evidence, anchors, cache)
    now = now or datetime.now(UTC)
    if not isinstance(anchor, list):
        anchor = anchor_in_force(policy, anchor, claims.platform, now)
    if isinstance(anchor, list):
        return Appraisal(tuple(anchor))

    reasons = []
    if challenge is not None and challenge != claims.guest.challenge:
        reasons.append(mismatch("nonce", challenge, claims.guest.challenge))
    reasons += check_revocations(policy.revoked, claims, anchor.key)
    found = _findings(evidence, policy, cache)
    reasons += found.platform
    if claims.guest.prototype:
        firmware, wrong_firmware = None, list(check_unattested(policy))
    else:
        firmware, wrong_firmware = approval(
            "firmware", found.releases, policy.firmware, check_release, claims, now
        )
    workload, wrong_workload = approval(
        "workload", found.workloads, policy.workloads, check_workload, claims, now, found.alike
    )
    reasons += *wrong_firmware, *wrong_workload, *found.isolation
    return Appraisal(tuple(reasons), claims, anchor.name, firmware, workload)


def _findings(authentic: Evidence, policy: Policy, cache: PlatformCache | None) -> Findings:
    if cache is None or authentic.lasting is None:
        return findings_of(policy, authentic.claims)
    if (found := cache.findings(authentic.lasting, policy.identity)) is None:
        found = findings_of(policy, authentic.claims)
        cache.add_slice(authentic, policy.identity, found)
    return found
