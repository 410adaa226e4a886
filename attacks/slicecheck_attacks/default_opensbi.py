"""The OpenSBI that is booted where a user names none."""

import os
from pathlib import Path

VARIABLE = "SLICECHECK_OPENSBI"
IN_TARGET_FILE = "{default-opensbi}"
DEBIANS = "/usr/lib/riscv64-linux-gnu/opensbi/generic/fw_dynamic.bin"
ADVICE = f"set {VARIABLE} to an OpenSBI fw_dynamic.bin, or leave it unset and install Debian's opensbi"


def path() -> Path:
    return Path(os.environ.get(VARIABLE) or DEBIANS).absolute()
