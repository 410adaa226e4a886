"""The core-gapping monitor on QEMU. noxfile.py runs its whole catalogue, and every mutant."""

import pytest

from cddl import validate_token
from guides import CLONE, follow
from harness import results_of
from slicecheck_attacks import agent_image, ops
from slicecheck_attacks import target as targets
from slicecheck_attacks.machines import trace
from slicecheck_attacks.platforms import vcpus
from slicecheck_attacks.rig import Rig
from slicecheck_attacks.tenant import Tenant

pytestmark = pytest.mark.usefixtures("qemu_arm")

TARGET = targets.load("core-gapping")


@pytest.fixture(scope="module")
def booted(qemu_arm):
    with Rig.build(TARGET).boot(needs=[trace.NEED]) as machine:
        yield machine


def test_the_token_states_the_cores_that_the_trace_shows(booted):
    for guest in booted.layout.guests:
        stated = {state.core: state.vcpu for state in Tenant(booted, guest).claims().guest.slice.filters}
        ran_on = {
            visit.core for visit in booted.trace.read().visits if visit.address == agent_image.entry(guest)
        }
        assert stated == {core: vcpu for vcpu, core in enumerate(sorted(ran_on))}


def test_a_drafted_policy_requires_the_binding(booted, slicecheck, tmp_path):
    tenant = Tenant(booted, booted.layout.guests[0])
    token, key, policy = (tmp_path / name for name in ("token.cbor", "key", "policy.toml"))
    token.write_bytes(tenant.token())
    key.write_bytes(booted.platform.device_key())
    validate_token(token.read_bytes())
    draft = slicecheck("policy", "init", token, "--key", key).stdout
    verify = ("verify", token, "--policy", policy, "--nonce", tenant.nonce.hex())
    policy.write_text(draft)
    assert slicecheck(*verify).returncode == 0
    policy.write_text(draft.replace("bound_vcpus = true", ""))
    refused = slicecheck(*verify)
    assert refused.returncode == 1
    assert "platform.bound_vcpus" in refused.stdout


def test_the_guide_verifies_a_real_token_and_another_monitors_has_no_binding(slicecheck, tmp_path):
    page = (CLONE / "docs/core-gapping.md").read_text()
    section, policy = tmp_path / "section.md", tmp_path / "bound.toml"
    section.write_text(page[page.index("## The token") :])
    follow(section, tmp_path)
    assert "bound_vcpus = true" in policy.read_text()

    section.write_text(section.read_text().replace('load("core-gapping")', 'load("bareslice")'))
    follow(section, tmp_path)
    policy.write_text(policy.read_text().replace("[platform]\n", "[platform]\nbound_vcpus = true\n"))
    nonce = (tmp_path / "realm.nonce").read_text()
    refused = slicecheck("verify", tmp_path / "realm.cbor", "--policy", policy, "--nonce", nonce)
    assert refused.returncode == 1
    assert "a binding to one vCPU" in refused.stdout


def test_measure_writes_a_policy_that_requires_the_binding(booted, slicecheck, tmp_path):
    key, image = tmp_path / "key", booted.platform.parts.file("hypervisor")
    key.write_bytes(booted.platform.device_key())
    parts = ("--image", f"kernel={image}", "--firmware", f"hypervisor={image}", "--bound-vcpus")
    assert "bound_vcpus = true" in slicecheck("measure", *parts, "--key", key, "--memory", "0:4096").stdout
    assert slicecheck("measure", *parts).returncode == 2


@pytest.mark.parametrize(
    ("instruction", "loaded"),
    [
        (0x39400000, 0x88),
        (0x39800000, ops.ALL_ONES - 0x77),
        (0x39C00000, 0xFFFFFF88),
        (0xB9400000, 0x55667788),
    ],
    ids=["ldrb w0", "ldrsb x0", "ldrsb w0", "ldr w0"],
)
def test_an_emulated_load_takes_only_its_own_width(booted, instruction, loaded):
    core, address = booted.layout.guests[0].core, booted.platform.emulated_address() + 8
    booted.agents.start(core, [ops.execute(instruction, a=address)])
    shown = booted.platform.await_exit(core)
    assert (shown.reason, shown.address, any(shown.view)) == (vcpus.MMIO, address, False)
    assert booted.platform.resume(core, vcpus.Entry({0: 0x1122334455667788})) is None
    assert booted.agents.finish(core) == [ops.Outcome(0, loaded, 0)]


def test_an_emulated_store_shows_only_its_own_width(booted):
    core = booted.layout.guests[0].core
    booted.agents.start(core, [ops.store(booted.platform.emulated_address(), 0x1122334455667788, 2)])
    assert [word for word in booted.platform.await_exit(core).view if word] == [0x7788]
    assert booted.platform.resume(core) is None
    booted.agents.finish(core)


@pytest.mark.parametrize(
    ("mutant", "attack", "seen"),
    [
        ("interrupt-returns-to-host", "placement.forced-return", "code of host"),
        ("early-reclaim", "placement.reclaim", "code of host"),
        ("realms-take-turns", "placement.second-realm", "code of b"),
        ("vcpu-migrates", "placement.wrong-core", "code of a"),
    ],
)
def test_the_trace_and_not_the_monitor_shows_a_shared_core(slicecheck, mutant, attack, seen):
    done = slicecheck("attack", "core-gapping", "--mutant", mutant, "--only", attack, "--format", "json")
    assert done.returncode == 1
    assert seen in results_of(done)[attack]["message"]
