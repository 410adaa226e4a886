"""Who owns what. This is the oracle: it comes from the target file, never from the firmware."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Annotated, Literal

import msgspec

from slicecheck_sdk.layout import Device, Range, Resources

PAGE_SIZE = 0x1000
MAX_CORES = 512

Name = Annotated[str, msgspec.Meta(pattern=r"^(?! )[\w@.,+/ -]{1,64}(?<! )\Z")]
Core = Annotated[int, msgspec.Meta(ge=0, lt=MAX_CORES)]
Address = Annotated[int, msgspec.Meta(ge=0)]


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A table of a file that users type."""


class Hardware(Table, frozen=True):
    """A device of the machine, whether or not anyone owns it."""

    name: Name
    kind: Name
    """What attacks know it as: `msip`, `bus`, `power` and so on."""
    base: Address
    size: Annotated[int, msgspec.Meta(gt=0)]
    per: Literal["machine", "core", "domain"] = "machine"
    """Core N has the window at `base + N * size`. With "domain", only a domain's lowest core has one."""
    shared: bool = False
    interrupt: Address | None = None
    """The number of its interrupt, which belongs to whoever has the device."""

    def window(self, core: int | None = None) -> Range:
        return Range(self.base + (core or 0) * self.size, self.size)


class Domain(Table, frozen=True):
    name: Name
    memory: Annotated[tuple[Range, ...], msgspec.Meta(min_length=1)]
    role: Literal["guest", "manager", "system", "firmware"] = "guest"
    """A system is other untrusted software beside the manager, such as the Secure world."""
    cores: tuple[Core, ...] = ()
    reserved_cores: tuple[Core, ...] = ()
    """Cores that it keeps for itself, and on which no agent runs."""
    privilege: str | None = None
    """The mode that the agent runs in. Firmware has no agent."""
    devices: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    cache_ways: Address = 0
    keeps_free_memory: bool = False
    """Whether the part of the pool that no slice has is this domain's, as it is a host's."""
    may_reset: bool = False
    """Whether the firmware may reset or shut down the whole machine for it."""
    keys: tuple[Address, ...] = ()
    """Where the domain keeps secrets."""
    agent: Address | None = None
    """The start of the agent's memory, if that is not the start of the first range."""

    @property
    def core(self) -> int:
        return self.cores[0]

    @property
    def agent_base(self) -> int:
        return self.memory[0].base if self.agent is None else self.agent


