"""A wait ends when the machine has had its time, however busy the host is."""

import os
import threading
import time
from contextlib import closing

import pytest

from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.machines import process


@pytest.fixture(autouse=True)
def every_wait_is_long(monkeypatch):
    monkeypatch.setattr(process, "LONG_WAIT_SECONDS", -1)


def test_time_without_a_cpu_does_not_count():
    end = time.monotonic() + 0.3
    process.poll(
        lambda: time.monotonic() > end, "it", 0.05, threading.Event(), lambda: {"1": time.monotonic()}
    )
    assert time.monotonic() > end


def test_a_machine_that_gets_some_cpu_still_times_out():
    with pytest.raises(MachineError, match="in vain"):
        process.poll(lambda: False, "it", 0.05, threading.Event(), lambda: {"1": time.monotonic() / 2})


def test_there_is_a_last_look_after_the_harness_was_held_up():
    answers = iter([False, True])
    process.poll(lambda: time.sleep(0.05) or next(answers), "it", 0.01, threading.Event())
    assert next(answers, None) is None


def test_a_starved_core_runs_before_its_silence_is_believed(tmp_path):
    def counting(name, *politeness):
        script = f"while :; do printf . >>{name}; done"
        command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *politeness, "sh", "-c", script]
        return closing(process.Process(command, tmp_path, 60, threading.Event()))

    with counting("hog"), counting("count", "nice", "-n", "19") as starved:
        starved.wait((count := tmp_path / "count").exists, "it to start")
        for _ in range(3):
            before = count.stat().st_size
            starved.await_turns()
            assert count.stat().st_size > before
