"""Fixtures that every part's tests share."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import required
from slicecheck_attacks.errors import MachineError

HUNG_SECONDS = 600

# A shell starts a background job with SIGINT ignored, and the commands that we interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def vectors():
    """The folder of evidence made by other implementations."""
    folder = os.environ.get("SLICECHECK_VECTORS")
    if not folder or not Path(folder).is_dir():
        required.missing("SLICECHECK_VECTORS does not name a folder of test vectors")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def slicecheck(tmp_path_factory):
    """Runs the installed command as a user would, and holds every run to "never a traceback"."""
    command = Path(sys.executable).with_name("slicecheck")
    elsewhere = tmp_path_factory.mktemp("cwd")

    def run(*args, input=None, cwd=None, env=None):
        done = subprocess.run(
            [command, *map(str, args)],
            input=input or "",
            cwd=cwd or elsewhere,
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            capture_output=True,
            text=True,
            timeout=HUNG_SECONDS,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


def _emulator(program):
    from slicecheck_attacks.machines import emulator

    try:
        return emulator.find(program)
    except MachineError as error:
        required.missing(str(error))


@pytest.fixture(scope="session")
def qemu():
    """The RISC-V emulator, with its `path` and `version`."""
    return _emulator("qemu-system-riscv64")


@pytest.fixture(scope="session")
def qemu_arm():
    """The Arm emulator, likewise."""
    return _emulator("qemu-system-aarch64")


@pytest.fixture(scope="session")
def qemu_x86():
    """The x86-64 emulator, likewise."""
    return _emulator("qemu-system-x86_64")


@pytest.fixture(scope="session")
def opensbi():
    """The OpenSBI of the built-in targets. The tests expect Debian's unmodified 1.5.1."""
    from slicecheck_attacks import default_opensbi

    path = default_opensbi.path()
    if not path.is_file():
        required.missing(f"{path} is missing: {default_opensbi.ADVICE}")
    return path
