"""What the harness needs of a machine, emulated or real."""

import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from slicecheck_attacks.agents import Transport
from slicecheck_attacks.errors import MachineError, TargetError
from slicecheck_attacks.target import Target
from slicecheck_sdk.layout import Range

Wait = Callable[[Callable[[], object], str], None]


@dataclass
class BootPlan:
    arguments: list[str] = field(default_factory=list)
    contents: list[tuple[int, bytes]] = field(default_factory=list)
    """What is in RAM at power-on, by address."""
    plugins: list[Callable[[int], str]] = field(default_factory=list)
    """Each gives a -plugin argument, from the number of RAM's file descriptor."""
    fds: list[int] = field(default_factory=list)
    """Other files that the plugins use."""
    uart: bool = False
    """Whether the machine's `uart` is connected to its first serial port."""


class Machine(Protocol):
    """What a machine cannot give raises a MachineError, which makes the attack inconclusive."""

    @property
    def transport(self) -> Transport: ...

    @property
    def uart(self) -> socket.socket:
        """The first serial port, if the boot plan asked for it."""

    def wait(self, condition: Callable[[], object], what: str, /) -> None:
        """Raises if the time-out passes, the machine ends or the run is cancelled."""

    def await_turns(self) -> None:
        """Until every core that wants to run has run. On a busy host, silence proves nothing before that."""

    def check_alive(self) -> None: ...

    def read(self, address: int, size: int) -> bytes:
        """Reads RAM from outside."""

    def write(self, address: int, data: bytes) -> None: ...

    def memory_map(self) -> dict[Range, str]:
        """The name of what lies behind each range of addresses. The ranges do not overlap."""

    def close(self) -> None: ...


class Sealed:
    """A machine whose one way in is the agents' serial line."""

    name: str

    @property
    def uart(self) -> socket.socket:
        raise MachineError(f"{self.name}'s serial port is the agents' alone")

    def read(self, address: int, size: int) -> bytes:
        raise MachineError(f"{self.name}'s RAM cannot be read from outside")

    def write(self, address: int, data: bytes) -> None:
        raise MachineError(f"{self.name}'s RAM cannot be written from outside")


def program_name(target: Target, usual: str) -> str:
    """The emulator's path, or a name to look up on PATH."""
    program = target.file.machine.program or usual
    return str(target.locate(program)) if "/" in program else program


def offset_in(ram: Range, address: int, size: int) -> int:
    if size and not ram.covers(Range(address, size)):
        raise TargetError(f"{Range(address, size)} is outside the machine's RAM ({ram})")
    return address - ram.base