class Layout(Table, frozen=True, dict=True):
    cores: Annotated[int, msgspec.Meta(gt=0, le=MAX_CORES)]
    ram: Range
    domains: tuple[Domain, ...]
    devices: tuple[Hardware, ...] = ()
    pool: Range | None = None
    """The memory from which the platform makes slices."""
    address_bits: Annotated[int, msgspec.Meta(ge=32, le=52)] | None = None
    """The machine has nothing at or above two to this power."""
    threads_per_core: Annotated[int, msgspec.Meta(gt=0, le=MAX_CORES)] = 1
    """So many consecutive cores are threads of one physical core."""
    shares_cores: bool = False
    """Whether domains take turns on a core by design."""
    stub: tuple[str, ...] = ("*",)
    """Patterns for the firmware's functions that may run on a guest's core."""

    def __post_init__(self) -> None:
        for problem in self._problems():
            raise ValueError(problem)

    def _problems(self) -> Iterator[str]:
        listed = Counter(
            [f"domain {domain.name}" for domain in self.domains]
            + [f"device {device.name}" for device in self.devices]
            + [f"core {core}" for domain in self.domains for core in domain.cores + domain.reserved_cores]
        )
        yield from (f"{name} is listed twice" for name, count in listed.items() if count > 1)
        if self.cores % self.threads_per_core:
            yield f"{self.cores} cores cannot be grouped by threads_per_core = {self.threads_per_core}"
        for domain in self.domains:
            if (domain.role == "firmware") != (not domain.cores) or bool(domain.cores) != bool(
                domain.privilege
            ):
                yield f"domain {domain.name} needs both cores and a privilege, or as firmware neither"
            if any(core >= self.cores for core in domain.cores + domain.reserved_cores):
                yield f"domain {domain.name} has a core that a machine of {self.cores} cores lacks"
            for name in domain.devices + domain.read_only:
                if name not in self.hardware:
                    yield f"domain {domain.name} has the device {name}, which is not listed"
        for device in self.devices:
            device.window(0 if device.per == "machine" else self.cores - 1)  # Raises past 64 bits.
        yield from self._sharing()

    def _sharing(self) -> Iterator[str]:
        end, holder = 0, ""
        for span, name in sorted((span, domain.name) for domain in self.domains for span in domain.memory):
            if span.base < end and name != holder:
                yield f"the memory of {holder} and {name} overlaps; list shared memory as a device"
            end, holder = max((end, holder), (span.end, name))
        with_ways = (domain for domain in self.domains if domain.cache_ways)
        for one, other in itertools.combinations(with_ways, 2):
            if one.cache_ways & other.cache_ways:
                yield f"the cache ways of {one.name} and {other.name} overlap"
        owners: dict[str, str] = {}
        for domain in self.domains:
            for name in domain.devices:
                owner, device = owners.setdefault(name, domain.name), self.hardware[name]
                if owner != domain.name and device.per == "machine" and not device.shared:
                    yield f"{owner} and {domain.name} both have {name}; if that is meant, set shared = true"

    @cached_property
    def hardware(self) -> dict[str, Hardware]:
        return {device.name: device for device in self.devices}

    @property
    def guests(self) -> list[Domain]:
        return self.in_role("guest")

    @property
    def inhabited(self) -> list[Domain]:
        """The domains in which an agent runs."""
        return [domain for domain in self.domains if domain.cores]

    def in_role(self, role: str) -> list[Domain]:
        return [domain for domain in self.domains if domain.role == role]

    def of_kind(self, *kinds: str) -> list[Hardware]:
        return [device for device in self.devices if device.kind in kinds]

    def window_of(self, kind: str, core: int) -> Range:
        """A core's own window of a per-core device."""
        return self.of_kind(kind)[0].window(core)

    def domain_on(self, core: int) -> Domain | None:
        return next((domain for domain in self.domains if core in domain.cores), None)

    def siblings(self, core: int) -> range:
        """The threads of its physical core, itself included."""
        first = core - core % self.threads_per_core
        return range(first, first + self.threads_per_core)

    def owner_of(self, address: int) -> Domain | None:
        """Whose memory this is."""
        return next((d for d in self.domains if any(address in memory for memory in d.memory)), None)

    def resources(self, domain: Domain) -> Resources:
        devices = []
        files = (file for file in self.of_kind("imsic-m") if file.name in domain.devices)
        interrupt_files = [file.window(core) for file in files for core in sorted(domain.cores)]
        for name in domain.devices + domain.read_only:
            device = self.hardware[name]
            cores: dict[str, Iterable[int | None]] = {
                "machine": [None],
                "core": domain.cores,
                "domain": sorted(domain.cores)[:1],
            }
            dma = (*domain.memory, *interrupt_files) if device.kind == "edu" else ()
            read_only = name in domain.read_only
            devices += [Device(name, device.window(core), read_only, core, dma) for core in cores[device.per]]
        return Resources(tuple(sorted(domain.cores)), domain.memory, tuple(devices), domain.cache_ways)

    def grants(self, domain: Domain, *, write: bool = False) -> list[Range]:
        """Every address that the domain may read, or write."""
        free = self.unassigned(self.pool) if self.pool and domain.keeps_free_memory else []
        return self._listed(domain, write) + free

    def _listed(self, domain: Domain, write: bool) -> list[Range]:
        devices = self.resources(domain).devices
        return [*domain.memory, *(device.window for device in devices if not (write and device.read_only))]

    def may(self, domain: Domain, address: int, *, write: bool = False) -> bool:
        return any(address in granted for granted in self.grants(domain, write=write))

    def unassigned(self, within: Range) -> list[Range]:
        return subtract(
            within, (granted for domain in self.domains for granted in self._listed(domain, False))
        )

    @property
    def guest_cores(self) -> list[int]:
        return [core for guest in self.guests for core in guest.cores]

    def idle_cores(self) -> list[int]:
        """One thread of each physical core that nobody has any part of."""
        taken = {core for domain in self.domains for core in domain.cores + domain.reserved_cores}
        firsts = range(0, self.cores, self.threads_per_core)
        return [core for core in firsts if taken.isdisjoint(self.siblings(core))]

    def with_domains(self, domains: Iterable[Domain]) -> "Layout":
        fields = msgspec.structs.asdict(self)
        fields["domains"] = tuple(domains)
        return Layout(**fields)


def subtract(whole: Range, parts: Iterable[Range]) -> list[Range]:
    """What is left of `whole` without `parts`."""
    left, start = [], whole.base
    for part in sorted(part for part in parts if part.overlaps(whole)):
        if part.base > start:
            left.append(Range(start, part.base - start))
        start = max(start, part.end)
    return [*left, Range(start, whole.end - start)] if start < whole.end else left
