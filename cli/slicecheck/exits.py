"""The only place where results and errors become exit codes."""

import errno
from enum import IntEnum

from slicecheck.report.model import Status
from slicecheck_attacks.errors import HarnessError, TargetError
from slicecheck_scan.errors import ScanError
from slicecheck_verifier.errors import VerifierError

DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


class Exit(IntEnum):
    PASSED = 0
    FAILED = 1
    USAGE = 2
    INCONCLUSIVE = 3
    INTERRUPTED = 130


class UsageError(Exception):
    """The command line asks for something that cannot be done."""


def for_status(status: Status) -> Exit:
    return {"pass": Exit.PASSED, "fail": Exit.FAILED}.get(status, Exit.INCONCLUSIVE)


def for_error(error: Exception) -> tuple[Exit, str]:
    """The exit code and the one line to print. A fault of our own must not look like a verdict."""
    if isinstance(error, UsageError | VerifierError | TargetError | ScanError):
        return Exit.USAGE, str(error)
    if isinstance(error, OSError) and error.filename is not None:
        code = Exit.INCONCLUSIVE if error.errno in DISK_FAULTS else Exit.USAGE
        return code, f"{error.filename}: {error.strerror}"
    if type(error).__name__ == "BrokenProcessPool":  # By name, since its module is slow to import.
        return Exit.INCONCLUSIVE, "a worker process died before it had finished"
    if isinstance(error, HarnessError | OSError):
        return Exit.INCONCLUSIVE, str(error)
    return Exit.INCONCLUSIVE, f"internal error: {error!r} (set SLICECHECK_DEBUG=1 for a traceback)"
