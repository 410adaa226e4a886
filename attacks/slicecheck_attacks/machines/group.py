"""A program and all that it starts, which end with the harness even if that is killed outright."""

import fcntl
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.machines import memory_file

# The kernel ends the program itself, but not its children: a script's emulator, or make's compilers.
DIE_WITH_PARENT = ("setpriv", "--pdeathsig", "KILL")
# For those, this waits for the end of a pipe that only the harness holds.
WATCHER = ("/bin/sh", "-c", 'read _; kill -s KILL -- "-$0"')


class Group:
    def __init__(
        self, command: Sequence[str], cwd: Path, fds: Sequence[int] = (), env: Mapping[str, str] | None = None
    ) -> None:
        self._log = os.fdopen(memory_file.create("log"), "a+b", buffering=0)
        fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)
        try:
            self.leader = subprocess.Popen(
                [*DIE_WITH_PARENT, *command],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=fds,
                cwd=cwd,
                env=env,
                start_new_session=True,
            )
        except FileNotFoundError as error:
            raise MachineError(f"{error.filename} was not found: install util-linux") from error
        self._watcher = subprocess.Popen(
            [*WATCHER, str(self.leader.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def output(self, most: int) -> bytes:
        """The start of what it has printed."""
        return os.pread(self._log.fileno(), min(most, self._printed()), 0)

    def _printed(self) -> int:
        return os.fstat(self._log.fileno()).st_size

    def trim_output(self, most: int) -> None:
        """The output is in memory, which a flood would fill."""
        if self._printed() > most:
            self._log.truncate(most)

    def close(self, spare_survivors: bool = False) -> None:
        if self._log.closed:
            return
        if not spare_survivors:
            with suppress(ProcessLookupError):
                os.killpg(self.leader.pid, signal.SIGKILL)
        self.leader.wait()
        with self._watcher:
            self._watcher.kill()
        self._log.close()
