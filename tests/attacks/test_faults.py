"""An emulator that misbehaves is never a pass, and is never left running."""

import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

from harness import copy_of, processes_with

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
