"""The verbs of a hostile host whose guests exit to it. firmware/arm/hyp/run_page.h is the other end."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple, Protocol, runtime_checkable

from slicecheck_attacks.ops import Op
from slicecheck_attacks.verdict import Expectation, Refused
from slicecheck_sdk.layout import Range

# A view holds x0 to x30, and then these.
PC, STATUS, SCTLR, TTBR0, VBAR = range(31, 36)
VIEW_WORDS = 36
HOST_CALL, MMIO, INTERRUPT, REGISTER, PAGE_FAULT = range(1, 6)
HOST_CALL_INSTRUCTION = 0xD4000002
"""hvc 0. The host sees x0 to x3, and answers in x0."""


class Exit(NamedTuple):
    reason: int
    syndrome: int
    address: int
    view: tuple[int, ...]


class Entry(NamedTuple):
    changes: Mapping[int, int] = MappingProxyType({})
    """The view goes back as it came, but for these words."""
    interrupts: tuple[int, ...] = ()
    vcpu_of: int | None = None
    """Names the vCPU of that other core."""
    slice_id: int | None = None
    """Names this guest, in place of the vCPU's own."""


@runtime_checkable
class RunsVcpus(Protocol):
    def emulated_address(self) -> int:
        """Loads and stores there exit to the host."""

    def interrupt_vcpu(self, core: int) -> None:
        """Has the host ask for an exit."""

    def await_exit(self, core: int) -> Exit: ...

    def run_page(self, core: int) -> Range:
        """All the memory that host and monitor share for this core."""

    def entry_address(self, core: int, index: int) -> int:
        """Where the host puts one word of the view."""

    def resume(self, core: int, entry: Entry = ...) -> Refused | None:
        """After a refusal the vCPU still waits."""


@runtime_checkable
class DedicatesCores(RunsVcpus, Protocol):
    """A monitor that keeps each vCPU's core, so that the host makes its run calls from another."""

    def slice_on(self, core: int) -> int:
        """The id of the last slice that was given this core."""

    def run_call(self, core: int, entry: Entry = ...) -> list[Op]:
        """The host's stores that make a run call. The last one sets it going."""

    def await_answer(self, core: int) -> Refused | None: ...

    def vcpu_address(self, core: int) -> int:
        """Where a run call names its vCPU."""

    def interrupt_address(self, core: int) -> int:
        """Where a run call has its first interrupt."""

    def exit_address(self, core: int) -> int:
        """Where the last exit's reason is, with its syndrome in the next word."""

    def reclaim_call(self, core: int, address: int) -> Op:
        """Asks for a core back, on which the host then starts at that address."""

    def dedicate_call(self) -> Op:
        """Gives the calling core to the monitor."""

    def refusal(self) -> Expectation: ...
