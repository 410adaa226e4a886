"""Large batches, on several cores."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import required
from slicecheck_verifier.formats import slice_token as st
from slicecheck_verifier.policy.files import policy_text
from slicecheck_verifier.testing import SliceAttester
from slicecheck_verifier.workers import spread, usable_cores

COUNT = 1100
VERIFY = ("verify", "all", "--policy", "policy.toml", "--no-freshness")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Slices that follow one another on the same cores. Only the first and the last coexisted."""
    if usable_cores() < 2:
        required.missing("this needs two cores")
    root, attester = tmp_path_factory.mktemp("batch"), SliceAttester()
    (root / "all").mkdir()
    (root / "policy.toml").write_text(policy_text(attester.policy()))
    for index in range(COUNT):
        live = [0, 1] if index == COUNT - 1 else [index and index + 1]
        attester.guest |= {st.ID: live[-1], st.LIVE: live, st.LIVE_AT_CREATION: live}
        (root / f"all/{index:04}").write_bytes(attester.token())
    return root


def test_an_overlap_between_the_ends_of_a_folder(slicecheck, folder):
    done = slicecheck(*VERIFY, "--format", "json", cwd=folder)
    results = json.loads(done.stdout)["results"]
    assert [result["subject"] for result in results] == [f"all/{index:04}" for index in range(COUNT)]
    assert [result["subject"] for result in results if result["status"] != "pass"] == ["all/0000", "all/1099"]
    assert done.returncode == 1


@pytest.mark.usefixtures("folder")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_every_core_works_and_errors_come_back():
    assert len(set(spread(lambda _: os.getpid(), range(1000 * usable_cores())))) == usable_cores()
    with pytest.raises(ZeroDivisionError):
        list(spread(lambda item: 1 / (item - 700), range(1000)))
    with pytest.raises(ChildProcessError):
        list(spread(lambda item: item == 700 and os._exit(0), range(1000)))


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_an_interruption_leaves_no_worker(folder, tmp_path, send, number):
    os.mkfifo(tmp_path / "silent")  # Holds one worker for ever.
    command = [Path(sys.executable).with_name("slicecheck"), *VERIFY, tmp_path / "silent"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, start_new_session=True) as run:
        while run.poll() is None and not Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text():
            time.sleep(0.01)
        send(run.pid, number)
        assert run.wait(30) == 130
        with pytest.raises(ProcessLookupError):
            os.killpg(run.pid, 0)
        assert run.stderr.read().strip().endswith(b"slicecheck: interrupted")


def test_a_blocked_worker_ends_with_a_killed_caller(folder, tmp_path):
    os.mkfifo(silent := tmp_path / "silent")
    command = [Path(sys.executable).with_name("slicecheck"), *VERIFY, silent]
    # Opening it returns once a worker is reading it.
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as run, silent.open("wb"):
        run.kill()
        # Every worker holds the pipe, so it ends when the last of them has.
        run.communicate(timeout=30)
        assert run.returncode == -signal.SIGKILL
