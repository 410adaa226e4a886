"""Runs checks side by side, each as a process of our own command, and leaves none behind."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from slicecheck import exits
from slicecheck.report import merge
from slicecheck.report.model import Report

POLL_SECONDS = 0.01
GRACE_SECONDS = 5
ERROR_PREFIX = "slicecheck: "
# With it, the kernel stops a job even if we are killed outright.
END_WITH_PARENT = ("setpriv", "--pdeathsig", "TERM")

Outcome = Report | str
"""A check's report, or why there is none."""


@dataclass(frozen=True, eq=False)
class Command:
    label: str
    arguments: Sequence[str]
    """The subcommand, then its options and operands."""
    place: str = ""
    """Where the user wrote it. With one, bad usage stops every command; without, it is this one's outcome."""


class _Child:
    def __init__(self, command: Command, folder: Path, scratch: Path, say: Callable[[str], None]) -> None:
        self.command, self._say = command, say
        self._started, self._error, self._unfinished_line = time.monotonic(), "", b""
        self._report, log = scratch.with_suffix(".json"), scratch.with_suffix(".log")
        guard = END_WITH_PARENT if shutil.which(END_WITH_PARENT[0]) else ()
        # -P, or a file in the user's project could stand in for one of our modules.
        program = [sys.executable, "-P", "-m", "slicecheck"]
        name, *rest = command.arguments
        with log.open("wb") as sink:
            self._process = subprocess.Popen(
                [*guard, *program, name, "--format=json", f"--output={self._report}", *rest],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,  # Ctrl-C and then our signal would interrupt its cleaning up.
            )
        self._log = log.open("rb")

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def _relay_progress(self) -> None:
        *lines, self._unfinished_line = (self._unfinished_line + self._log.read()).split(b"\n")
        for line in map(os.fsdecode, lines):
            if line.startswith(ERROR_PREFIX):
                self._error = line.removeprefix(ERROR_PREFIX)
            elif line:
                self._say(f"{self.command.label}: {line}")

    def outcome(self, timeout: int | None) -> Outcome | None:
        """None while it runs. A report counts only if the exit code agrees with it."""
        code = self._process.poll()
        self._relay_progress()
        if code is None:
            return f"it was stopped after {timeout} s" if timeout and self.seconds > timeout else None
        if code == exits.Exit.USAGE and self._error and self.command.place:
            raise exits.UsageError(f"{self.command.place}: {self._error}")
        if code < 0:
            return f"it was killed by signal {-code}"
        with suppress(OSError, exits.UsageError):
            report = merge.read(self._report)
            if code == exits.for_status(report.status):
                return self._with_replay(report)
        return self._error or f"it exited with {code}, and left no report that agrees"

    def _with_replay(self, report: Report) -> Report:
        """Whoever reads a red build never typed the command behind it."""
        again = shlex.join(["slicecheck", *self.command.arguments])
        for result in report.results:
            if result.status in ("fail", "inconclusive") and not result.details.get("replay"):
                result.details["replay"] = again
        return report

    def stop(self) -> None:
        """SIGTERM lets it stop its emulators and compilers."""
        self._process.terminate()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(GRACE_SECONDS)
        finally:
            self._process.kill()
            self._process.wait()
            self._log.close()


def run(
    commands: Sequence[Command], folder: Path, at_once: int, timeout: int | None, say: Callable[[str], None]
) -> list[Outcome]:
    waiting, outcomes = deque(commands), dict[Command, Outcome]()
    running: list[_Child] = []
    # A new folder, so that whatever is read was written just now.
    with TemporaryDirectory(prefix="slicecheck-") as scratch, ExitStack() as children:
        while waiting or running:
            while waiting and len(running) < at_once:
                running.append(_Child(waiting.popleft(), folder, Path(scratch, str(len(waiting))), say))
                children.callback(running[-1].stop)
            time.sleep(POLL_SECONDS)
            for child in tuple(running):
                if (outcome := child.outcome(timeout)) is not None:
                    child.stop()
                    running.remove(child)
                    outcomes[child.command] = outcome
                    count = f"[{len(outcomes)}/{len(commands)}]"
                    say(f"{count} {child.command.label}: ended after {child.seconds:.1f} s")
    return [outcomes[command] for command in commands]
