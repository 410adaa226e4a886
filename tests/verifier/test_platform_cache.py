"""Attacks on the cache of verified platform parts. Each runs against a cache that knows the machine."""

from datetime import UTC, datetime

import cbor2
import pytest
from msgspec.structs import replace

from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.formats import cca, platform_cache
from slicecheck_verifier.formats import slice_token as st
from slicecheck_verifier.formats.platform_cache import PlatformCache
from slicecheck_verifier.keys import PublicKey
from slicecheck_verifier.policy.model import Digest, InstanceId, Revoked
from slicecheck_verifier.testing import NONCE, RealmAttester, Signer, SliceAttester

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def parts_of(token):
    return dict(cbor2.loads(token).value)


def joined(parts):
    return cbor2.dumps(cbor2.CBORTag(399, parts))


def flipped(data, at=-1):
    changed = bytearray(data)
    changed[at] ^= 1
    return bytes(changed)


class Known:
    """A machine whose platform part is in the cache."""

    def __init__(self, kind):
        self.attester = SliceAttester() if kind == "slice" else RealmAttester(tag=399)
        self.root = st.PLATFORM_PART if kind == "slice" else cca.PLATFORM_PART
        self.leaf = st.SLICE_PART if kind == "slice" else cca.REALM_PART
        self.token, self.policy, self.cache = self.attester.token(), self.attester.policy(), PlatformCache()
        self.parts = parts_of(self.token)
        assert self.rules() == set()
        assert len(self.cache) == 1

    def rules(self, token=None, nonce=NONCE, **changes):
        token, policy = token or self.token, replace(self.policy, **changes)
        appraisal = appraise(token, policy, nonce=nonce, now=NOW, cache=self.cache)
        assert appraisal == appraise(token, policy, nonce=nonce, now=NOW, cache=None)
        return {reason.rule for reason in appraisal.reasons}

    def anchors(self, **changes):
        return (replace(self.policy.trust_anchors[0], **changes),)

    def with_guest(self, changes, signer=None):
        """The cached platform part, beside a newly signed guest part."""
        guest = cbor2.loads(cbor2.loads(self.parts[self.leaf]).value[2]) | changes
        return joined(
            self.parts | {self.leaf: (signer or self.attester.attestation).sign1(cbor2.dumps(guest))}
        )


@pytest.fixture(params=["slice", "cca"])
def known(request):
    return Known(request.param)


def test_by_default_a_known_platform_costs_the_second_signature_only(known, monkeypatch):
    checked, verifies = [], PublicKey.verifies
    monkeypatch.setattr(PublicKey, "verifies", lambda key, *args: checked.append(key) or verifies(key, *args))
    nonce = b"another nonce".ljust(64, b"\0")
    assert appraise(known.token, known.policy, nonce=NONCE).passed
    assert appraise(known.with_guest({cca.CHALLENGE: nonce}), known.policy, nonce=nonce).passed
    device, attestation = known.attester.device.public, known.attester.attestation.public
    assert checked == [device, attestation, attestation]


def test_forged_second_signature(known):
    assert known.rules(joined(known.parts | {known.leaf: flipped(known.parts[known.leaf])})) == {"signature"}
    assert known.rules(known.with_guest({}, Signer(known.attester.attestation.public.curve))) == {"signature"}


def test_realm_part_with_another_key_spliced_onto_a_cached_platform():
    known, other = Known("cca"), parts_of(RealmAttester(tag=399).token())
    assert known.rules(joined(known.parts | {known.leaf: other[known.leaf]})) == {"binding"}


def test_slice_part_bound_to_another_platform_part_or_tree():
    known = Known("slice")
    assert known.rules(known.with_guest({st.PLATFORM_DIGEST: bytes(32)})) == {"binding"}
    assert known.rules(joined(known.parts | {st.TREE_PART: flipped(known.parts[st.TREE_PART])})) == {
        "binding"
    }


def test_replay(known):
    assert known.rules(nonce=b"a fresh nonce") == {"nonce"}


def test_revocation_after_caching(known):
    platform = appraise(known.token, known.policy, nonce=NONCE).claims.platform
    for revoked in (
        Revoked(keys=frozenset({known.attester.device.public})),
        Revoked(keys=frozenset({known.attester.attestation.public})),
        Revoked(instance_ids=frozenset({InstanceId(platform.instance_id)})),
        Revoked(measurements=frozenset({Digest(platform.firmware[0].digest)})),
    ):
        assert known.rules(revoked=revoked) == {"revoked"}


def test_verdict_carried_to_a_stricter_policy(known):
    assert known.rules(platform=replace(known.policy.platform, lifecycles=("debug",))) == {"lifecycle"}
    assert known.rules(firmware=(replace(known.policy.firmware[0], configuration=b"other"),)) == {"firmware"}


def test_trust_carried_to_another_key_under_the_same_name(known):
    stranger = Signer(known.attester.device.public.curve).public
    assert known.rules(trust_anchors=known.anchors(key=stranger)) in ({"signature"}, {"trust-anchor"})


def test_trust_carried_to_the_same_key_limited_to_another_machine(known):
    assert known.rules(trust_anchors=known.anchors(instance_id=InstanceId(bytes(33)))) == {"trust-anchor"}


def test_trust_that_outlives_the_anchor(known):
    expired = known.anchors(not_after=datetime(2020, 1, 1, tzinfo=UTC))
    assert known.rules(trust_anchors=expired) == {"trust-anchor"}


def test_anchor_name_carried_from_another_policy(known):
    policy = replace(known.policy, trust_anchors=known.anchors(name="renamed"))
    assert appraise(known.token, policy, nonce=NONCE, cache=known.cache).trust_anchor == "renamed"


def test_cache_poisoned_by_a_tenant_who_trusts_a_forger():
    known = Known("cca")
    known.attester.device = Signer(known.attester.device.public.curve)
    forged = known.attester.token()
    assert known.rules(forged, trust_anchors=known.anchors(key=known.attester.device.public)) == set()
    assert known.rules(forged) == {"signature"}


def test_platform_part_that_differs_from_the_cached_one_in_one_byte(known):
    part = known.parts[known.root]
    for at in range(0, len(part), 7):
        assert known.rules(joined(known.parts | {known.root: flipped(part, at)}))
    assert len(known.cache) == 1


def test_cached_part_offered_as_the_other_format():
    known, realm = Known("slice"), parts_of(RealmAttester(tag=399).token())
    assert known.rules(joined(realm | {cca.PLATFORM_PART: known.parts[known.root]})) == {"format"}


def test_failure_remembered_as_a_success(known):
    known.cache = PlatformCache()
    for key in (known.root, known.leaf) * 2:
        assert "signature" in known.rules(joined(known.parts | {key: flipped(known.parts[key])}))
    assert len(known.cache) == 0


def test_flood_of_platform_parts(known):
    known.cache = PlatformCache(3)
    for _ in range(8):
        assert known.rules(known.attester.token()) == set()
    assert len(known.cache) == 3


def test_huge_platform_part():
    known = Known("cca")
    known.attester.platform[9999] = bytes(platform_cache.MAX_PART_SIZE)
    assert known.rules(known.attester.token()) == set()
    assert len(known.cache) == 1
