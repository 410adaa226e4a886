"""Starts an emulator so that nothing is left behind, however the harness ends."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from slicecheck_attacks.errors import MachineError, PoweredOff
from slicecheck_attacks.machines.group import Group

OUTPUT_BYTES = 1 << 16
POLL_SECONDS = 0.00005
LONGEST_POLL_SECONDS = 0.01
LONG_WAIT_SECONDS = 0.5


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
        self._group = Group(command, cwd, fds)
        self._child = self._group.leader

    def close(self, spare_survivors: bool = False) -> None:
        self._group.close(spare_survivors)

    def succeeded(self) -> bool:
        return self._child.poll() == 0

    def output(self) -> str:
        """The start of what it has printed."""
        return self._group.output(OUTPUT_BYTES).decode(errors="replace")

    def check_alive(self) -> None:
        if (status := self._child.poll()) is not None:
            said = self.output().strip()[:2000]
            how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            raise (MachineError if status else PoweredOff)(
                f"{self._name} {how}" + (said and f": {said.splitlines()[0]}")
            )

    def wait(self, condition: Callable[[], object], what: str) -> None:
        def met() -> object:
            self._group.trim_output(OUTPUT_BYTES)
            ended = self._child.poll() is not None
            if not (result := condition()) and ended:
                self.check_alive()
            return result

        poll(met, what, self._timeout, self._cancelled, self._queued)

    def _queued(self) -> dict[str, float]:
        """For each thread, the seconds for which it has been ready to run and has had no CPU."""
        seconds = {}
        with suppress(FileNotFoundError, ProcessLookupError):
            for thread in Path(f"/proc/{self._child.pid}/task").iterdir():
                seconds[thread.name] = int((thread / "schedstat").read_text().split()[1]) / 1e9
        return seconds


def poll(
    condition: Callable[[], object],
    what: str,
    timeout: float,
    cancelled: threading.Event,
    queued: Callable[[], Mapping[str, float]] = dict,
) -> None:
    """Time for which a busy host has kept a thread `queued` does not count towards the timeout."""
    start, waited, excused = time.monotonic(), 0.0, 0.0
    before: Mapping[str, float] | None = None
    # The clock is read before the condition, so there is always a look after the time is up.
    while not condition():
        if before is None and waited > LONG_WAIT_SECONDS:
            before = queued()
        if before and waited > timeout + excused:
            delays = (seconds - before.get(thread, 0) for thread, seconds in queued().items())
            excused = max(delays, default=0)
        if waited > timeout + excused:
            raise MachineError(f"waited {timeout:g} s in vain for {what}")
        if cancelled.is_set():
            raise MachineError("interrupted")
        time.sleep(min(POLL_SECONDS + waited / 16, LONGEST_POLL_SECONDS))
        waited = time.monotonic() - start
