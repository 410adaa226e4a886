"""A machine outside the harness: a serial port, and a command that resets it."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from slicecheck_attacks.errors import MachineError, TargetError
from slicecheck_attacks.machines import process, tree_map
from slicecheck_attacks.machines.base import BootPlan, Sealed
from slicecheck_attacks.machines.serial_line import SerialLine
from slicecheck_attacks.target import BoardSpec, Target
from slicecheck_sdk.layout import Range

QUEUE_SECONDS = 0.05
_users: dict[Path, int] = {}
"""The thread that has each port."""


@contextmanager
def _sole_use(port: Path, cancelled: threading.Event) -> Iterator[None]:
    """Emulators run side by side, but boots of a board take turns."""
    me = threading.get_ident()
    if _users.get(port) == me:
        raise MachineError("this needs a second machine, and there is one board")
    while _users.setdefault(port, me) != me:
        if cancelled.wait(QUEUE_SECONDS):
            raise MachineError("interrupted")
    try:
        yield
    finally:
        del _users[port]


class Board(Sealed):
    name = "a board"

    def __init__(self, target: Target, spec: BoardSpec, plan: BootPlan, cancelled: threading.Event) -> None:
        # Imported here, since most runs have no board.
        import serial

        if plan.plugins or plan.uart:
            raise MachineError("a board has no modelled devices, and its serial port is the agents' alone")
        self._target, self._cancelled = target, cancelled
        self._map = tree_map.read(target.locate(spec.device_tree))
        path = target.locate(spec.port)
        with ExitStack() as resources:
            resources.enter_context(_sole_use(path, cancelled))
            try:
                port = resources.enter_context(serial.Serial(str(path), spec.baud, exclusive=True))
            except (serial.SerialException, ValueError) as error:
                raise TargetError(f"{target.name}: cannot use the port {spec.port}: {error}") from error
            self._reset(spec, plan)
            port.reset_input_buffer()
            self.transport = SerialLine(port.fileno(), self.wait, spec.baud)
            self._resources = resources.pop_all()

    def _reset(self, spec: BoardSpec, plan: BootPlan) -> None:
        with tempfile.TemporaryDirectory(prefix="slicecheck-") as folder:
            for address, data in plan.contents:
                Path(folder, f"{address:#x}.bin").write_bytes(data)
            command = [word.replace("{contents}", folder) for word in (*spec.reset, *plan.arguments)]
            cwd, timeout = self._target.path.parent, self._target.file.machine.timeout
            reset = process.Process(command, cwd, timeout, self._cancelled, name="the reset command")
            try:
                reset.wait(reset.succeeded, "the reset command to end")
            finally:
                # One that worked may have left a program that keeps the board running.
                reset.close(spare_survivors=reset.succeeded())

    def close(self) -> None:
        self._resources.close()

    def wait(self, condition: Callable[[], object], what: str) -> None:
        process.poll(condition, what, self._target.file.machine.timeout, self._cancelled)

    def await_turns(self) -> None:
        """Real cores wait for no host."""

    def check_alive(self) -> None:
        """A board shows that it is alive only by answering."""
        self.transport.check_answering()

    def memory_map(self) -> dict[Range, str]:
        return self._map
