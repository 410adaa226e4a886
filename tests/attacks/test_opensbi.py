"""The built-in OpenSBI targets: the loose one's breaches, and the mutants of the tight one."""

import pytest

from harness import copy_of, results_of, with_status
from slicecheck_attacks import target as targets

VARIABLE = "SLICECHECK_OPENSBI"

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
    path = copy_of("opensbi-domains", tmp_path, "[machine]", "[machine]\ntimeout = 1")
    done = slicecheck("attack", path, "--only", "pmp.foreign-load", env={VARIABLE: tmp_path / "hangs.bin"})
    assert (done.returncode, "OpenSBI 1.6 does not boot" in done.stdout) == (3, True)
    assert "enable the UART" in done.stdout
    assert VARIABLE in done.stdout


@pytest.mark.parametrize("command", ["doctor", "attack opensbi-domains", "attack opensbi-domains-loose"])
def test_debians_firmware_never_replaces_a_missing_one(slicecheck, tmp_path, command):
    done = slicecheck(*command.split(), cwd=tmp_path, env={VARIABLE: "absent.bin"})
    assert done.returncode == 3
    assert str(tmp_path / "absent.bin") in done.stdout + done.stderr
    assert VARIABLE in done.stdout + done.stderr


def test_the_variable_never_replaces_a_file_that_the_target_names(slicecheck, opensbi, tmp_path):
    path = copy_of("opensbi-domains", tmp_path, "{default-opensbi}", str(opensbi))
    done = slicecheck("attack", path, "--only", "pmp.foreign-load", env={VARIABLE: "absent.bin"})
    assert done.returncode == 0
