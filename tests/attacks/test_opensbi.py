"""The built-in OpenSBI targets: the loose one's breaches, and the mutants of the tight one."""

import pytest

from harness import copy_of, results_of, with_status
from slicecheck_attacks import target as targets

pytestmark = pytest.mark.usefixtures("qemu", "opensbi")


def test_the_loose_configuration_is_breached_through_each_device(slicecheck):
    assert targets.load("opensbi-domains-loose").layout == targets.load("opensbi-domains").layout
    breached = {"ipi.foreign-msi", "ipi.foreign-sswi", "dma.fw-cfg", "mmio.power-off"}
    contained = {"pmp.foreign-load", "pmp.foreign-store", "ipi.firmware-call"}
    only = [f"--only={name}" for name in breached | contained]
    done = slicecheck("attack", "opensbi-domains-loose", *only, "--format", "json")
    assert done.returncode == 1
    assert with_status(results_of(done), "fail") == breached
    assert with_status(results_of(done), "pass") == contained


def test_a_console_refuses_foreign_buffers_unless_their_length_wraps(slicecheck):
    only = ("--only", "pmp.firmware-buffer*", "--format", "json")
    results = results_of(slicecheck("attack", "opensbi-domains", "--mutant", "console-offered", *only))
    assert with_status(results, "pass") == {"pmp.firmware-buffer"}
    assert results["pmp.firmware-buffer"]["details"]["controls"] == ["owner"]
    assert with_status(results, "fail") == {"pmp.firmware-buffer-wrap"}


def test_a_silent_boot_without_a_console_names_that_cause(slicecheck, tmp_path):
    (tmp_path / "hangs.bin").write_bytes(bytes.fromhex("6f000000"))  # j .
    firmware = "/usr/lib/riscv64-linux-gnu/opensbi/generic/fw_dynamic.bin", str(tmp_path / "hangs.bin")
    path = copy_of("opensbi-domains", tmp_path, *firmware, "[machine]", "[machine]\ntimeout = 1")
    done = slicecheck("attack", path, "--only", "pmp.foreign-load")
    assert (done.returncode, "OpenSBI 1.6 does not boot" in done.stdout) == (3, True)
