"""Starts an emulator so that nothing is left behind, however the harness ends."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from slicecheck_attacks.errors import MachineError, PoweredOff
from slicecheck_attacks.machines.group import Group

OUTPUT_BYTES = 1 << 16
POLL_SECONDS = 0.00005
LONGEST_POLL_SECONDS = 0.01
LONG_WAIT_SECONDS = 0.5
TURN_SECONDS = 0.001


class Thread(NamedTuple):
    wants_cpu: bool
    seconds_run: float
    seconds_queued: float
    """Ready to run, with no CPU."""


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

        def queued() -> dict[str, float]:
            return {name: thread.seconds_queued for name, thread in self._threads().items()}

        poll(met, what, self._timeout, self._cancelled, queued)

    def await_turns(self) -> None:
        # Twice, since the first turn may only free a lock that another thread sleeps on.
        self._await_turn()
        self._await_turn()

    def _await_turn(self) -> None:
        due = {name: thread.seconds_run + TURN_SECONDS for name, thread in self._threads().items()}

        def all_served() -> bool:
            nonlocal due
            due = {
                name: due[name]
                for name, thread in self._threads().items()
                if thread.wants_cpu and thread.seconds_run < due.get(name, 0)
            }
            return not due

        self.wait(all_served, "every core to get a turn")

    def _threads(self) -> dict[str, Thread]:
        threads = {}
        for folder in Path(f"/proc/{self._child.pid}/task").glob("*"):
            with suppress(FileNotFoundError, ProcessLookupError):
                state = (folder / "stat").read_bytes().rpartition(b")")[2].split()[0]
                run, queued, _ = map(int, (folder / "schedstat").read_bytes().split())
                threads[folder.name] = Thread(state == b"R", run / 1e9, queued / 1e9)
        return threads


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
