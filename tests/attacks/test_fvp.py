"""The Arm attacks over a PL011, and the FVP as a machine. Only the last test meets the real model."""

import json
import shlex
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from msgspec.structs import replace

import stand_in_fvp
from harness import copy_of, processes_with, results_of, with_status
from slicecheck_attacks import catalogue, runner
from slicecheck_attacks import target as targets
from slicecheck_attacks.build import mutants
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.machines import fvp, process, qemu
from slicecheck_attacks.rig import Rig
from slicecheck_attacks.serial_target import over_serial
from slicecheck_attacks.verdict import Verdict

JSON = "--format", "json"


def model_in(folder, script):
    program = folder / fvp.PROGRAM
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    return program


def run_by(program, name, **machine):
    """A built-in target, with this program as its FVP."""
    target = over_serial(targets.load(name))
    spec = replace(target.file.machine, model="fvp", program=str(program), arguments=(), **machine)
    return replace(target, file=replace(target.file, machine=spec))


@pytest.fixture(scope="module")
def usual(slicecheck, qemu_arm):
    return results_of(slicecheck("attack", "bareslice", *JSON))


def test_the_arm_matrix_gives_the_same_verdicts_over_serial(slicecheck, usual):
    results = results_of(slicecheck("attack", "bareslice", "--transport", "serial", *JSON))
    assert results.keys() == usual.keys()
    assert not [result for name, result in results.items() if result["status"] != usual[name]["status"]]
    assert {"gpt", "ipi", "attest"} <= {name.split(".")[0] for name in with_status(results, "pass")}


@pytest.mark.parametrize(("mutant", "family"), [("granule-too-many", "gpt.*"), ("as-published", "ipi.*")])
def test_a_mutant_is_breached_over_serial(slicecheck, qemu_arm, mutant, family):
    done = slicecheck("attack", "bareslice", "--transport", "serial", "--mutant", mutant, "--only", family)
    assert done.returncode == 1, done.stdout


def test_the_fvp_firmware_builds_for_its_own_board(slicecheck, tmp_path):
    rig = Rig.build(targets.load("bareslice-fvp"))
    for_qemu = Rig.build(targets.load(str(copy_of("bareslice-fvp", tmp_path, '"BOARD_FVP"', ""))))
    assert rig.files["monitor"].read_bytes() != for_qemu.files["monitor"].read_bytes()
    assert slicecheck("build", "bareslice-fvp").returncode == 0


def test_the_fvp_target_fits_the_model_and_explains_what_it_lacks():
    target = targets.load("bareslice-fvp")
    for span in (target.layout.ram, *(device.window() for device in target.layout.devices)):
        assert any(region.covers(span) for region in fvp.MEMORY_MAP), span
    able = Rig.build(target).capabilities
    lacking = [a.id for a in catalogue.select([]) if a.isa in (None, "aarch64") and set(a.needs) - able]
    assert not [name for name in lacking if not target.excuse(name)]


def test_a_missing_model_is_never_a_pass(slicecheck, tmp_path):
    done = slicecheck("attack", "bareslice-fvp", env={"PATH": tmp_path})
    assert (done.returncode, fvp.PROGRAM in done.stderr) == (3, True)
    absent = results_of(slicecheck("doctor", *JSON, env={"PATH": tmp_path}))["fvp"]
    model_in(tmp_path, "exit 1")
    present = results_of(slicecheck("doctor", *JSON, env={"PATH": tmp_path}))["fvp"]
    assert (absent["status"], present["status"]) == ("skip", "pass")
    assert all("not been run on the real model" in result["message"] for result in (absent, present))


@pytest.mark.parametrize(
    "argument", ["bp.hostbridge.userNetworking=1", "cluster0.cpu0.semihosting-enable=1", "--iris-server"]
)
def test_the_model_stays_cut_off(slicecheck, tmp_path, argument):
    path = copy_of("bareslice-fvp", tmp_path, "[machine]", f'[machine]\narguments = ["-C", "{argument}"]')
    done = slicecheck("attack", path)
    assert (done.returncode, f"{argument} is not allowed" in done.stderr) == (2, True)


