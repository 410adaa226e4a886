"""A wait ends when the machine has had its time, however busy the host is."""

import threading
import time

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
