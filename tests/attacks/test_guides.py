"""The guides and the example, followed as written in a folder outside the checkout."""

import re
import shutil

import pytest

from guides import CLONE, follow
from slicecheck_attacks import api

pytestmark = pytest.mark.usefixtures("qemu")


def test_from_a_firmware_tree_to_a_verdict(tmp_path):
    assert "attack: pass" in follow(CLONE / "docs/own-firmware.md", tmp_path)[1]
    assert not (tmp_path / "firmware/build").exists()


def test_from_an_el3_monitor_to_a_verdict(qemu_arm, tmp_path):
    contained = follow(CLONE / "docs/arm-porting.md", tmp_path)[1]
    assert re.search(r"PASS +gpt.firmware-memory", contained)
    assert re.search(r"PASS +mmio.foreign-store", contained)


def test_an_attack_in_twenty_lines(tmp_path):
    contained, breached = follow(CLONE / "docs/own-attack.md", tmp_path)
    assert re.match(r"PASS +mine.odd-read +contained \(\d+ probes\)", contained)
    assert "Look at the ranges" in breached
    assert len((tmp_path / "my_attacks.py").read_text().splitlines()) <= 20


def test_the_example_is_contained_and_its_mutants_are_caught(tmp_path):
    folder = shutil.copytree(CLONE / "examples/console-firmware", tmp_path / "my firmware")
    contained, mutants, breached = follow(folder / "README.md", folder)
    assert re.search(r"\nmanager +\d+ pass\n", contained)
    assert mutants.count("caught by") == len(list(folder.glob("mutants/*.patch"))) > 0
    assert "wrote 0x80500000 in b" in breached


def test_every_public_name_is_documented():
    text = "".join(path.read_text() for path in CLONE.glob("docs/own-*.md"))
    assert [name for name in api.__all__ if not re.search(rf"`@?{name}\b", text)] == []
