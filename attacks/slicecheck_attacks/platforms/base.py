"""What every driver does: say how the machine starts, and get an agent running in every domain."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, TypeVar

import msgspec

from slicecheck_attacks import agent_image
from slicecheck_attacks.agents import Agents
from slicecheck_attacks.errors import MachineError, TargetError
from slicecheck_attacks.layout import Domain, Layout
from slicecheck_attacks.machines.base import BootPlan, Machine
from slicecheck_attacks.target import Target

Options = TypeVar("Options")


@dataclass(frozen=True)
class Parts:
    target: Target
    layout: Layout
    files: dict[str, Path]
    """The firmware's files, by the names that the target file gives them."""
    agent_images: dict[str, bytes]
    extras: frozenset[str] = frozenset()
    """The capabilities for which this boot differs from the usual one."""

    def file(self, name: str) -> Path:
        if name not in self.files:
            raise TargetError(f"{self.target.name}: its driver needs a firmware file named {name}")
        return self.files[name]

    def agent_for(self, domain: Domain) -> bytes:
        return self.agent_images[str(domain.privilege)]

    def options(self, kind: type[Options]) -> Options:
        try:
            return msgspec.convert(self.target.file.platform.options, kind)
        except msgspec.ValidationError as error:
            raise TargetError(f"{self.target.name}: platform.options: {error}") from error

    def machine_arguments(self) -> list[str]:
        """The target file's arguments, with each {NAME} replaced by that file's path."""
        machine = self.target.file.machine
        variants = (machine.variants.get(extra, ()) for extra in sorted(self.extras))
        arguments = [*machine.arguments, *(argument for variant in variants for argument in variant)]
        for name, path in self.files.items():
            arguments = [argument.replace(f"{{{name}}}", str(path)) for argument in arguments]
        return arguments


class Platform:
    """The driver `static`, for firmware that starts every core in its domain by itself. One per boot."""

    stops_running_slices = False
    """Whether `stop` works on a slice that has started, even without a reset unit in the layout."""

    binds_vcpus = False
    """Whether its tokens show a binding of vCPUs to cores, in place of each core's memory filter."""

    serial_options: ClassVar[dict[str, object]] = {}
    """The options with which the firmware lets every domain use the UART."""

    machine: Machine
    agents: Agents

    def __init__(self, parts: Parts) -> None:
        self.parts = parts

    def boot_plan(self) -> BootPlan:
        contents = [(agent_image.entry(d), self.parts.agent_for(d)) for d in self.parts.layout.inhabited]
        held = self.parts.target.file.firmware.holds_agent
        return BootPlan(self.parts.machine_arguments(), [] if held else contents)

    def connect(self, machine: Machine, agents: Agents) -> None:
        self.machine, self.agents = machine, agents
        self.bring_up()
        if self.parts.target.file.firmware.holds_agent:
            self._check_held_agents()

    def _check_held_agents(self) -> None:
        """An agent from another release, or for another mode, could misread what it is asked."""
        slots_taken = agent_image.CONFIG_OFFSET
        for domain in self.parts.layout.inhabited:
            image = self.parts.agent_for(domain)
            found = self.agents.read(domain.core, agent_image.entry(domain), len(image))
            if found[:slots_taken] + bytes(4) + found[slots_taken + 4 :] != image:
                raise MachineError(f"the agent in {domain.name} is not this target's: run `slicecheck agent`")

    def bring_up(self) -> None:
        for domain in self.parts.layout.inhabited:
            self.agents.await_all(domain)
