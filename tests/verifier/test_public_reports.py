"""Faults that users reported in other verifiers. Each test names its report, under github.com."""

import base64

import cbor2
import pytest
from msgspec.structs import replace

from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.formats import cca
from slicecheck_verifier.formats import slice_token as st
from slicecheck_verifier.formats.platform_cache import PlatformCache
from slicecheck_verifier.keys import P384
from slicecheck_verifier.policy.draft import draft_policy
from slicecheck_verifier.policy.files import policy_text
from slicecheck_verifier.testing import NONCE, RealmAttester, Signer, SliceAttester, prototype_log

each_token = pytest.mark.parametrize("kind", [SliceAttester, RealmAttester])


def rules(token, policy, nonce=NONCE, **options):
    return {reason.rule for reason in appraise(token, policy, nonce=nonce, **options).reasons}


@pytest.mark.parametrize("warm", [False, True])
def test_platform_token_joined_to_a_realm_token_with_another_key(warm):
    """veraison/rust-ccatoken/issues/33"""
    genuine, cache = RealmAttester(), PlatformCache()
    token, policy = genuine.token(), genuine.policy()
    if warm:
        assert rules(token, policy, cache=cache) == set()
    parts = dict(cbor2.loads(token).value)
    parts[cca.REALM_PART] = cbor2.loads(RealmAttester().token()).value[cca.REALM_PART]
    assert rules(cbor2.dumps(cbor2.CBORTag(907, parts)), policy, cache=cache) == {"binding"}


def test_replay_in_every_format():
    """veraison/services/issues/427"""
    word, device = b"first-nonce", Signer(P384)
    cases = [(prototype_log(device, word), draft_policy(prototype_log(device), device.public))]
    cases += [(one.token(), one.policy()) for one in (SliceAttester(nonce=word), RealmAttester(nonce=word))]
    for token, policy in cases:
        assert rules(token, policy, word) == set()
        for other in (b"other-nonce", word[:-1], word + b"s"):
            assert rules(token, policy, other) == {"nonce"}


def test_no_reference_values_for_the_realm(slicecheck, tmp_path):
    """veraison/services/issues/265"""
    attester = RealmAttester()
    (tmp_path / "token").write_bytes(attester.token())
    (tmp_path / "policy").write_text(policy_text(attester.policy()).partition("[[workloads]]")[0])
    done = slicecheck("verify", "token", "--policy", "policy", "--no-freshness", cwd=tmp_path)
    assert done.returncode == 2
    assert "workloads" in done.stderr


@each_token
@pytest.mark.parametrize("size", [32, 48, 64])
def test_bytes_on_which_the_base64_alphabets_differ(kind, size):
    """veraison/services/issues/332"""
    nonce = (b"\xfb\xff" * size)[:size]
    attester = kind(nonce=nonce)
    token, policy = attester.token(), attester.policy()
    standard, url = base64.b64encode(token), base64.urlsafe_b64encode(token)
    assert standard != url
    for text in (standard, url, standard.rstrip(b"="), url.rstrip(b"=")):
        assert rules(text, policy, nonce) == set()


@pytest.mark.parametrize("size", [0, 7, 65, 255])
def test_a_bad_nonce_size_fails_before_the_evidence_is_read(size):
    """veraison/services/pull/200"""
    with pytest.raises(VerifierError, match="8 to 64"):
        appraise(b"", RealmAttester().policy(), nonce=bytes(size))


@pytest.mark.parametrize("tag", [399, 907])
@pytest.mark.parametrize("realm", cca.REALM_PROFILES)
def test_a_policy_outlives_a_change_of_wrapper_and_key_encoding(realm, tag):
    """veraison/rust-ccatoken/issues/35"""
    old = RealmAttester("http://arm.com/CCA-SSD/1.0.0", None, tag=399)
    assert (
        rules(RealmAttester(realm_profile=realm, tag=tag, device=old.device).token(), old.policy()) == set()
    )


def test_zeros_get_a_precise_message():
    """keystone-enclave/keystone/issues/361"""
    attester = SliceAttester()
    policy = attester.policy()
    attester.platform[st.ATTESTATION_KEY] = bytes(65)
    log = f"signature: {'0' * 192} report dump {'0' * 256} hart_count = 0 mem_size = 0"
    for data, cause in (
        (bytes(1352), "all zeros"),
        (b"00" * 1352, "all zeros"),
        (f"{log} digest: {'0' * 96} data: {'0' * 128}".encode(), "all zeros"),
        (attester.token(), "attestation key"),
    ):
        (reason,) = appraise(data, policy, nonce=NONCE).reasons
        assert cause in reason.message


@each_token
def test_a_key_in_the_evidence_is_no_trust_anchor(kind):
    """keystone-enclave/keystone/issues/387"""
    attester = kind()
    policy = attester.policy()
    attester.device = attester.attestation
    assert rules(attester.token(), policy) == {"signature"}
    attester.platform[st.INSTANCE_ID] = attester.attestation.public.instance_id
    anywhere = replace(policy, trust_anchors=(replace(policy.trust_anchors[0], instance_id=None),))
    assert rules(attester.token(), anywhere) in ({"trust-anchor"}, {"signature"})


@each_token
@pytest.mark.parametrize("spell", [bytes, base64.b64encode])
def test_no_byte_is_unsigned(kind, spell):
    """microsoft/TEE-Attestation-Verification/issues/141"""
    attester = kind()
    token, policy = attester.token(), attester.policy()
    data = spell(token)
    assert rules(data, policy) == set()
    for at in range(len(data)):
        assert rules(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], policy), at
    for extra in (b"\0", b"\xf6", token):
        assert rules(spell(token + extra), policy) == {"format"}
