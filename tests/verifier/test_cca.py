"""Arm CCA tokens: other producers' vectors, and the software attester for what no vector has."""

import json

import cbor2
import pytest
from msgspec.structs import replace

from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.formats import cca
from slicecheck_verifier.policy.draft import draft_policy
from slicecheck_verifier.policy.files import load_key, parse_policy, policy_text
from slicecheck_verifier.testing import NONCE, RealmAttester, Signer

VECTORS = """draft-ffm-00 evcli rust-02 tfm-907-legacy tfm-907-realm2 tfm-907-small tfrmm-legacy
trustee-sha512 veraison-e2e veraison-good""".split()  # noqa: SIM905


def rules(token, policy, nonce=NONCE):
    return {reason.rule for reason in appraise(token, policy, nonce=nonce).reasons}


@pytest.fixture(params=VECTORS)
def vector(request, vectors):
    folder = vectors / f"cca-{request.param}"
    token = (folder / "token.cbor").read_bytes()
    expected = json.loads((folder / "expected.json").read_text())
    policy = parse_policy(policy_text(draft_policy(token, load_key(folder / "key.pem"))), folder)
    return token, policy, bytes.fromhex(expected["realm_challenge"]), expected


def test_no_vector_is_left_out(vectors):
    assert sorted(path.name.removeprefix("cca-") for path in vectors.glob("cca-*")) == VECTORS


def test_a_vector_passes_with_the_claims_that_its_producer_made(vector):
    token, policy, nonce, expected = vector
    appraisal = appraise(token, policy, nonce=nonce)
    assert appraisal.passed
    guest, platform = appraisal.claims.guest, appraisal.claims.platform
    assert (guest.rim.hex(), guest.personalisation.hex()) == (expected["rim"], expected["rpv"])
    assert [register.hex() for register in guest.registers] == expected["rems"]
    assert (platform.profile, guest.profile) == (expected["platform_profile"], expected["realm_profile"])
    assert len(platform.firmware) == expected["sw_components"]


def test_wrong_key_and_replay(vector):
    token, policy, nonce, _ = vector
    anchor = policy.trust_anchors[0]
    stranger = replace(policy, trust_anchors=(replace(anchor, key=Signer(anchor.key.curve).public),))
    assert rules(token, stranger, nonce) == {"signature"}
    assert rules(token, policy, bytes([nonce[0] ^ 1]) + nonce[1:]) == {"nonce"}


@pytest.mark.parametrize(
    ("before", "rule"),
    [
        ("rim", "rim"),
        ("personalisation", "personalisation"),
        ("registers.3", "registers"),
        ("digest", "firmware"),
        ("signer", "firmware"),
        ("implementation_id", "firmware"),
        ("configuration", "firmware"),
        ("instance_id", "trust-anchor"),
    ],
)
def test_wrong_measurement(vector, tmp_path, before, rule):
    token, policy, nonce, _ = vector
    head, key, tail = policy_text(policy).partition(f'{before} = "')
    changed = parse_policy(head + key + ("1" if tail[0] == "0" else "0") + tail[1:], tmp_path)
    assert rules(token, changed, nonce) == {rule}


def test_any_changed_byte(vector):
    token, policy, _, _ = vector
    for at in range(len(token)):
        changed = token[:at] + bytes([token[at] ^ 1 << at % 8]) + token[at + 1 :]
        assert rules(changed, policy, None) & {"format", "trust-anchor", "signature"}, at


@pytest.mark.parametrize("tag", [399, 907])
@pytest.mark.parametrize("realm", cca.REALM_PROFILES)
@pytest.mark.parametrize("platform", cca.BINDING_CLAIM_BY_PROFILE)
def test_every_wrapper_and_profile(platform, realm, tag):
    attester = RealmAttester(platform, realm, tag=tag)
    assert appraise(attester.token(), attester.policy(), nonce=NONCE).passed


@pytest.mark.parametrize("part", ["platform_profile", "realm_profile"])
def test_unknown_profile_is_refused_by_name(part):
    token = RealmAttester(**{part: "tag:example,2030:new"}).token()
    (reason,) = appraise(token, RealmAttester().policy(), nonce=NONCE).reasons
    assert reason.rule == "format"
    assert "tag:example,2030:new" in reason.message


def test_genuine_platform_token_joined_to_another_realm_key():
    genuine = RealmAttester()
    policy = genuine.policy()
    parts = dict(cbor2.loads(genuine.token()).value)
    parts[cca.REALM_PART] = cbor2.loads(RealmAttester().token()).value[cca.REALM_PART]
    assert rules(cbor2.dumps(cbor2.CBORTag(907, parts)), policy) == {"binding"}


@pytest.mark.parametrize("state", [0x0000, 0x1000, 0x2000, 0x2FFF, 0x3100, 0x4000, 0x5000, 0x6000])
def test_platform_that_is_not_secured(state):
    attester = RealmAttester()
    attester.platform[cca.LIFECYCLE] = state
    assert rules(attester.token(), attester.policy()) == {"lifecycle"}


@pytest.mark.parametrize(
    ("wish", "rule"),
    [
        ({"min_cores": 1}, "cores"),
        ({"min_memory": 1}, "memory"),
        ({"min_private_cache_ways": 1}, "cache-ways"),
        ({"command_line": ""}, "command-line"),
        ({"devices": ()}, "devices"),
    ],
)
def test_rule_that_needs_a_claim_which_a_realm_lacks(wish, rule):
    attester = RealmAttester()
    policy = attester.policy()
    policy = replace(policy, workloads=(replace(policy.workloads[0], **wish),))
    (reason,) = appraise(attester.token(), policy, nonce=NONCE).reasons
    assert reason.rule == rule
    assert "no such claim" in reason.message
