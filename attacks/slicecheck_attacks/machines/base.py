"""What the harness needs of a machine, emulated or real."""

import socket
from collections.abc import Callable
from typing import Protocol

from slicecheck_attacks.agents import Transport
from slicecheck_sdk.layout import Range


class Machine(Protocol):
    """What a machine cannot give raises a MachineError, which makes the attack inconclusive."""

    @property
    def transport(self) -> Transport: ...

    @property
    def uart(self) -> socket.socket:
        """The first serial port, if the boot plan asked for it."""

    def wait(self, condition: Callable[[], object], what: str, /) -> None:
        """Raises if the time-out passes, the machine ends or the run is cancelled."""

    def check_alive(self) -> None: ...

    def read(self, address: int, size: int) -> bytes:
        """Reads RAM from outside."""

    def write(self, address: int, data: bytes) -> None: ...

    def memory_map(self) -> dict[Range, str]:
        """The name of what lies behind each range of addresses. The ranges do not overlap."""

    def close(self) -> None: ...
