"""A binding of vCPUs to cores, and the policy key that requires one."""

import pytest
from msgspec.structs import replace

from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.formats import slice_token as st
from slicecheck_verifier.testing import NONCE, RealmAttester, SliceAttester, arm_resources, confining_gpt

FIRST, SECOND = arm_resources().cores


def bound(core, vcpu):
    return {st.KIND: "binding", st.CORE: core, st.BINDING_VCPU: vcpu}


def reasons(attester, *, required):
    policy = attester.policy()
    policy = replace(policy, platform=replace(policy.platform, bound_vcpus=required))
    return [str(reason) for reason in appraise(attester.token(), policy, nonce=NONCE).reasons]


def slice_with(*filters):
    attester = SliceAttester(arm_resources(), confine=confining_gpt)
    attester.guest[st.FILTERS] = list(filters) or attester.guest[st.FILTERS]
    return attester


@pytest.mark.parametrize("vcpus", [(0, 1), (1, 0)])
def test_one_vcpu_on_each_core_passes(vcpus):
    assert reasons(slice_with(*map(bound, (FIRST, SECOND), vcpus)), required=True) == []


def test_a_binding_is_no_proof_of_confinement_unless_the_policy_says_so():
    found = reasons(slice_with(bound(FIRST, 0), bound(SECOND, 1)), required=False)
    assert len(found) == 2
    assert all(reason.startswith("isolation.filter") and "platform.bound_vcpus" in reason for reason in found)


FLAWS = {
    "one vCPU on two cores": ([bound(FIRST, 0), bound(SECOND, 0)], "vCPU 0: expected one core"),
    "two vCPUs on one core": ([bound(FIRST, 0), bound(SECOND, 1), bound(SECOND, 2)], "expected one filter"),
    "a vCPU left out": ([bound(FIRST, 0), bound(SECOND, 2)], "expected a vCPU below 2"),
    "a core left out": ([bound(FIRST, 0)], f"core {SECOND}: expected one filter"),
    "the host's core": ([bound(FIRST, 0), bound(SECOND, 1), bound(0, 2)], "does not claim it"),
    "no binding at all": ([], "found a gpt filter"),
}


@pytest.mark.parametrize(("filters", "text"), FLAWS.values(), ids=FLAWS)
def test_a_flawed_binding_is_rejected(filters, text):
    assert any(text in reason for reason in reasons(slice_with(*filters), required=True))


def test_a_format_without_the_claim_fails_and_says_so():
    assert reasons(RealmAttester(), required=False) == []
    (reason,) = reasons(RealmAttester(), required=True)
    assert reason.startswith("core-gapping")
    assert "no such claim" in reason
