"""A slice that attests again is not proved again. No false pass may ride on that, or on a policy index."""

from datetime import UTC, datetime, timedelta
from functools import cache

import cbor2
import pytest
from msgspec.structs import replace

from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.formats import cca, platform_cache
from slicecheck_verifier.formats import slice_token as st
from slicecheck_verifier.formats.platform_cache import PlatformCache
from slicecheck_verifier.keys import P384
from slicecheck_verifier.policy.model import ComponentPin, Digest, Region, Revoked
from slicecheck_verifier.rules import findings
from slicecheck_verifier.testing import NONCE, RealmAttester, Signer, SliceAttester

NOW = datetime(2027, 1, 1, tzinfo=UTC)
FRESH = b"another nonce".ljust(64, b"\0")


class Slice:
    """It has attested once, and its machine signs the platform part once for each boot."""

    def __init__(self):
        self.attester, self.cache = SliceAttester(), PlatformCache(4)
        self.attester.device.sign1 = cache(self.attester.device.sign1)
        self.policy, self.token = self.attester.policy(), self.attester.token()
        self.parts = dict(cbor2.loads(self.token).value)
        self.payload = cbor2.loads(self.parts[st.SLICE_PART]).value[2]
        assert self.judge(self.token).passed

    def judge(self, token, nonce=NONCE, now=NOW):
        appraisal = appraise(token, self.policy, nonce=nonce, now=now, cache=self.cache)
        assert appraisal == appraise(token, self.policy, nonce=nonce, now=now, cache=None)
        return appraisal

    def rules(self, token, nonce=NONCE, now=NOW):
        return {reason.rule for reason in self.judge(token, nonce, now).reasons}

    def changed(self, parts):
        return cbor2.dumps(cbor2.CBORTag(399, self.parts | parts))

    def signed(self, payload, signer=None):
        return self.changed({st.SLICE_PART: (signer or self.attester.attestation).sign1(payload)})


@pytest.fixture
def known():
    return Slice()


@pytest.fixture
def proofs(monkeypatch):
    made, check = [], findings.check_isolation
    monkeypatch.setattr(findings, "check_isolation", lambda *args: made.append(args) or check(*args))
    return made


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def test_a_new_challenge_needs_no_new_proof(known, proofs):
    known.attester.guest[st.CHALLENGE] = FRESH
    appraisal = appraise(known.attester.token(), known.policy, nonce=FRESH, cache=known.cache)
    assert (appraisal.passed, appraisal.claims.guest.challenge, proofs) == (True, FRESH, [])


def test_replay_of_either_token(known):
    renewed = known.signed(known.payload.replace(NONCE, FRESH))
    assert known.rules(renewed, FRESH) == set()
    assert known.rules(renewed, NONCE) == known.rules(known.token, FRESH) == {"nonce"}


def test_new_challenge_under_the_old_signature_or_another_key(known):
    assert known.rules(known.token.replace(NONCE, FRESH), FRESH) == {"signature"}
    assert known.rules(known.signed(known.payload, Signer())) == {"signature"}
    assert known.rules(known.signed(known.payload, Signer(P384))) == {"format"}


def test_signed_claims_that_differ_in_one_byte_or_in_length(known):
    known.cache = PlatformCache()
    known.judge(known.token)
    for at in range(len(known.payload)):
        known.judge(known.signed(flipped(known.payload, at)))
    for payload in (known.payload[:40], known.payload[:-1], known.payload + b"\0"):
        assert known.rules(known.signed(payload)) == {"format"}


def test_known_claims_beside_another_tree_or_platform_part(known):
    assert known.rules(known.changed({st.TREE_PART: flipped(known.parts[st.TREE_PART], 99)})) == {"binding"}
    known.attester.platform[st.SECURITY_VERSION] = 2
    other = cbor2.loads(known.attester.token()).value[st.PLATFORM_PART]
    assert known.rules(known.changed({st.PLATFORM_PART: other})) == {"binding"}
    del known.parts[st.TREE_PART]
    assert known.rules(known.changed({})) == {"format"}


def test_challenge_that_is_not_the_first_claim(known):
    claims = cbor2.loads(known.payload)
    for nonce in (NONCE, FRESH):
        del claims[st.CHALLENGE]
        claims[st.CHALLENGE] = nonce
        assert known.rules(known.signed(cbor2.dumps(claims))) == ({"nonce"} if nonce == FRESH else set())


def test_proof_carried_to_another_policy(known):
    lenient, platform = known.policy, replace(known.policy.platform, memory=(Region(0, 0x1000),))
    known.policy = replace(lenient, platform=platform)
    assert known.rules(known.token) == known.rules(known.token) == {"isolation.memory"}
    known.policy = replace(lenient, revoked=Revoked(keys=frozenset({known.attester.attestation.public})))
    assert known.rules(known.token) == known.rules(known.token) == {"revoked"}


def test_approvals_that_lapse_while_the_slice_is_known(known):
    (release,), (workload,), hour = known.policy.firmware, known.policy.workloads, timedelta(hours=1)
    workloads = replace(workload, not_after=NOW), replace(workload, name="renewed", not_after=NOW + hour)
    releases = (replace(release, not_after=NOW + hour),)
    known.policy = replace(known.policy, firmware=releases, workloads=workloads)
    assert [known.judge(known.token, now=now).workload for now in (NOW, NOW + hour)] == ["guest", "renewed"]
    assert known.rules(known.token, now=NOW + 2 * hour) == {"firmware", "workload"}


@pytest.mark.parametrize("authentic", [True, False])
def test_only_authentic_slices_push_a_known_one_out(known, proofs, authentic):
    for number in range(5):
        claims = cbor2.loads(known.payload) | {st.LIVE: [1, 2 + number]}
        known.judge(known.signed(cbor2.dumps(claims), None if authentic else Signer()))
    proofs.clear()
    assert appraise(known.token, known.policy, nonce=NONCE, cache=known.cache).passed
    assert len(proofs) == authentic


def test_huge_slice_is_not_kept(proofs):
    attester = SliceAttester(command_line="x" * platform_cache.MAX_PART_SIZE)
    token, policy = attester.token(), attester.policy()
    assert all(appraise(token, policy, nonce=NONCE).passed for _ in range(2))
    assert len(proofs) == 2


def test_a_large_policy_judges_only_the_entries_that_could_match(known, monkeypatch):
    (workload,), judged, check = known.policy.workloads, [], findings.check_workload
    pins = [replace(workload.images[0], digest=Digest(bytes([number]) * 32)) for number in range(50)]
    others = [replace(workload, name=pin.digest.hex(), images=(pin,)) for pin in pins]
    monkeypatch.setattr(findings, "check_workload", lambda one, on: judged.append(one) or check(one, on))
    assert appraise(known.token, replace(known.policy, workloads=(*others, workload)), nonce=NONCE).passed
    assert judged == [workload]


def test_the_first_release_wins_whether_pinned_by_digest_or_by_signer():
    attester = RealmAttester()
    attester.platform[cca.COMPONENTS][0][cca.COMPONENT_VERSION] = "2.0"
    policy = attester.policy()
    ((pin,),) = (release.components for release in policy.firmware)
    by_signer = ComponentPin(name=pin.name, signer=pin.signer, min_version="1.0")
    releases = policy.firmware[0], replace(policy.firmware[0], name="signed", components=(by_signer,))
    for order in (releases, releases[::-1]):
        assert (
            appraise(attester.token(), replace(policy, firmware=order), nonce=NONCE).firmware == order[0].name
        )
