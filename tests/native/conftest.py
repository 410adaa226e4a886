import fcntl
import os

import pytest

import required
from native.build import build_driver
from native.driver import Driver


@pytest.fixture(scope="session")
def gcc():
    return required.program("gcc")


@pytest.fixture(scope="session")
def driver_program(gcc, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent  # which one run's workers share
    program = folder / "native-driver"
    with program.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            build_driver(gcc, program)
    return program


@pytest.fixture
def driver(driver_program):
    """A fresh process that holds the C under test. A sanitizer's report fails the test."""
    started = Driver(driver_program)
    yield started
    started.close()
