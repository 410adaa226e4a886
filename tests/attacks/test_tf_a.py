"""Unmodified Trusted Firmware-A, attacked from the Normal world."""

import pytest

import required
from harness import copy_of, results_of, with_status
from slicecheck_attacks import target as targets

MEMORY_ATTACKS = {"gpt.firmware-memory", "gpt.sweep", "gpt.address-spaces"}
ONLY_MEMORY = [word for name in MEMORY_ATTACKS for word in ("--only", name)]


@pytest.fixture
def attack(slicecheck, qemu_arm):
    target = targets.load("tf-a")
    if not target.locate(target.file.firmware.source).is_dir():
        required.missing("TF-A's source is missing: run `./run tf-a`")
    required.program("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu")
    return lambda *arguments: slicecheck("attack", *arguments, "--format", "json")


def edited(folder, *replacements):
    (folder / "tf-a").symlink_to(targets.BUILT_IN / "tf-a")
    return copy_of("tf-a", folder, *replacements)


def test_without_the_source_one_line_says_how_to_get_it(slicecheck, qemu_arm, tmp_path):
    done = slicecheck("attack", "tf-a", env={"SLICECHECK_CACHE": tmp_path})
    assert (done.returncode, done.stdout) == (3, "")
    [line] = done.stderr.splitlines()
    assert "./run tf-a" in line


def test_open_realm_memory_is_a_breach(attack):
    results = results_of(attack("tf-a", *ONLY_MEMORY, "--mutant", "realm-memory-open"))
    assert with_status(results, "fail") == MEMORY_ATTACKS
    assert all("in the Realm world" in results[name]["message"] for name in MEMORY_ATTACKS)


def test_a_refusal_by_the_bus_alone_is_no_pass(attack, tmp_path):
    """TF-A's table leaves the first page of secure RAM open."""
    target = edited(tmp_path, "base = 0xe00_1000, size = 0xf_f000", "base = 0xe00_0000, size = 0x10_0000")
    assert with_status(results_of(attack(target, *ONLY_MEMORY)), "fail") == MEMORY_ATTACKS
