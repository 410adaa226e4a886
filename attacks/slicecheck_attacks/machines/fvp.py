"""Arm's Base FVP, cut off from the host but for one UART. This has not been run on the real model."""

import os
import re
import shutil
import socket
import threading
from contextlib import ExitStack
from pathlib import Path

from slicecheck_attacks.errors import MachineError, TargetError
from slicecheck_attacks.machines import memory_file
from slicecheck_attacks.machines.base import BootPlan, Sealed, offset_in, program_name
from slicecheck_attacks.machines.process import Process
from slicecheck_attacks.machines.serial_line import SerialLine
from slicecheck_attacks.target import Target
from slicecheck_sdk.layout import Range

PROGRAM = "FVP_Base_RevC-2xAEMvA"
UNTRIED = "slicecheck has not been run on the real model"
CLUSTERS, CORES_IN_CLUSTER, TERMINALS = 2, 4, 4
LISTENING = re.compile(r"terminal_0: Listening for serial connection on port (\d+)\s")

CLUSTER = {
    "NUM_CORES": CORES_IN_CLUSTER,
    "PA_SIZE": 48,
    "rme_support_level": 2,
    "has_arm_v9-2": 1,
    "has_rndr": 1,
    "gicv3.cpuintf-mmap-access-level": 2,
    "gicv3.without-DS-support": 1,
}
BOARD = {
    "cache_state_modelled": 0,
    "pctl.startup": "*.*.*.*",
    "bp.has_rme": 1,
    "bp.secure_memory": 0,
    "bp.dram_size": 4,
    "bp.refcounter.non_arch_start_at_default": 1,
    "bp.ve_sysregs.exit_on_shutdown": 1,
    "bp.vis.disable_visualisation": 1,
    "bp.pl011_uart0.uart_enable": 1,
    "bp.terminal_0.mode": "raw",
    **{f"bp.terminal_{number}.start_telnet": 0 for number in range(TERMINALS)},
}
# The model cannot be asked for its map. This is the documented one, as far as targets use it.
MEMORY_MAP = {
    Range(0x0600_0000, 0x200_0000): "trusted DRAM",
    Range(0x1C01_0000, 0x1000): "system registers",
    **{Range(0x1C09_0000 + 0x1_0000 * number, 0x1000): f"UART{number}" for number in range(TERMINALS)},
    Range(0x1C10_0000, 0x1000): "power controller",
    Range(0x1C17_0000, 0x1000): "real-time clock",
    Range(0x2B40_0000, 0x2_0000): "SMMU",
    Range(0x2F00_0000, 0x1_0000): "GIC distributor",
    Range(0x2F10_0000, 0x2_0000 * CLUSTERS * CORES_IN_CLUSTER): "GIC redistributors",
    Range(0x8000_0000, 0x8000_0000): "DRAM",
    Range(0x8_8000_0000, 0x8000_0000): "high DRAM",
}


def find(program: str = PROGRAM) -> Path:
    if (path := shutil.which(program)) is None:
        raise MachineError(f"{program} was not found: get the model from Arm and put it on PATH; {UNTRIED}")
    return Path(path)


def program_of(target: Target) -> Path:
    return find(program_name(target, PROGRAM))


def parameters(target: Target) -> list[str]:
    """Networks are off unless asked for, but semihosting is on. Every core starts at the first program."""
    core: dict[str, object] = {"semihosting-enable": 0}
    if programs := target.file.firmware.programs:
        core["RVBAR"] = hex(programs[0].base)
    cluster = CLUSTER | {f"cpu{n}.{key}": core[key] for n in range(CORES_IN_CLUSTER) for key in core}
    settings = BOARD | {f"cluster{n}.{key}": cluster[key] for n in range(CLUSTERS) for key in cluster}
    return [word for key, value in settings.items() for word in ("-C", f"{key}={value}")]


class Fvp(Sealed):
    name = "the FVP"

    def __init__(self, target: Target, plan: BootPlan, cancelled: threading.Event) -> None:
        if plan.plugins or plan.uart:
            raise MachineError("the FVP takes no modelled devices, and its UART is the agents' alone")
        if target.layout.cores > CLUSTERS * CORES_IN_CLUSTER:
            raise TargetError(f"{target.name}: the FVP has {CLUSTERS * CORES_IN_CLUSTER} cores")
        ram, timeout = target.layout.ram, target.file.machine.timeout
        with ExitStack() as resources:
            # All of the layout's RAM is loaded, since the model's own does not start as zeros.
            image = resources.enter_context(os.fdopen(memory_file.create("ram"), "r+b"))
            image.truncate(ram.size)
            for address, data in plan.contents:
                os.pwrite(image.fileno(), data, offset_in(ram, address, len(data)))
            load = "--data", f"cluster0.cpu0=/proc/self/fd/{image.fileno()}@{ram.base:#x}"
            command = [str(program_of(target)), *parameters(target), *load, *plan.arguments]
            process = Process(command, target.path.parent, timeout, cancelled, [image.fileno()], "the FVP")
            resources.callback(process.close)
            line = resources.enter_context(self._connect(process, timeout))
            self._resources = resources.pop_all()
        self.wait, self.await_turns = process.wait, process.await_turns
        self.check_alive = process.check_alive
        self.transport = SerialLine(line.fileno(), self.wait)

    @staticmethod
    def _connect(process: Process, timeout: float) -> socket.socket:
        """The model takes the first free port, so only its own word says which is its."""
        process.wait(lambda: LISTENING.search(process.output()), "the FVP to name its UART's port")
        port = int(LISTENING.findall(process.output())[0])
        try:
            line = socket.create_connection(("127.0.0.1", port), timeout)
        except OSError as error:
            process.check_alive()
            raise MachineError(f"cannot reach the FVP's UART on port {port}: {error}") from error
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return line

    def close(self) -> None:
        self._resources.close()

    def memory_map(self) -> dict[Range, str]:
        return MEMORY_MAP
