"""The verifier alone rejects weakened firmware, under a policy that approves that very firmware."""

import msgspec
import pytest

from cddl import validate_token
from slicecheck_attacks import target as targets
from slicecheck_attacks.build import mutants
from slicecheck_attacks.catalogue import spare
from slicecheck_attacks.rig import Rig
from slicecheck_attacks.tenant import Tenant
from slicecheck_sdk.layout import Range
from slicecheck_verifier.policy.files import policy_text

pytestmark = pytest.mark.usefixtures("qemu")

TARGET = targets.load("core-slicing")
# The three that are left out do confine the first guest. They harm a later slice.
FILTER_MUTANTS = [
    mutant
    for mutant in mutants.listed_by(TARGET)
    if ("a/riscv/pmp.c" in mutant.text or "MSECCFG" in mutant.text)
    and mutant.name not in ("spare-entries-unlocked", "joined-across-gap", "no-entry-left-to-deny")
]


def test_the_filter_mutants_are_found():
    assert {"no-lock", "rule-lock-bypass", "wide-ipi-window"} <= {mutant.name for mutant in FILTER_MUTANTS}


@pytest.mark.parametrize("mutant", FILTER_MUTANTS, ids=lambda mutant: mutant.name)
def test_one_token_exposes_a_filter_mutant(mutant):
    with Rig.build(TARGET, mutant).boot() as booted:
        tenant = Tenant(booted, booted.layout.guests[0])
        assert {reason.rule for reason in tenant.appraise(tenant.token()).reasons} == {"isolation.filter"}


ARM = targets.load("bareslice")
TABLE_MUTANTS = [
    mutant
    for mutant in mutants.listed_by(ARM)
    if mutant.description.startswith("A slice's table")
    or mutant.name in ("small-protected-size", "as-published")
]


@pytest.mark.parametrize("mutant", [None, *TABLE_MUTANTS], ids=lambda mutant: mutant and mutant.name)
def test_one_token_exposes_a_table_mutant(qemu_arm, mutant):
    with Rig.build(ARM, mutant).boot() as booted:
        tenant = Tenant(booted, booted.layout.guests[0])
        token = tenant.token()
    validate_token(token)
    assert {reason.rule for reason in tenant.appraise(token).reasons} == (
        {"isolation.filter"} if mutant else set()
    )


def verify_with_an_intruder(slicecheck, folder, mutant, **greed):
    """Verifies the last guest's token together with that of a new slice which asks for more."""
    with Rig.build(TARGET, mutant and mutants.find(TARGET, mutant)).boot() as booted:
        victim = booted.layout.guests[-1]
        modest = spare.spare_domain(booted.layout)
        intruder = msgspec.structs.replace(modest, memory=modest.memory + greed.pop("memory", ()), **greed)
        slice_id = spare.reserve(booted, booted.platform.request_for(intruder))
        assert booted.platform.start(slice_id) is None
        booted.agents.await_all(intruder)
        tenants = [Tenant(booted, domain) for domain in (victim, intruder)]
        for tenant in tenants:
            (folder / f"{tenant.domain.name}.cbor").write_bytes(tenant.token())
    workloads = tuple(tenant.policy.workloads[0] for tenant in tenants)
    (folder / "policy.toml").write_text(
        policy_text(msgspec.structs.replace(tenants[0].policy, workloads=workloads))
    )
    return slicecheck("verify", *folder.glob("*.cbor"), "--policy", folder / "policy.toml", "--no-freshness")


def test_slices_that_do_not_overlap_pass_together(slicecheck, tmp_path):
    done = verify_with_an_intruder(slicecheck, tmp_path, None, memory=(Range(0x80904000, 0x1000),))
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("mutant", "greed", "rule"),
    [
        ("no-overlap-check", {"memory": (Range(0x80903000, 0x1000),)}, "overlap"),
        ("no-pool-check", {"memory": (Range(0x801FF000, 0x1000),)}, "isolation.management"),
        ("no-way-overlap-check", {"cache_ways": 0x0400}, "overlap"),
    ],
)
def test_a_boots_tokens_expose_an_overlap_mutant(slicecheck, tmp_path, mutant, greed, rule):
    done = verify_with_an_intruder(slicecheck, tmp_path, mutant, **greed)
    assert done.returncode == 1
    assert f"{rule}: " in done.stdout
