"""A target with its firmware built, from which machines are booted."""

import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TypeVar, cast

from slicecheck_attacks import platforms
from slicecheck_attacks.agents import Agents
from slicecheck_attacks.build import agent, firmware
from slicecheck_attacks.build.mutants import Mutant
from slicecheck_attacks.build.symbols import Symbols
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.layout import Domain, Layout, Table
from slicecheck_attacks.machines import models, trace
from slicecheck_attacks.machines.base import Machine
from slicecheck_attacks.machines.board import Board
from slicecheck_attacks.machines.fvp import Fvp
from slicecheck_attacks.machines.memory_map import MemoryMap
from slicecheck_attacks.machines.qemu import Qemu
from slicecheck_attacks.platforms.base import Parts, Platform
from slicecheck_attacks.stub_trace import StubTrace
from slicecheck_attacks.target import Target

Verbs = TypeVar("Verbs")
EMULATORS: dict[str, type[Qemu] | type[Fvp]] = {"qemu": Qemu, "fvp": Fvp}


@dataclass
class Booted:
    """A running machine with an agent in every domain. Close it, or use it in a `with`."""

    layout: Layout
    machine: Machine
    platform: Platform
    agents: Agents
    memory_map: Callable[[], MemoryMap]
    recorder: trace.Trace | None = None
    stub_trace: StubTrace | None = None

    @property
    def trace(self) -> trace.Trace:
        if not self.recorder:
            raise MachineError(f'only an attack that needs "{trace.NEED}" is traced')
        return self.recorder

    def is_mapped(self, address: int) -> bool:
        return address in self.memory_map()

    def platform_as(self, verbs: Callable[..., Verbs]) -> Verbs:
        """The driver, as one of the classes in platforms/verbs.py."""
        if not isinstance(self.platform, cast(type, verbs)):
            raise MachineError(f"the platform's driver lacks the methods of {verbs.__name__}")
        return cast(Verbs, self.platform)

    def remove(self, domain: Domain) -> None:
        """The domain has ended, and its cores are free."""
        self._add_to_stub()
        self.agents.forget(domain)
        self.layout = self.layout.with_domains(other for other in self.layout.domains if other != domain)

    def _add_to_stub(self) -> None:
        if self.recorder and self.stub_trace:
            self.stub_trace.add(self.recorder.read(), self.layout)

    def close(self) -> None:
        self.machine.close()
        self._add_to_stub()
        if self.recorder:
            self.recorder.close()
            self.recorder = None

    def __enter__(self) -> "Booted":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Case(Table, frozen=True):
    """One probe of a random campaign, with the guests that it needs."""

    guests: tuple[Domain, ...]
    core: int
    access: tuple[int, int, int]
    """Its opcode, address and width."""


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    random_probes: int = 2000
    case: Case | None = None
    """If set, the random campaign makes this one probe."""


@dataclass(frozen=True)
class Rig:
    target: Target
    driver: type[Platform]
    files: dict[str, Path]
    agent_images: dict[str, bytes]
    """By privilege."""
    settings: Settings = Settings()
    report_progress: Callable[[str], None] = lambda _: None
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Set it, and every wait on one of this rig's machines ends."""
    stub_trace: StubTrace | None = None
    """If set, every boot is traced, and adds to this."""
    _memory_maps: dict[frozenset[str], MemoryMap] = field(default_factory=dict)
    _asking: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def build(
        cls, target: Target, mutant: Mutant | None = None, cancelled: threading.Event | None = None
    ) -> "Rig":
        driver = platforms.driver_of(target)
        privileges = {str(domain.privilege) for domain in target.layout.inhabited}
        images = {privilege: agent.configured_for(target, privilege) for privilege in privileges}
        return cls(target, driver, firmware.build(target, mutant, cancelled), images)

    @cached_property
    def symbols(self) -> Symbols:
        return Symbols.of(self.files)

    @property
    def capabilities(self) -> set[str]:
        layout = self.target.layout
        listed = {
            *platforms.verbs(self.driver),
            trace.NEED,
            *([] if layout.shares_cores else ["dedicated cores"]),
            *(["stop"] if self.driver.stops_running_slices or layout.of_kind(models.RESET_UNIT) else []),
            *(f"{domain.role} domain" for domain in layout.domains),
            *("free-memory keeper" for domain in layout.domains if domain.keeps_free_memory),
            *(f"{guest.privilege} mode" for guest in layout.guests),
            *(f"{device.kind} device" for device in layout.devices),
        }
        # Only QEMU has variants, and plugins that model a device or trace the cores.
        return listed if self.target.file.machine.is_qemu else listed - self.extras(listed)

    def extras(self, needs: Collection[str]) -> frozenset[str]:
        """Those of an attack's needs that call for a boot of another kind."""
        variants = self.target.file.machine.variants
        return frozenset(
            need
            for need in needs
            if need in (*variants, trace.NEED) or models.needed(self.target.layout, [need])
        )

    def boot(self, layout: Layout | None = None, needs: Collection[str] = ()) -> Booted:
        layout, extras = layout or self.target.layout, self.extras(needs)
        platform = self.driver(Parts(self.target, layout, self.files, self.agent_images, extras))
        plan = platform.boot_plan()
        plan.plugins += [
            partial(models.plugin_argument, device, layout) for device in models.needed(layout, extras)
        ]
        with ExitStack() as on_failure:
            recorder = trace.Trace(layout.cores) if self.stub_trace or trace.NEED in extras else None
            if recorder:
                on_failure.callback(recorder.close)
                plan.plugins.append(recorder.plugin_argument)
                plan.fds.append(recorder.file.fileno())
            machine: Machine = (
                Board(self.target, board, plan, self.cancelled)
                if (board := self.target.file.machine.board)
                else EMULATORS[self.target.file.machine.model](self.target, plan, self.cancelled)
            )
            on_failure.callback(machine.close)
            agents = Agents(machine.transport)
            platform.connect(machine, agents)
            on_failure.pop_all()
        return Booted(
            layout,
            machine,
            platform,
            agents,
            cache(partial(self._memory_map, machine, extras.intersection(self.target.file.machine.variants))),
            recorder,
            self.stub_trace,
        )

    def _memory_map(self, machine: Machine, extras: frozenset[str]) -> MemoryMap:
        """Asking is slow, and every boot of one kind would give the same answer."""
        with self._asking:
            if extras not in self._memory_maps:
                self._memory_maps[extras] = MemoryMap(machine.memory_map())
        return self._memory_maps[extras]
