"""A slice's life through the manager's calls. "monitor" gives its state, then the plans, starts and stops."""

import pytest

from native import machine
from native.machine import CREATED, FREE, MANAGER, MANAGER_END, RUNNING, STARTING, Refusal, Request

CREATE, START, STOP = 3, 4, 5
REQUEST = Request().pack()


@pytest.fixture
def call(driver):
    machine.reset(driver)
    machine.fill_memory(driver, REQUEST.ljust(machine.MANAGER_SIZE - len(REQUEST), b"\0") + REQUEST)
    return lambda number, argument, monitor=Refusal.ACCEPTED: driver("call", number, argument, monitor)


def test_a_slice_is_created_started_once_and_stopped_once(driver, call):
    assert call(CREATE, MANAGER) == [Refusal.ACCEPTED, 1]
    assert call(CREATE, MANAGER) == [Refusal.OVERLAP, 0]
    assert driver("monitor") == [CREATED, 1, 0, 0]
    assert [call(START, 1), call(START, 1)] == [[Refusal.ACCEPTED, 0], [Refusal.WRONG_STATE, 0]]
    assert driver("monitor") == [RUNNING, 1, 1, 0]
    assert [call(STOP, 1), call(STOP, 1)] == [[Refusal.ACCEPTED, 0], [Refusal.NO_SUCH_SLICE, 0]]
    assert driver("monitor") == [FREE, 1, 1, 1]


def test_a_request_must_lie_wholly_in_the_managers_memory(call):
    last = MANAGER_END - len(REQUEST)
    for address in (0, MANAGER - 1, last + 1, MANAGER_END, 2**64 - 8):
        assert call(CREATE, address) == [Refusal.BAD_ADDRESS, 0]
    assert call(CREATE, last) == [Refusal.ACCEPTED, 1]


def test_unknown_calls_and_slices_are_refused(driver, call):
    call(CREATE, MANAGER)
    assert {call(number, 1)[0] for number in (0, 6, 2**32 + STOP)} == {Refusal.BAD_CALL}
    answers = {call(number, other)[0] for number in (START, STOP) for other in (0, 2, 2**32 + 1)}
    assert answers == {Refusal.NO_SUCH_SLICE}
    assert driver("monitor") == [CREATED, 1, 0, 0]


def test_a_slice_that_never_ran_frees_its_resources_without_a_stop(driver, call):
    assert call(CREATE, MANAGER, Refusal.TOO_MANY_FILTERS) == [Refusal.TOO_MANY_FILTERS, 0]
    assert call(CREATE, MANAGER) == [Refusal.ACCEPTED, 2]
    assert call(STOP, 2) == [Refusal.ACCEPTED, 0]
    assert driver("monitor") == [FREE, 2, 0, 0]


def test_resources_stay_taken_while_a_core_may_still_be_running(driver, call):
    call(CREATE, MANAGER)
    for number in (START, STOP):
        assert call(number, 1, Refusal.CORE_SILENT) == [Refusal.CORE_SILENT, 0]
        assert call(CREATE, MANAGER) == [Refusal.OVERLAP, 0]
    assert call(START, 1) == [Refusal.WRONG_STATE, 0]
    assert driver("monitor") == [STARTING, 1, 1, 1]
    assert [call(STOP, 1), call(CREATE, MANAGER)] == [[Refusal.ACCEPTED, 0], [Refusal.ACCEPTED, 2]]
