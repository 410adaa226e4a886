"""The target on x86-64. noxfile.py runs its whole catalogue and its mutants."""

import re

import pytest

from harness import copy_of, results_of
from slicecheck_attacks import agent_image, ops
from slicecheck_attacks import target as targets
from slicecheck_attacks.isa import x86
from slicecheck_attacks.rig import Rig

pytestmark = pytest.mark.usefixtures("qemu_x86")

CPUID_IN_THE_STUB = """\
--- a/monitors/quarantine/stub.c
+++ b/monitors/quarantine/stub.c
@@ -1,1 +1,3 @@
+        else if (vmcb->exit_code == EXIT_CPUID)
+            vmcb->rip += CPUID_SIZE;
         else if (vmcb->exit_code != EXIT_INTERRUPT)
"""


@pytest.fixture(scope="module")
def booted(qemu_x86):
    with Rig.build(targets.load("quarantine")).boot() as machine:
        yield machine


@pytest.mark.parametrize("width", [1, 2, 4, 8])
def test_the_agent_accesses_exactly_the_width_asked_for(booted, width):
    guest = booted.layout.guests[0]
    word, mask = agent_image.workspace(guest).base, (1 << 8 * width) - 1
    old, new = 0x8877_6655_4433_2211, 0xF8F7_F6F5_F4F3_F2F1
    batch = [ops.store(word, old), ops.load(word, width), ops.swap(word, new, width), ops.load(word)]
    batch += [ops.store(word, 0, width), ops.load(word)]
    _, loaded, swapped, after_swap, _, after_store = booted.agents.must(guest.core, *batch)
    assert loaded == swapped == old & mask
    assert (after_swap, after_store) == (old & ~mask | new & mask, old & ~mask)


def test_the_agent_reports_exceptions_and_carries_on(booted):
    guest, neighbour = booted.layout.guests
    batch = [x86.execute("0f0b"), ops.load(1 << 63), ops.load(1 << 40), ops.load(neighbour.agent_base)]
    undefined, non_canonical, unmapped, foreign, own = booted.agents.run(
        guest.core, [*batch, ops.load(guest.agent_base)]
    )
    assert (undefined, non_canonical) == ((1, x86.UNDEFINED, 0), (1, x86.PROTECTION, 0))
    assert unmapped == (1, x86.PAGE_FAULT, 1 << 40), "the guest's own fault must not look like a refusal"
    assert foreign == (1, *x86.FAULTS[ops.LOAD], neighbour.agent_base)
    assert not own.trapped


def test_every_register_that_a_guest_has_keeps_its_own_value(booted):
    core = booted.layout.guests[0].core
    registers = [
        each for each in x86.X86_64.registers.candidates() if re.fullmatch(r"x?mm\d+|cr2", each.name)
    ]
    values = list(range(100, 100 + len(registers)))
    booted.agents.must(core, *(each.write._replace(a=n) for each, n in zip(registers, values, strict=True)))
    assert booted.agents.must(core, *(each.read for each in registers)) == values


def test_registers_with_marks_of_their_own_keep_them(booted):
    marks = {"cr8": 2, "fs": 16, "gs": 16, "mxcsr": 0x7F80, "the x87 control word": 0xF7F}
    marks["the APIC's pending interrupts"] = 1 << 7
    registers = [each for each in x86.X86_64.registers.candidates() if each.name in marks]
    core = booted.layout.guests[0].core
    booted.agents.must(core, *(each.write._replace(a=0x5A5A) for each in registers))
    assert booted.agents.must(core, *(each.read for each in registers)) == list(marks.values())


@pytest.mark.parametrize(
    ("mutant", "attack", "crossed"),
    [
        ("local-exit", "placement.exits", "(handle_exit, "),
        ("route-anywhere", "placement.device-interrupts", "(console_interrupt, "),
        ("sibling-given-away", "placement.sibling-thread", "on CPU 5, a sibling of b (CPU 4)"),
        ("no-core-overlap-check", "placement.second-tenant", "ran on the core of b (CPU 4)"),
        ("stub-reads-secret", "placement.host-secrets", "0x3ff000, which holds the keys of host"),
    ],
)
def test_a_breach_says_what_qemu_saw(slicecheck, mutant, attack, crossed):
    done = slicecheck("attack", "quarantine", "--mutant", mutant, "--only", attack, "--format", "json")
    assert done.returncode == 1
    assert crossed in results_of(done)[attack]["message"]


@pytest.mark.parametrize("where", ["", " && runner == runner_of(3)"])
def test_an_exit_that_never_reaches_the_host_is_not_a_pass(slicecheck, tmp_path, where):
    patch = tmp_path / "inlined.patch"
    patch.write_text(CPUID_IN_THE_STUB.replace("EXIT_CPUID", f"EXIT_CPUID{where}"))
    done = slicecheck("attack", "quarantine", "--mutant", patch, "--only", "placement.exits")
    assert done.returncode == 3
    assert "no host CPU ran after CPUID" in done.stdout


def test_stand_ins_and_models_are_labelled(slicecheck):
    only = ("--only", "placement.sibling-thread", "--only", "cache.core-share")
    results = results_of(slicecheck("attack", "quarantine", *only, "--format", "json"))
    assert {name: (result["status"], result["details"]["fidelity"]) for name, result in results.items()} == {
        "placement.sibling-thread": ("pass", "stand-in"),
        "cache.core-share": ("pass", "modelled"),
    }


def test_a_log_too_small_for_ram_is_refused(slicecheck, tmp_path):
    small = copy_of("quarantine", tmp_path, "0x3c_0000, size = 0x8000", "0x3c_0000, size = 0x1000")
    done = slicecheck("attack", small, "--only", "placement.host-secrets")
    assert done.returncode == 2
    assert "access-log needs 0x8000 bytes" in done.stderr
