"""Runs the commands of the gate's examples, as their files give them."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

import required
from sdk.test_real_firmware import slices  # noqa: F401
from serving import WITH_BYTECODE, eventually
from slicecheck_attacks.build import toolchain

EXAMPLES = Path(__file__).parents[2] / "examples"
PROGRAMS = Path(sys.executable).parent
ENVIRONMENT = os.environ | WITH_BYTECODE | {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
TWO_ATTACKS = 'version = 1\n[[attack]]\ntarget = "board.toml"\nonly = ["pmp.foreign-load", "pmp.straddle"]\n'


def copy(name, folder):
    shutil.copytree(EXAMPLES / name, folder, dirs_exist_ok=True)
    return re.findall(r"```sh ?\w*\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)


def shell(script, folder, expected=0, **variables):
    environment = ENVIRONMENT | variables
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == expected, done.stdout + done.stderr
    return done.stdout


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def firmware(tmp_path, qemu, opensbi):
    required.program("make")
    required.program("dtc", "device-tree-compiler")
    return copy("opensbi-firmware", tmp_path)


def loosen(folder):
    memory = "base = <0 0x82000000>;\n            order = "
    edit(folder / "board.dts", memory + "<24>", memory + "<25>")


def test_the_firmware_project(firmware, tmp_path):
    (script,) = firmware
    assert "gate: pass" in shell(script, tmp_path)


def test_the_workflow_passes_actionlint(tmp_path):
    program = PROGRAMS / "actionlint"
    if not program.is_file():
        required.missing(f"{program} is missing (./run test installs it)")
    shutil.copy(EXAMPLES / "ci/github.yml", tmp_path)
    shell("actionlint github.yml", tmp_path)
    edit(tmp_path / "github.yml", "cancelled()", "canceled()")
    assert "canceled" in shell("actionlint github.yml", tmp_path, 1)


def sound_then_breached(script, folder, **variables):
    (folder / "slicecheck.toml").write_text(TWO_ATTACKS)
    for code, status in enumerate(("pass", "fail")):
        shell(script, folder, code, **variables)
        assert json.loads((folder / "reports/report.json").read_text())["status"] == status
        assert "pmp.straddle" in (folder / "reports/report.html").read_text()
        if status == "pass":
            loosen(folder)


def test_the_github_workflow(firmware, tmp_path):
    *steps, upload = yaml.safe_load((EXAMPLES / "ci/github.yml").read_text())["jobs"]["gate"]["steps"]
    script = "\n".join(step["run"] for step in steps if "run" in step and "Install" not in step["name"])
    sound_then_breached(script, tmp_path, GITHUB_STEP_SUMMARY=str(tmp_path / "summary"))
    assert "straddle" in (tmp_path / "summary").read_text()
    assert json.loads((tmp_path / "reports/report.sarif").read_text())["runs"][0]["results"]
    assert all(any((tmp_path / kept).iterdir()) for kept in upload["with"]["path"].split())


def test_the_gitlab_job(firmware, tmp_path):
    job = yaml.safe_load((EXAMPLES / "ci/gitlab.yml").read_text())["slicecheck"]
    sound_then_breached("\n".join(job["script"]), tmp_path)
    assert ElementTree.parse(tmp_path / job["artifacts"]["reports"]["junit"]).findall(".//failure")
    assert all(any((tmp_path / kept).iterdir()) for kept in job["artifacts"]["paths"])


def test_the_kernel_module(tmp_path):
    gate, accept = copy("kernel-module", tmp_path)

    def build():
        flags = ("-target", "x86_64-freestanding", "-O2", "-mcmodel=kernel", "-mno-red-zone", "-fno-pic")
        toolchain.zig("cc", *flags, "-c", "hypercall.c", "-o", "hypercall.o", cwd=tmp_path)
        (tmp_path / "hypercall.o").rename(tmp_path / "hypercalls.ko")

    build()
    assert "1 waived" in shell(gate, tmp_path)
    edit(tmp_path / "hypercall.c", "\tspeculation_barrier();\n", "")
    build()
    assert "removed-mitigation" in shell(gate, tmp_path, 1)
    assert "2 waived" in shell(accept + gate, tmp_path)


def test_the_tenant(slices, tmp_path):  # noqa: F811
    nonce, attest, policy, secret, serve, fetch = copy("tenant", tmp_path)
    (tmp_path / "machine.pem").write_text(slices["a"][0].policy.trust_anchors[0].key.pem())

    def guest(name, script, expected=0, **variables):
        rooted = re.sub(r"slicecheck-guest \w+", rf"\g<0> --root {slices[name][1]}", script)
        shell(rooted, tmp_path, expected, **variables)

    shell(nonce, tmp_path)
    guest("a", attest)
    shell(policy + secret, tmp_path)
    guest("b", attest)
    shell("slicecheck gate", tmp_path, 1)

    log, environment = tmp_path / "service.log", ENVIRONMENT | {"LISTEN": "127.0.0.1:0"}
    with log.open("w") as sink:
        service = subprocess.Popen(
            serve, shell=True, cwd=tmp_path, env=environment, stderr=sink, start_new_session=True
        )
    try:
        url = eventually(lambda: re.search(r'"url": "(.*?)"', log.read_text()))[1]
        for name, code, size in (("a", 0, 64), ("b", 1, 0)):
            guest(name, fetch, code, SERVICE=url)
            assert (tmp_path / "disk.key").stat().st_size == size
    finally:
        os.killpg(service.pid, signal.SIGKILL)
        service.wait()
