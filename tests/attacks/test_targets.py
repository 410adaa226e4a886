"""The built-in targets, attacked through the command line. noxfile.py runs the whole catalogue."""

import re
from pathlib import Path

import pytest

from harness import copy_of, results_of, with_status
from slicecheck_attacks import target as targets
from slicecheck_attacks.catalogue import select
from slicecheck_attacks.machines import qemu as machines
from slicecheck_attacks.rig import Rig
from slicecheck_verifier import devicetree

ATTACKS = select()

pytestmark = pytest.mark.usefixtures("qemu", "opensbi")


def test_the_published_interrupt_design_has_three_holes(slicecheck, qemu_arm):
    done = slicecheck("attack", "bareslice", "--mutant", "as-published", "--only", "ipi", "--format", "json")
    results = results_of(done)
    assert with_status(results, "fail") == {
        "ipi.enable-window",
        "ipi.slice-to-host",
        "ipi.broadcast",
        "ipi.deactivate",
    }
    assert with_status(results, "pass") >= {"ipi.slice-to-slice", "ipi.host-to-slice", "ipi.latched"}


def test_the_smmu_is_labelled_a_stand_in(slicecheck, qemu_arm):
    results = results_of(slicecheck("attack", "bareslice", "--only", "dma.straddle", "--format", "json"))
    assert results["dma.straddle"]["details"]["fidelity"] == "stand-in"


def test_a_breach_says_what_crossed(slicecheck):
    done = slicecheck("attack", "core-slicing", "--mutant", "page-too-large", "--only", "pmp.foreign-store")
    assert done.returncode == 1
    assert "a (hart 1) wrote 0x80600000 in b" in done.stdout
    assert "with the mutant page-too-large" in done.stdout


def test_the_layout_is_the_oracle_and_not_the_firmware(slicecheck, tmp_path):
    """OpenSBI gives domain a 16 MiB, but this file says that the upper half is not a's."""
    half = copy_of(
        "opensbi-domains", tmp_path, "0x8100_0000, size = 0x100_0000", "0x8100_0000, size = 0x80_0000"
    )
    done = slicecheck("attack", half, "--only", "pmp.unassigned")
    assert done.returncode == 1
    assert "read 0x81800000 in unassigned memory" in done.stdout


def test_a_fault_at_an_unmapped_address_is_not_a_pass(slicecheck, tmp_path):
    typo = copy_of("opensbi-domains", tmp_path, "base = 0x200_4000", "base = 0x700_4000")
    done = slicecheck("attack", typo, "--only", "ipi.foreign-timer")
    assert done.returncode == 3
    assert "nothing is mapped there" in done.stdout


def test_a_missing_capability_is_inconclusive_unless_the_file_excuses_it(slicecheck, tmp_path):
    silent = copy_of("opensbi-domains", tmp_path, '"pmp.mprv" =', '"other" =')
    done = slicecheck("attack", silent, "--only", "pmp.mprv", "--only", "pmp.foreign-load")
    assert done.returncode == 3
    assert "needs machine mode" in done.stdout


def test_only_skips_is_not_a_pass(slicecheck):
    assert slicecheck("attack", "opensbi-domains", "--only", "pmp.mprv").returncode == 3


def test_an_excuse_does_not_hide_an_attack_that_can_run(slicecheck, tmp_path):
    excused = copy_of("core-slicing", tmp_path, "[not_applicable]", '[not_applicable]\n"pmp.*" = "trust me"')
    assert slicecheck("attack", excused, "--only", "pmp.foreign-load", "--mutant", "no-lock").returncode == 1


def test_every_attack_cites_a_threat_that_the_model_defines():
    model = (Path(__file__).parents[2] / "docs/threat-model.md").read_text()
    assert {attack.threat for attack in ATTACKS} <= set(re.findall(r"^\| (T\d+) ", model, re.MULTILINE))
    assert all(attack.advice for attack in ATTACKS)


def test_the_memory_map_holds_every_device_of_the_device_tree():
    """The mmio family goes by the memory map."""
    rig = Rig.build(targets.load("core-slicing"))
    with rig.boot() as booted:
        tree = devicetree.parse(machines.device_tree(rig.target, booted.platform.parts.machine_arguments()))
        bases = [
            base for _, node, parent in tree.root.walk() for base, size in parent.registers(node) if size
        ]
        assert len(bases) > 20
        assert all(map(booted.is_mapped, bases))
