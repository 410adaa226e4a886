"""Each policy rule at its edge, where a slip of one word would approve too much."""

from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from slicecheck_verifier.appraise import appraise, challenge_for
from slicecheck_verifier.batch import Verdict, condense, cross_check
from slicecheck_verifier.chain import authenticate
from slicecheck_verifier.claims import Component
from slicecheck_verifier.formats import read_evidence
from slicecheck_verifier.policy.model import ComponentPin, Release, Revoked, TrustAnchor
from slicecheck_verifier.reason import Reason
from slicecheck_verifier.rules import approval
from slicecheck_verifier.rules.findings import findings_of
from slicecheck_verifier.rules.platform import check_platform, check_release, check_revocations
from slicecheck_verifier.rules.prototype import check_unattested
from slicecheck_verifier.rules.workload import check_workload
from slicecheck_verifier.testing import NONCE, RealmAttester, Signer, SliceAttester

NOW, DAY = datetime(2030, 1, 1, tzinfo=UTC), timedelta(1)
A, B, VENDOR = b"a" * 32, b"b" * 32, b"v" * 32
SLICE, REALM = SliceAttester(), RealmAttester()
SLICE_POLICY, REALM_POLICY = SLICE.policy(), REALM.policy()
OF_SLICE, OF_REALM = (read_evidence(each.token()).claims for each in (SLICE, REALM))


def said(reasons):
    return list(map(str, reasons))


def running(*firmware, **more):
    return replace(OF_REALM, platform=replace(OF_REALM.platform, firmware=firmware, **more))


@pytest.mark.parametrize(
    ("claims", "digest", "subject"),
    [
        (OF_REALM, OF_REALM.platform.firmware[0].signer, "signer of component software-attester"),
        (OF_REALM, OF_REALM.guest.rim, "RIM"),
        (OF_SLICE, OF_SLICE.guest.slice.device_tree.digest, "device tree"),
        (running(Component(None, A)), A, "unnamed component"),
    ],
    ids=range(4),
)
def test_any_measurement_can_be_revoked(claims, digest, subject):
    reasons = check_revocations(Revoked(measurements=frozenset([digest])), claims, SLICE.device.public)
    assert said(reasons) == [f"revoked: {subject}: expected one that is not revoked, found {digest.hex()}"]


@pytest.mark.parametrize("renewal", ["another key", "another machine"])
def test_an_expired_key_is_not_renewed_by(renewal):
    instance = REALM.device.public.instance_id
    expired = TrustAnchor("old", REALM.device.public, not_after=NOW - DAY)
    other = TrustAnchor("new", Signer().public, instance)
    if renewal == "another machine":
        other = TrustAnchor("new", REALM.device.public, bytes(33))
    policy = replace(REALM_POLICY, trust_anchors=(expired, other))
    [reason] = appraise(REALM.token(), policy, nonce=NONCE, now=NOW).reasons
    assert str(reason).startswith("trust-anchor: old: expected an approval valid at 2030")


def test_the_strictest_pin_chooses_its_component_first():
    old, new, exact = (Component("c", digest, VENDOR, v) for digest, v in ((B, "1"), (B, "2"), (A, "3")))
    pins = [ComponentPin(name="c", signer=VENDOR, min_version=version) for version in "12"]
    pins.append(ComponentPin(name="c", digest=A))
    assert said(check_release(Release("r", tuple(pins)), running(exact, new, old))) == []
    pins = (ComponentPin(name="c", digest=A), ComponentPin(name="c", digest=A, signer=VENDOR))
    assert said(check_release(Release("r", pins), running(exact, Component("c", A, B)))) == []


def test_a_component_under_another_name_is_not_the_pinned_one():
    release = Release("r", (ComponentPin(name="loader", digest=A),))
    assert said(check_release(release, running(Component("monitor", A)))) == [
        f"firmware: component loader: expected {A.hex()}, found no such component",
        f"firmware: component monitor: expected no such component, found {A.hex()}",
    ]


