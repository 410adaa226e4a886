"""The base for drivers that type commands at the firmware's console."""

from slicecheck_attacks.agents import Agents
from slicecheck_attacks.errors import TargetError
from slicecheck_attacks.machines.base import BootPlan, Machine
from slicecheck_attacks.machines.console import Console
from slicecheck_attacks.platforms.base import Platform


class ConsolePlatform(Platform):
    console: Console
    """The first serial port. It is there from `bring_up` on."""

    def boot_plan(self) -> BootPlan:
        if (target := self.parts.target).agents_uart:
            raise TargetError(f"{target.name}: the agents cannot use the serial port, which is the console")
        plan = super().boot_plan()
        plan.uart = True
        return plan

    def connect(self, machine: Machine, agents: Agents) -> None:
        self.console = Console(machine.uart, machine.wait)
        super().connect(machine, agents)
