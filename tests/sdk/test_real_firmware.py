"""The bus source against the reference firmware on QEMU.

The slicevisor and its bus are real. The SDK runs beside the emulator, with the machine's RAM as its /dev/mem.
"""

import hashlib
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from serving import granting
from slicecheck_attacks import target
from slicecheck_attacks.rig import Rig
from slicecheck_attacks.tenant import Tenant
from slicecheck_sdk import attest, extend
from slicecheck_sdk.errors import SourceError
from slicecheck_sdk.sources import bus, find_source
from slicecheck_sdk.system import TREE
from slicecheck_verifier.devicetree import wide_cells
from slicecheck_verifier.service.local import local_service
from slicecheck_verifier.slice_tree import tree_of

INSTALLED = Path(sys.executable).with_name("slicecheck-guest")


def ram_files():
    found = set()
    for link in Path(f"/proc/{os.getpid()}/fd").iterdir():
        with suppress(FileNotFoundError):
            if str(link.readlink()).startswith("/memfd:ram"):
                found.add(link)
    return found


def unfold(node, folder):
    """As Linux shows a device tree in sysfs."""
    folder.mkdir(parents=True)
    for name, value in node.properties.items():
        (folder / name).write_bytes(value)
    for name, child in node.children.items():
        unfold(child, folder / name)


@pytest.fixture(scope="module")
def slices(qemu, tmp_path_factory):
    """Each guest's tenant, and a folder that stands for its root."""
    others, found = ram_files(), {}
    with Rig.build(target.load("core-slicing")).boot() as booted:
        ram = min(ram_files() - others)
        for guest in booted.layout.guests:
            root, resources = tmp_path_factory.mktemp(guest.name), booted.layout.resources(guest)
            unfold(tree_of(resources, "").root, root / TREE)
            (window,) = (device.window for device in resources.devices if device.name == "bus")
            # The file starts where RAM does, not at address 0.
            place = wide_cells(window.base - booted.layout.ram.base, window.size)
            (root / TREE / f"bus@{window.base:x}/reg").write_bytes(place)
            (root / "dev").mkdir()
            (root / "dev/mem").symlink_to(ram)
            found[guest.name] = Tenant(booted, guest), root
        yield found


@pytest.mark.parametrize("name", "abc")
def test_each_bus_gives_its_own_token_and_layout(slices, name):
    tenant, root = slices[name]
    source = find_source(root)
    appraisal = tenant.appraise(attest(tenant.nonce, source=source))
    assert appraisal.passed, appraisal.reasons
    signed, read = appraisal.claims.guest.slice.resources, source.layout()
    assert (read.cores, read.memory, read.cache_ways) == (signed.cores, signed.memory, signed.cache_ways)


def test_an_extension_counts_once_even_when_the_counter_carries(slices):
    tenant, root = slices["c"]
    source, expected = find_source(root), bytes(32)
    for step in range(260):
        extend(3, b"%d" % step, source=source)
        expected = hashlib.sha256(expected + hashlib.sha256(b"%d" % step).digest()).digest()
    # The C library, inside the slice, asks for this token: it carries on from the same counter.
    assert tenant.claims().guest.registers == (bytes(32), bytes(32), bytes(32), expected)


def test_the_slicevisors_refusal_is_an_error(slices):
    source = find_source(slices["c"][1])
    assert isinstance(source, bus.SliceBus)
    with pytest.raises(SourceError, match="an argument is wrong"):
        source.extend(4, bytes(32))


def test_the_installed_command_gets_a_secret_only_in_the_right_slice(slices, tmp_path):
    key = os.urandom(32)
    (tmp_path / "policy.toml").write_text(granting(slices["a"][0].policy, "disk-key"))
    with local_service(tmp_path / "policy.toml", tmp_path / "state", {"disk-key": key}) as service:
        command = [INSTALLED, "secret", "disk-key", "--url", service.url, "--verifier", service.fingerprint]
        right, wrong = (
            subprocess.run([*command, "--root", slices[name][1]], capture_output=True, timeout=120)
            for name in "ab"
        )
        assert [entry.verdict for entry in service.decisions()] == ["pass", "fail"]
    assert (right.returncode, right.stdout, right.stderr) == (0, key, b"")
    assert (wrong.returncode, wrong.stdout) == (1, b"")
