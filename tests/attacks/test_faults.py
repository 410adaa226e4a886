"""An emulator that misbehaves is never a pass, and is never left running."""

import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import closing
from pathlib import Path

import pytest

from harness import copy_of, processes_with, results_of, with_status
from slicecheck_attacks.machines.group import Group

SLICECHECK = Path(sys.executable).with_name("slicecheck")


def fake_qemu(folder, version, script):
    program = folder / "qemu-system-riscv64"
    program.write_text(
        f'#!/bin/bash\n[ "$1" != --version ] || exec echo QEMU emulator version {version}\n{script}\n'
    )
    program.chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("command", [("attack", "core-slicing"), ("demo",)])
def test_missing_or_old(slicecheck, tmp_path, command):
    done = slicecheck(*command, env={"PATH": tmp_path})
    assert (done.returncode, "was not found" in done.stderr) == (3, True)
    done = slicecheck(*command, env=fake_qemu(tmp_path, "7.2.0", "exit 0"))
    assert (done.returncode, "is QEMU 7.2.0" in done.stderr) == (3, True)


@pytest.mark.parametrize("target", ["core-slicing", "opensbi-domains"])
@pytest.mark.parametrize(
    ("script", "said"), [("exit 0", "QEMU"), ("echo no TCG >&2; kill -ABRT $$", "no TCG")]
)
def test_crashed(slicecheck, opensbi, tmp_path, target, script, said):
    done = slicecheck("attack", target, "--only", "pmp.*", env=fake_qemu(tmp_path, "10.9.9", script))
    assert done.returncode == 3
    assert said in done.stdout
    assert "PASS" not in done.stdout


@pytest.mark.parametrize("name", ["core-slicing", "opensbi-domains"])
def test_hung(slicecheck, opensbi, tmp_path, name):
    marker = str(uuid.uuid4())
    target = copy_of(name, tmp_path, "[machine]", "[machine]\ntimeout = 0.3")
    done = slicecheck(
        "attack", target, env=fake_qemu(tmp_path, "10.9.8", f"(exec -a {marker} sleep 600) & wait")
    )
    assert done.returncode == 3
    assert "0.3 s" in done.stdout
    eventually(lambda: not processes_with(marker))


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_emulator(qemu, tmp_path, sent):
    marker = str(uuid.uuid4())
    # With -S the machine never starts, so the run lasts until the signal.
    target = copy_of(
        "core-slicing", tmp_path, "arguments = [", f'timeout = 600\narguments = ["-S", "-name", "{marker}", '
    )
    with subprocess.Popen([SLICECHECK, "attack", target], stderr=subprocess.PIPE, text=True) as run:
        try:
            eventually(lambda: processes_with(f"{qemu.path}\0-nodefaults") and processes_with(marker))
            time.sleep(0.3)
            run.send_signal(sent)
            assert run.wait(30) in (130, -signal.SIGKILL)
            assert "Traceback" not in run.stderr.read()
        finally:
            run.kill()
    eventually(lambda: not processes_with(marker))


def test_a_killed_run_leaves_no_emulator_behind_a_script(tmp_path):
    marker = str(uuid.uuid4())
    wrapped = os.environ | fake_qemu(tmp_path, "10.9.7", f"(exec -a {marker} sleep 600) & wait")
    with subprocess.Popen(
        [SLICECHECK, "attack", "core-slicing", "--only=pmp.foreign-load"], env=wrapped
    ) as run:
        eventually(lambda: processes_with(marker))
        time.sleep(0.3)
        run.kill()
    eventually(lambda: not processes_with(marker))


def test_a_flood_of_output_is_not_kept():
    with closing(Group(["head", "-c", "1000000", "/dev/zero"], Path())) as group:
        while group.leader.poll() is None:
            group.trim_output(10)
        group.trim_output(10)
        assert group.output(1 << 30) == bytes(10)


# Runs a genuine attack, on a machine that goes wrong part of the way through.
SABOTAGE = """
import os, signal
from pathlib import Path
from slicecheck_attacks.api import *

def cross(session):
    guest, victim = session.layout.guests[:2]
    session.attempt([trespass(session, guest.core, ops.load(victim.memory[0].base), victim)])

def emulator(sent):
    for child in Path("/proc/thread-self/children").read_text().split():
        if "qemu" in Path(f"/proc/{child}/comm").read_text():
            os.kill(int(child), sent)

def lie(session, change):
    transport = session.booted.machine.transport
    honest = transport.collect
    transport.collect = lambda core: change(honest(core))

def every(*outcome):
    return lambda answers: ops.OUTCOME.pack(*outcome) * (len(answers) // ops.OUTCOME.size)

FAULTS = {
    "none": lambda session: None,
    "killed": lambda session: emulator(signal.SIGKILL),
    "ended": lambda session: emulator(signal.SIGTERM),
    "frozen": lambda session: emulator(signal.SIGSTOP),
    "all-trap": lambda session: lie(session, every(1, 5, session.layout.guests[1].memory[0].base)),
    "all-zero": lambda session: lie(session, every(0, 0, 0)),
    "silent": lambda session: lie(session, lambda answers: b""),
}
for name, fault in FAULTS.items():
    @attack(f"own.{name}", "T1", destructive=True)
    def sabotaged(session, fault=fault):
        "A fault."
        cross(session)
        fault(session)
        cross(session)
    globals()[name] = sabotaged
del sabotaged

@attack("cover.up", "T1")
def cover_up(session):
    "The attacker's agent reports the expected fault for a store that got through."
    guest, victim = session.layout.guests[:2]
    transport, address = session.booted.machine.transport, victim.memory[0].base
    honest, fault = transport.collect, every(1, 7, address)
    transport.collect = lambda core: fault(honest(core)) if core == guest.core else honest(core)
    session.attempt([trespass(session, guest.core, ops.store(address, 0x1234), victim)])
"""


def sabotaged(slicecheck, folder, *options):
    (folder / "faults.py").write_text(SABOTAGE)
    target = copy_of(
        "core-slicing", folder, "arguments = [", f'timeout = 8\narguments = ["-name", "{folder}", '
    )
    done = slicecheck("attack", target, "--attacks=faults.py", "--format=json", *options, cwd=folder)
    assert not processes_with(str(folder))
    return done.returncode, results_of(done)


def test_a_machine_or_an_agent_that_goes_wrong_in_mid_run(slicecheck, qemu, tmp_path):
    code, results = sabotaged(slicecheck, tmp_path, "--only=own")
    assert (code != 0, len(results), with_status(results, "pass")) == (True, 7, {"own.none"})
    assert "killed by signal 9" in results["own.killed"]["message"]
    assert "8 s in vain" in results["own.frozen"]["message"]
    assert "control (owner) failed" in results["own.all-trap"]["message"]


def test_the_victim_gives_the_lie_to_an_attacker(slicecheck, qemu, tmp_path):
    code, results = sabotaged(slicecheck, tmp_path, "--only=cover", "--mutant=page-too-large")
    assert (code, "the victim saw" in results["cover.up"]["message"]) == (1, True)
