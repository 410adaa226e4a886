import json

import pytest

from slicecheck.extras import EXTRA_MODULES
from slicecheck.main import COMMANDS


def doctor(slicecheck, **env):
    done = slicecheck("doctor", "--format", "json", env=env)
    return done.returncode, {result["id"]: result for result in json.loads(done.stdout)["results"]}


@pytest.fixture
def base_install(tmp_path):
    """An environment in which the extras cannot be imported and no emulator is on PATH."""
    absent = dict.fromkeys(name for names in EXTRA_MODULES.values() for name in names)
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update({absent})")
    return {"PYTHONPATH": tmp_path, "PATH": tmp_path}


def test_a_complete_machine(slicecheck, qemu, qemu_arm, qemu_x86, opensbi):
    code, results = doctor(slicecheck)
    assert code == 0
    assert {result["status"] for name, result in results.items() if name != "fvp"} == {"pass"}
    assert results["qemu"]["details"] == {"path": str(qemu.path), "version": qemu.version}
    assert results["qemu-arm"]["details"] == {"path": str(qemu_arm.path), "version": qemu_arm.version}
    assert results["qemu-x86"]["details"] == {"path": str(qemu_x86.path), "version": qemu_x86.version}


@pytest.mark.parametrize("script", [None, "echo QEMU emulator version 7.2.15", "exit 1"])
def test_a_missing_old_or_broken_qemu_is_not_a_pass(slicecheck, tmp_path, script):
    if script:
        program = tmp_path / "qemu-system-riscv64"
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
    code, results = doctor(slicecheck, PATH=tmp_path)
    assert (code, results["qemu"]["status"]) == (3, "inconclusive")
    assert "qemu-system-riscv64" in results["qemu"]["message"]
    assert results["qemu-arm"]["status"] == "inconclusive"


def test_a_base_install_is_healthy_and_learns_how_to_get_the_rest(slicecheck, base_install):
    code, results = doctor(slicecheck, **base_install)
    assert (code, results["attacks"]["status"], results["qemu"]["status"]) == (0, "skip", "skip")
    assert "pip install '.[attacks]'" in results["attacks"]["message"]


@pytest.mark.parametrize("name", [name for name, entry in COMMANDS.items() if not entry.extra])
def test_a_base_command_loads_without_the_extras(slicecheck, base_install, name):
    assert slicecheck(name, "--help", env=base_install).returncode == 0


def test_a_command_names_its_missing_extra(slicecheck, base_install):
    done = slicecheck("attack", "core-slicing", env=base_install)
    assert done.returncode == 2
    assert "pip install '.[attacks]'" in done.stderr


def test_output_goes_to_a_file_or_with_a_dash_to_standard_output(slicecheck, tmp_path):
    assert slicecheck("doctor", "--output", "report", cwd=tmp_path).stdout == ""
    assert slicecheck("doctor", "--output", "-", cwd=tmp_path).stdout == (tmp_path / "report").read_text()