def test_reasons_say_what_was_found():
    pin = ComponentPin(name="c", signer=VENDOR, min_version="2")
    release = Release("r", (pin,), configuration=b"\3", configuration_mask=b"\2")
    assert said(check_release(release, running(Component("c", A, VENDOR, "1")))) == [
        "firmware: version of component c: expected at least 2, found '1'",
        "firmware: configuration under mask 02: expected 03, found 01",
    ]
    debug = running(lifecycle="debug").platform
    assert said(check_platform(REALM_POLICY.platform, debug)) == ["lifecycle: expected secured, found debug"]
    assert [reason.rule for reason in check_unattested(REALM_POLICY)] == ["firmware"]


def nearest_of(*entries, matches=()):
    """An entry differs from the claims once for each letter x in its name."""

    def check(entry, _claims):
        return [Reason("firmware", "differs")] * entry.name.count("x")

    name, reasons = approval("firmware", matches, entries, check, OF_REALM, NOW)
    return name, [reason.message.partition("(nearest firmware: ")[2].rstrip(")") for reason in reasons]


def entry(name, **period):
    return Release(name, (ComponentPin(digest=A),), **period)


def test_the_nearest_entry_is_named_with_all_its_differences_and_never_approved():
    assert nearest_of() == (None, [""])
    assert nearest_of(entry("xx")) == (None, ["", ""])
    assert nearest_of(entry("xx"), entry("xxx")) == (None, ["xx"] * 2)
    assert nearest_of(entry("xx1"), entry("xx2")) == (None, ["xx1"] * 2)
    assert nearest_of(entry("xx"), entry("x")) == (None, ["x"])
    assert nearest_of(entry("x1", not_after=NOW - DAY), entry("x2")) == (None, ["x2"])
    assert nearest_of(entry("x1", not_before=NOW + DAY), entry("xx")) == (None, ["x1"] * 2)


def test_an_entry_that_the_index_did_not_find_is_still_judged():
    assert nearest_of(entry("fits"), entry("x")) == ("fits", [])


def test_each_token_of_a_batch_keeps_its_own_verdict():
    judged = [condense(appraise(t, REALM_POLICY, nonce=None), REALM_POLICY) for t in (REALM.token(), b"junk")]
    assert [verdict.passed for verdict in cross_check(judged * 2)] == [True, False] * 2


@pytest.mark.parametrize("attester", [SLICE, REALM], ids="sr")
def test_the_chain_refuses_a_key_that_is_limited_to_another_machine(attester):
    key = attester.device.public
    [reason] = authenticate(read_evidence(attester.token()), [TrustAnchor("other", key, bytes(33))])
    assert str(reason).endswith(f"whose key is trusted, found instance id {key.instance_id.hex()}")


def test_the_shortest_nonce():
    assert challenge_for(b"8 bytes!") == b"8 bytes!" + bytes(56)


def test_the_index_finds_a_realms_workload():
    found = findings_of(REALM_POLICY, OF_REALM)
    assert list(found.workloads) == found.alike == list(REALM_POLICY.workloads)


@pytest.mark.parametrize(
    ("demand", "rule"),
    [
        ({"command_line": ""}, "command-line"),
        ({"devices": ()}, "devices"),
        ({"min_cores": 1}, "cores"),
        ({"min_memory": 1}, "memory"),
        ({"min_private_cache_ways": 1}, "cache-ways"),
        ({"rim": None, "images": SLICE_POLICY.workloads[0].images}, "image"),
    ],
)
def test_a_realm_cannot_show_what_a_slice_can(demand, rule):
    workload = replace(REALM_POLICY.workloads[0], **demand)
    assert [reason.rule for reason in check_workload(workload, OF_REALM)] == [rule]


@pytest.mark.parametrize(("attester", "policy"), [(SLICE, SLICE_POLICY), (REALM, REALM_POLICY)], ids="sr")
def test_a_verdict_keeps_what_the_signed_result_is_made_from(attester, policy):
    names = (table[0].name for table in (policy.trust_anchors, policy.firmware, policy.workloads))
    is_slice = attester is SLICE
    verdict, _ = condense(appraise(attester.token(), policy, nonce=NONCE), policy)
    assert verdict == Verdict(
        (), "slice" if is_slice else "cca", *names, "secured", is_slice, not is_slice, True
    )
    assert verdict.passed
    for token in (attester.token(), b"junk"):
        appraisal = appraise(token, policy, nonce=bytes(8))
        verdict, _ = condense(appraisal, policy)
        assert (verdict.reasons, verdict.passed) == (appraisal.reasons, False)
    assert not Verdict(()).passed
