"""The target file: a machine, a platform, its firmware and a layout. docs/targets.md describes it."""

import itertools
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

import slicecheck_fixtures
from slicecheck_attacks import agent_image, default_opensbi
from slicecheck_attacks.build import cache
from slicecheck_attacks.errors import TargetError
from slicecheck_attacks.isa import ISAS, Isa
from slicecheck_attacks.layout import PAGE_SIZE, Address, Hardware, Layout, Name, Table
from slicecheck_attacks.typed_files import blaming, read_tables

BUILT_IN = Path(slicecheck_fixtures.__file__).parent / "targets"
# Attacks must stay inside the emulator: no hardware virtualisation, network or calls into the host.
FORBIDDEN_ARGUMENT = re.compile(
    r"--?(accel|enable-kvm|semihosting.*|net|netdev|nic|daemonize|readconfig)\Z|(.*,)?accel="
)
FVP_ARGUMENT = re.compile(r"-C\Z|(?![^=]*(net|hostbridge|smsc|semihosting|p9))\w[\w.-]*=")
IN_CACHE = "{cache}/"
SERIAL_CORES = 127  # seven bits of a UART register name one of them, or none

Fidelity = Literal["enforced", "stand-in", "modelled"]
Reason = Annotated[str, msgspec.Meta(pattern=r"\S")]


class BoardSpec(Table, frozen=True):
    port: str
    reset: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    """A command that restarts the board with the boot's contents in its RAM."""
    device_tree: str
    baud: Annotated[int, msgspec.Meta(ge=300, le=10**8)] = 115_200


class MachineSpec(Table, frozen=True):
    model: Literal["qemu", "fvp"] = "qemu"
    program: str | None = None
    """The emulator, if it is not the usual one for the ISA."""
    arguments: tuple[str, ...] = ()
    variants: dict[str, tuple[str, ...]] = {}
    """Further arguments for the attacks that need a capability, which get a boot of their own."""
    timer_hz: Annotated[int, msgspec.Meta(ge=1000, le=10**12)] = 10_000_000
    timeout: Annotated[float, msgspec.Meta(gt=0, le=86400)] = 15
    """Seconds to wait for an agent."""
    transport: Literal["mailbox", "serial"] = "mailbox"
    board: BoardSpec | None = None
    """Real hardware, in place of the emulator."""

    def __post_init__(self) -> None:
        if self.board and self.transport != "serial":
            raise ValueError('a board shares no RAM with the host, so it needs transport = "serial"')
        if self.model == "fvp" and (self.board or self.transport != "serial"):
            raise ValueError('the FVP needs transport = "serial", and no board')
        for argument in itertools.chain(self.arguments, *self.variants.values()):
            if self.model == "fvp" and not FVP_ARGUMENT.match(argument):
                raise ValueError(f"{argument} is not allowed: the FVP takes -C settings that keep it cut off")
            if FORBIDDEN_ARGUMENT.match(argument):
                raise ValueError(f"{argument} is not allowed: attacks run under TCG, cut off from the host")

    @property
    def is_qemu(self) -> bool:
        return self.model == "qemu" and not self.board


class PlatformSpec(Table, frozen=True):
    driver: str = "static"
    options: dict[str, Any] = {}


class Program(Table, frozen=True):
    """Firmware that slicecheck compiles itself."""

    name: Annotated[str, msgspec.Meta(pattern=r"^[\w-]+\Z")]
    base: Address
    room: Address
    sources: tuple[str, ...]
    defines: tuple[Annotated[str, msgspec.Meta(pattern=r"^\w+\Z")], ...] = ()


