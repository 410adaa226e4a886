"""Finds a QEMU that is new enough."""

import functools
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from slicecheck_attacks.errors import MachineError

OLDEST_MAJOR_VERSION = 10
VERSION_SECONDS = 10
ADVICE = "on Debian 12 or 13, `./run demo` in a clone installs it"


class Emulator(NamedTuple):
    path: Path
    version: str


def find(program: str) -> Emulator:
    """`program` is a name to look up on PATH, or a path."""
    path = shutil.which(program)
    if path is None:
        raise MachineError(f"{program} was not found: install QEMU {OLDEST_MAJOR_VERSION} or later; {ADVICE}")
    return _identify(Path(path))


@functools.cache
def _identify(path: Path) -> Emulator:
    try:
        banner = subprocess.run(
            [path, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=VERSION_SECONDS,
            check=False,
        ).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MachineError(f"{path} does not run: {error}") from error
    match = re.search(rb"version ((\d+)\.[\d.]+)", banner)
    if match is None:
        raise MachineError(f"{path} --version does not name a QEMU version")
    version = match[1].decode()
    if int(match[2]) < OLDEST_MAJOR_VERSION:
        raise MachineError(
            f"{path} is QEMU {version}, and {OLDEST_MAJOR_VERSION} or later is needed; {ADVICE}"
        )
    return Emulator(path, version)
