"""Starts an emulator so that nothing is left behind, however the harness ends."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from slicecheck_attacks.errors import MachineError, PoweredOff

# The kernel ends the emulator even if the harness is killed outright.
DIE_WITH_PARENT = ("setpriv", "--pdeathsig", "KILL")
OUTPUT_BYTES = 1 << 16
POLL_SECONDS = 0.00005
LONGEST_POLL_SECONDS = 0.01


class Process:
    def __init__(
        self,
        command: Sequence[str],
        cwd: Path,
        timeout: float,
        cancelled: threading.Event,
        fds: Sequence[int] = (),
        name: str = "QEMU",
    ) -> None:
        self._timeout, self._cancelled, self._name = timeout, cancelled, name
        self._log = os.fdopen(os.memfd_create("log"), "r+b")
        try:
            self._child = subprocess.Popen(
                [*DIE_WITH_PARENT, *command],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=fds,
                cwd=cwd,
                start_new_session=True,
            )
        except FileNotFoundError as error:
            raise MachineError(f"{error.filename} was not found: install util-linux") from error

    def close(self) -> None:
        if self._child.returncode is None:
            # The whole group, in case the emulator is a script that started another program.
            os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()
        self._log.close()

    def succeeded(self) -> bool:
        return self._child.poll() == 0

    def output(self) -> str:
        """The start of what it has printed."""
        return os.pread(self._log.fileno(), OUTPUT_BYTES, 0).decode(errors="replace")

    def check_alive(self) -> None:
        if (status := self._child.poll()) is not None:
            said = self.output().strip()[:2000]
            how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            raise (MachineError if status else PoweredOff)(
                f"{self._name} {how}" + (said and f": {said.splitlines()[0]}")
            )

    def wait(self, condition: Callable[[], object], what: str) -> None:
        def met() -> object:
            ended = self._child.poll() is not None
            if not (result := condition()) and ended:
                self.check_alive()
            return result

        poll(met, what, self._timeout, self._cancelled)


def poll(condition: Callable[[], object], what: str, timeout: float, cancelled: threading.Event) -> None:
    start = time.monotonic()
    while not condition():
        waited = time.monotonic() - start
        if waited > timeout:
            raise MachineError(f"waited {timeout:g} s in vain for {what}")
        if cancelled.is_set():
            raise MachineError("interrupted")
        time.sleep(min(POLL_SECONDS + waited / 16, LONGEST_POLL_SECONDS))
