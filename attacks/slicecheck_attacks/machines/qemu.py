"""One QEMU process: TCG only, no network, and RAM that the host shares."""

import mmap
import os
import shlex
import socket
import threading
from contextlib import ExitStack, closing
from pathlib import Path

from slicecheck_attacks.agents import Transport
from slicecheck_attacks.build import cache
from slicecheck_attacks.errors import TargetError
from slicecheck_attacks.machines import emulator, memory_file, monitor
from slicecheck_attacks.machines.base import BootPlan, offset_in, program_name
from slicecheck_attacks.machines.mailbox import Mailbox
from slicecheck_attacks.machines.process import Process
from slicecheck_attacks.machines.serial_line import SerialLine
from slicecheck_attacks.target import Target
from slicecheck_sdk.layout import Range

CUT_OFF = shlex.split("-nodefaults -no-user-config -nic none -display none -accel tcg -no-reboot")


def program_of(target: Target) -> emulator.Emulator:
    return emulator.find(program_name(target, target.isa.emulator))


def command_line(target: Target, arguments: list[str]) -> list[str]:
    size = ("-smp", str(target.layout.cores), "-m", f"{target.layout.ram.size}B")
    return [str(program_of(target).path), *CUT_OFF, *size, *arguments]


class Qemu:
    def __init__(self, target: Target, plan: BootPlan, cancelled: threading.Event) -> None:
        self._ram_range, self._timeout = target.layout.ram, target.file.machine.timeout
        with ExitStack() as resources:
            # Files without names: there is nothing to clean up after a crash.
            ram = resources.enter_context(os.fdopen(memory_file.create("ram"), "r+b"))
            ram.truncate(self._ram_range.size)
            self._ram = resources.enter_context(mmap.mmap(ram.fileno(), 0))
            for address, data in plan.contents:
                self.write(address, data)
            self._monitor, theirs = map(resources.enter_context, socket.socketpair())
            backend = f"memory-backend-file,id=ram,size={self._ram_range.size},share=on"
            arguments = [
                *("-object", f"{backend},mem-path=/proc/self/fd/{ram.fileno()}"),
                *("-machine", "memory-backend=ram"),
                *("-chardev", f"socket,id=monitor,fd={theirs.fileno()}", "-mon", "monitor,mode=control"),
                *(word for plugin in plan.plugins for word in ("-plugin", plugin(ram.fileno()))),
                *plan.arguments,
            ]
            fds = [ram.fileno(), theirs.fileno(), *plan.fds]
            if plan.uart and target.agents_uart:
                raise TargetError(f"{target.name}: its driver and its agents cannot share one serial port")
            wired = plan.uart or target.agents_uart
            if wired:
                self.uart, port = map(resources.enter_context, socket.socketpair())
                arguments += ["-chardev", f"socket,id=uart,fd={port.fileno()}", "-serial", "chardev:uart"]
                fds.append(port.fileno())
            process = Process(
                command_line(target, arguments), target.path.parent, self._timeout, cancelled, fds
            )
            resources.callback(process.close)
            theirs.close()
            if wired:
                port.close()
            self._resources = resources.pop_all()
        self.wait, self.await_turns = process.wait, process.await_turns
        self.check_alive = process.check_alive
        self.transport: Transport = (
            SerialLine(self.uart.fileno(), self.wait)
            if target.agents_uart
            else Mailbox(self._ram, self._ram_range.base, self.wait)
        )

    def close(self) -> None:
        self._resources.close()

    def write(self, address: int, data: bytes) -> None:
        offset = offset_in(self._ram_range, address, len(data))
        self._ram[offset : offset + len(data)] = data

    def read(self, address: int, size: int) -> bytes:
        """Reads RAM from outside, as someone with a probe on the board could."""
        offset = offset_in(self._ram_range, address, size)
        return self._ram[offset : offset + size]

    def memory_map(self) -> dict[Range, str]:
        """Can be asked once."""
        return monitor.memory_map(self._monitor, self._timeout)


def device_tree(target: Target, arguments: list[str]) -> bytes:
    """The device tree that QEMU makes for this machine."""
    command, timeout = command_line(target, arguments), target.file.machine.timeout

    def dump(folder: Path) -> None:
        dumped = folder / "machine.dtb"
        dumping = [*command, "-machine", f"dumpdtb={str(dumped).replace(',', ',,')}"]
        with closing(Process(dumping, target.path.parent, timeout, threading.Event())) as process:
            process.wait(lambda: process.succeeded() and dumped.is_file(), "QEMU's device tree")

    return (
        cache.folder("dumped-tree", [program_of(target).version, *command], dump) / "machine.dtb"
    ).read_bytes()
