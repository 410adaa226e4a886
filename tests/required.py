"""Things that tests need from the machine: a named skip for a user, a failure in CI."""

import os
import shutil
from pathlib import Path
from typing import NoReturn

import pytest


def missing(reason: str) -> NoReturn:
    """End the test or fixture for want of something. `reason` names it and says how to get it."""
    __tracebackhide__ = True
    if os.environ.get("CI") == "true":
        pytest.fail(f"required in CI: {reason}", pytrace=False)
    pytest.skip(reason)


def program(name: str, package: str | None = None) -> Path:
    """The path of a program on PATH."""
    found = shutil.which(name)
    if found is None:
        missing(f"{name} is not on PATH (Debian package {package or name})")
    return Path(found)
