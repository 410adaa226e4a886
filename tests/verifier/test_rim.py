"""`measure --realm`, against the steps that cca-realm-measurements printed."""

import re
import shutil
from pathlib import Path

import pytest

from slicecheck_verifier.formats import cca
from slicecheck_verifier.policy.files import load_tables, policy_text
from slicecheck_verifier.rim import RealmLayout, rim_steps
from slicecheck_verifier.testing import RealmAttester

(LAYOUT,) = re.findall(
    "```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/realms.md").read_text(), re.DOTALL
)


@pytest.fixture
def build(vectors, tmp_path):
    for name in ("fw.bin", "out.dtb", "steps.txt"):
        shutil.copyfile(vectors / "rim-qemu-sha512" / name, tmp_path / name)
    (tmp_path / "realm.toml").write_text(LAYOUT)
    return tmp_path


def published(build):
    return re.findall(r"DEBUG RIM: (\w+)", (build / "steps.txt").read_text())


def test_every_step(build):
    assert [rim.hex() for rim in rim_steps(load_tables(build / "realm.toml", RealmLayout))] == published(
        build
    )


def test_measured_realm_joins_a_policy(slicecheck, build):
    realm = RealmAttester()
    measured = slicecheck("measure", "--realm", build / "realm.toml", "--name", "web").stdout
    (build / "policy.toml").write_text(policy_text(realm.policy()) + measured)
    realm.guest[cca.RIM] = bytes.fromhex(published(build)[-1])
    (build / "token").write_bytes(realm.token())
    done = slicecheck("verify", "token", "--policy", "policy.toml", "--no-freshness", cwd=build)
    assert (done.returncode, "'web'" in done.stdout) == (0, True)


def test_each_setting_changes_the_rim(build):
    settings = ["", "lpa2 = true", "sve_bits = 128", "sve_bits = 256", "pmu_counters = 0", "pmu_counters = 1"]
    settings += [
        "measure_ram = false",
        "largest_block = 0x1000",
        "unmeasured = [{ base = 0x4000, size = 0x1000 }]",
    ]
    rims = set()
    for setting in settings:
        (build / "realm.toml").write_text(LAYOUT + setting)
        rims.add(list(rim_steps(load_tables(build / "realm.toml", RealmLayout)))[-1])
    assert len(rims) == len(settings)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("address = 0 ", "address = 8 ", "whole pages of 4096 bytes at `images[0]`"),
        ("address = 0 ", "address = 0x40001000 ", "overlap"),
        ("size = 0x20000000", "size = 0x10000000000", "protected addresses"),
        ("size = 0x20000000 }]", "size = 0x8000000000 }]\nlargest_block = 0x1000", "the limit is"),
        ("pc = 0", "pc = 0x9000", "in no image"),
        ("fw.bin", "gone.bin", "gone.bin: No such file"),
        ("ipa_bits", "ipa", "unknown key `ipa`"),
    ],
)
def test_impossible_layout(slicecheck, build, old, new, message):
    (build / "realm.toml").write_text(LAYOUT.replace(old, new))
    done = slicecheck("measure", "--realm", build / "realm.toml")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
