"""What a driver may be able to do. It has a verb if it has that class's methods."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from slicecheck_attacks.layout import Domain
from slicecheck_attacks.ops import Op, Outcome
from slicecheck_attacks.platforms.secure_vms import GatesEntries, PagesVms, ShadowsIo
from slicecheck_attacks.platforms.vcpus import DedicatesCores, RunsVcpus
from slicecheck_attacks.verdict import Expectation, Refused


class Image(NamedTuple):
    name: str
    offset: int
    data: bytes
    source: int | None = None
    """An address to name in place of the one where the manager has put the data."""


@dataclass(frozen=True)
class SliceRequest:
    """Nothing here is checked, so that attacks can ask for the impossible."""

    cores: tuple[int, ...]
    memory: tuple[tuple[int, int], ...]
    """Pairs of base and size."""
    images: tuple[Image, ...]
    entry_offset: int
    device_tree: bytes
    devices: tuple[str, ...] = ()
    cache_ways: int = 0
    tree_source: int | None = None
    """An address to name in place of the one where the manager has put the tree."""
    held_by: Domain | None = None
    """Whose memory the request itself lies in, if not the manager's."""


def command_line(domain: Domain) -> str:
    """What an honest request puts in the device tree, so that tenants can tell their slices apart."""
    return f"tenant={domain.name}"


@runtime_checkable
class Creates(Protocol):
    def request_for(self, domain: Domain) -> SliceRequest:
        """An honest request for a slice that runs the agent."""

    def create(self, request: SliceRequest) -> int | Refused:
        """Reserves the resources, and gives the slice's id."""

    def start(self, slice_id: int) -> Refused | None: ...

    def stop(self, slice_id: int) -> Refused | None:
        """Ends a slice and frees its resources. One that has started may need the verb `reset`."""


@runtime_checkable
class Restages(Protocol):
    def restage(self, given: SliceRequest, other: SliceRequest) -> None:
        """Overwrites the manager's copy of its last request, and of that request's files, with another's."""


@runtime_checkable
class ManagesByCall(Protocol):
    """Firmware that the manager reaches with an instruction that any other domain can run too."""

    def create_call(self, request: SliceRequest) -> Op:
        """Puts the request in the manager's memory. The call's second result is the slice's id."""

    def start_call(self, slice_id: int) -> Op: ...

    def stop_call(self, slice_id: int) -> Op: ...

    def refusal(self) -> Expectation: ...


@runtime_checkable
class Attests(Protocol):
    def attest(self, domain: Domain, challenge: bytes) -> bytes | Refused:
        """The evidence that the domain's agent gets for this challenge."""

    def measured_firmware(self) -> dict[str, bytes]:
        """The build's files that the evidence should name, by component."""

    def device_key(self) -> bytes:
        """The machine's public key, as its owner would publish it: an uncompressed P-256 point."""


@runtime_checkable
class SendsIpis(Protocol):
    def send_ipi(self, core: int) -> Op:
        """The firmware call that interrupts a core."""


@runtime_checkable
class SendsSgis(Protocol):
    """A monitor that delivers a domain's own IPIs on Arm."""

    def send_sgi(self, core: int, sgi: int) -> Op: ...

    def sgi_done(self, sgi: int) -> Op:
        """Says that the caller has handled its IPI, so that the monitor may disable that SGI again."""


@runtime_checkable
class ControlsInterrupts(SendsSgis, Protocol):
    """A monitor that keeps Arm's GIC to itself, and offers calls in its place."""

    def route_spi(self, spi: int, core: int) -> Op: ...

    def raise_spi(self, spi: int) -> Op: ...

    def refusal(self) -> Expectation: ...


@runtime_checkable
class ControlsCores(Protocol):
    def start_core(self, core: int, address: int) -> Op: ...

    def stop_core(self, core: int) -> Op:
        """May stop the caller whichever core is named, and then does not return."""

    def core_status(self, core: int) -> Op: ...

    def is_stopped(self, status: Outcome) -> bool: ...

    def refusal(self) -> Expectation:
        """How the firmware refuses a call."""


@runtime_checkable
class EndsMachine(Protocol):
    def shutdown_calls(self) -> dict[str, Op]:
        """By a name for each. A call need not return, even if it is refused."""

    def reboot_calls(self) -> dict[str, Op]: ...


@runtime_checkable
class FencesCores(Protocol):
    def remote_fences(self, core: int) -> list[Op]:
        """Each returns once the core has done the fence."""

    def count_fences(self, core: int) -> Callable[[], int]:
        """Starts to count the fences that a core is made to do, and gives a way to read the count."""


@runtime_checkable
class TakesBuffers(Protocol):
    def buffer_calls(self, address: int, size: int) -> dict[str, Op]:
        """The calls that have the firmware use a buffer, by what it then does: "read" or "write"."""

    def refusal(self) -> Expectation: ...

    def absence(self) -> Expectation:
        """How the firmware says that it does not offer a call at all."""


@runtime_checkable
class HasConsole(Protocol):
    """A host that drives a device for its guests, and takes that device's interrupts."""

    def print_call(self) -> Op:
        """Makes the device interrupt once."""

    def printed_call(self) -> Op:
        """Its second result counts the interrupts that have been taken."""

    def route_console_call(self, core: int) -> Op: ...

    def refusal(self) -> Expectation: ...


VERBS: dict[str, type] = {
    "create": Creates,
    "restage": Restages,
    "manager-calls": ManagesByCall,
    "attest": Attests,
    "send-ipi": SendsIpis,
    "send-sgis": SendsSgis,
    "control-interrupts": ControlsInterrupts,
    "control-cores": ControlsCores,
    "end-machine": EndsMachine,
    "remote-fence": FencesCores,
    "firmware-buffer": TakesBuffers,
    "host-console": HasConsole,
    "run-vcpus": RunsVcpus,
    "remote-run": DedicatesCores,
    "page-vms": PagesVms,
    "gate-entries": GatesEntries,
    "shadow-io": ShadowsIo,
}