class FirmwareSpec(Table, frozen=True):
    source: str | None = None
    """The folder that is built, and that mutants patch."""
    obtain: Reason | None = None
    """How to get that folder, if it does not come with the target file."""
    programs: tuple[Program, ...] = ()
    files: dict[Name, str] = {}
    mutants: tuple[str, ...] = ()
    """Folders of patches."""
    build: Annotated[str, msgspec.Meta(pattern=r"\S")] | None = None
    """A shell command, which is run in a copy of the source."""
    outputs: dict[Name, str] = {}
    """The files that it makes."""
    build_timeout: Annotated[float, msgspec.Meta(gt=0, le=86400)] = 3600
    holds_agent: bool = False
    """Whether the boot image puts the agents in place, so that the harness must not."""

    def __post_init__(self) -> None:
        if (self.programs or self.mutants or self.build) and self.source is None:
            raise ValueError("name the folder of the firmware's source")
        if bool(self.build) != bool(self.outputs):
            raise ValueError("give both build and outputs, the files that it makes")
        names = [*self.files, *self.outputs, *(program.name for program in self.programs)]
        if twice := [one for one, other in itertools.pairwise(sorted(names)) if one == other]:
            raise ValueError(f"two of the firmware's files are named {twice[0]}")


class TargetFile(Table, frozen=True):
    version: Literal[1]
    isa: str
    layout: Layout
    description: str = ""
    machine: MachineSpec = msgspec.field(default_factory=MachineSpec)
    platform: PlatformSpec = msgspec.field(default_factory=PlatformSpec)
    firmware: FirmwareSpec = msgspec.field(default_factory=FirmwareSpec)
    attacks: tuple[str, ...] = ()
    """Python files of the user's own attacks."""
    not_applicable: dict[str, Reason] = {}
    fidelity: dict[str, Fidelity] = {}

    def __post_init__(self) -> None:
        if self.isa not in ISAS:
            raise ValueError(f"isa must be one of {', '.join(ISAS)}")
        if not self.layout.guests:
            raise ValueError("the layout has no guest domain to attack from")
        if self.machine.transport == "serial":
            self._check_serial_line()
        for domain in self.layout.inhabited:
            if domain.privilege not in ISAS[self.isa].privileges:
                choices = ", ".join(ISAS[self.isa].privileges)
                raise ValueError(f"the privilege of domain {domain.name} must be one of {choices}")
            needed = agent_image.room(domain)
            if needed.base % PAGE_SIZE or not any(memory.covers(needed) for memory in domain.memory):
                raise ValueError(f"the agent of domain {domain.name} needs the whole pages {needed}")
            if not self.layout.ram.covers(needed):
                raise ValueError(f"the memory of domain {domain.name} is outside RAM ({self.layout.ram})")

    def _check_serial_line(self) -> None:
        uarts = self.layout.of_kind("uart")
        for domain in self.layout.inhabited:
            if not uarts or uarts[0].name not in domain.devices:
                raise ValueError(f"over serial, domain {domain.name} needs the first device of kind uart")
            if max(domain.cores) >= SERIAL_CORES:
                raise ValueError(f"the serial transport reaches only cores below {SERIAL_CORES}")


class Target(msgspec.Struct, frozen=True):
    name: str
    """As the user named it."""
    path: Path
    file: TargetFile

    @property
    def layout(self) -> Layout:
        return self.file.layout

    @property
    def isa(self) -> Isa:
        return ISAS[self.file.isa]

    @property
    def agents_uart(self) -> Hardware | None:
        """The UART over which the agents are reached, if they are."""
        return self.layout.of_kind("uart")[0] if self.file.machine.transport == "serial" else None

    def locate(self, relative: str) -> Path:
        if relative == default_opensbi.IN_TARGET_FILE:
            return default_opensbi.path().resolve()
        if relative.startswith(IN_CACHE):
            return (cache.root() / relative.removeprefix(IN_CACHE)).resolve()
        return (self.path.parent / relative).resolve()

    def excuse(self, attack_id: str) -> str | None:
        """Why the target file says that this attack does not apply."""
        return next(
            (why for glob, why in self.file.not_applicable.items() if fnmatchcase(attack_id, glob)), None
        )


def built_in_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def load(name: str) -> Target:
    """`name` is a built-in target or the path of a file."""
    path = BUILT_IN / f"{name}.toml" if name in built_in_names() else Path(name)
    if not path.is_file():
        raise TargetError(f"{name} is neither a file nor a built-in target ({', '.join(built_in_names())})")
    if path.suffix in {".dts", ".dtb", ".bin", ".elf"}:
        raise TargetError(f"{name} is no target file: `slicecheck target init` writes one from a device tree")
    with blaming(name):
        return Target(name, path.resolve(), read_tables(path, TargetFile))