@pytest.fixture
def on_stand_in(tmp_path, qemu_arm):
    on_qemu = targets.load("bareslice")
    command = qemu.command_line(on_qemu, list(on_qemu.file.machine.arguments))
    (tmp_path / "qemu.json").write_text(json.dumps(command))
    script = shlex.join([sys.executable, stand_in_fvp.__file__, str(tmp_path)])
    return run_by(model_in(tmp_path, f'exec {script} "$@"'), "bareslice")


@pytest.mark.parametrize(
    ("mutant", "attacks", "verdict"),
    [
        (None, ["lifecycle.spinning", "lifecycle.registers", "lifecycle.asleep"], Verdict.CONTAINED),
        ("stop-last-core-only", ["lifecycle.spinning"], Verdict.BREACHED),
        ("registers-not-scrubbed", ["lifecycle.registers"], Verdict.BREACHED),
    ],
)
def test_stopped_cores_are_judged_without_reading_ram_from_outside(on_stand_in, mutant, attacks, verdict):
    rig = Rig.build(on_stand_in, mutant and mutants.find(on_stand_in, mutant))
    assert runner.verdicts(runner.run(rig, catalogue.select(attacks))) == dict.fromkeys(attacks, verdict)


def test_a_stand_in_is_loaded_reached_and_reaped(tmp_path, on_stand_in):
    target = on_stand_in
    with Rig.build(target).boot() as booted:
        launch = json.loads((tmp_path / "launch.json").read_text())
        guest = target.layout.guests[0]
        booted.agents.write(guest.core, guest.memory[0].end - 8, b"\x7e\x7d\xff\r\n\0##")
        assert booted.agents.read(guest.core, guest.memory[0].end - 8, 8) == b"\x7e\x7d\xff\r\n\0##"
        assert Path(f"/proc/{launch['pid']}").exists()
    assert not Path(f"/proc/{launch['pid']}").exists()
    assert sum(word.endswith(".semihosting-enable=0") for word in launch["arguments"]) == 8


@pytest.mark.parametrize(
    ("script", "message"),
    [("echo no licence; exit 1", "status 1: no licence"), ("sleep 60; exit", "in vain for the FVP to name")],
)
def test_a_model_that_does_not_start_is_an_error_and_is_reaped(tmp_path, script, message):
    target = run_by(model_in(tmp_path, script), "bareslice-fvp", timeout=0.5)
    with pytest.raises(MachineError, match=message):
        fvp.Fvp(target, qemu.BootPlan(), threading.Event())
    assert not processes_with(str(tmp_path))


def test_the_model_dies_with_the_harness(tmp_path):
    model = model_in(tmp_path, f'exec {sys.executable} -c "import time; time.sleep(60)" "$0" "$@"')
    path = copy_of("bareslice-fvp", tmp_path, "[machine]", f'[machine]\nprogram = "{model}"')
    command = [sys.executable, "-m", "slicecheck", "attack", path, "--only", "gpt.*"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as harness:
        try:
            process.poll(lambda: processes_with(str(model)), "the model", 120, threading.Event())
        finally:
            harness.kill()
    process.poll(lambda: not processes_with(str(model)), "the model to end", 10, threading.Event())


@pytest.mark.skipif(not shutil.which(fvp.PROGRAM), reason=f"{fvp.PROGRAM} is not on PATH; only Arm has it")
def test_the_real_model_agrees_with_qemu(slicecheck, usual):
    results = results_of(slicecheck("attack", "bareslice-fvp", *JSON))
    assert not with_status(results, "fail")
    for name in with_status(results, "inconclusive"):
        assert "RAM cannot be read from outside" in json.dumps(results[name])
    assert {name for name in with_status(usual, "pass") if name.startswith("gpt.")} <= with_status(
        results, "pass"
    )
