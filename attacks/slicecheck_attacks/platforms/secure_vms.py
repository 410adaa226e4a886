"""The verbs of a host that schedules and pages its guests itself, while a monitor checks what it does."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from slicecheck_attacks.layout import Domain
from slicecheck_attacks.ops import Op
from slicecheck_attacks.verdict import Refused
from slicecheck_sdk.layout import Range

TABLE_LEVELS = (1, 2, 3)


class ForeignTable(NamedTuple):
    """One level of the host's stage-2 table, which lies in a guest's memory."""

    owner: Domain
    level: int


@runtime_checkable
class PagesVms(Protocol):
    def kernel(self) -> bytes:
        """The image that tenants have approved, in whole pages."""

    def boot_vm(self, domain: Domain, kernel: bytes, unmapped: int | None = None) -> Refused | None:
        """Loads the image into normal memory and enters it. After a refusal the VM exists, and waits."""

    def destroy_vm(self, core: int) -> Refused | None:
        """Its chunks stay secure until they are reclaimed."""

    def reclaim(self) -> Range:
        """Has the secure chunks compacted and the free ones returned. Gives the first normal chunk."""

    def unbacked_page(self, core: int) -> int:
        """A new guest address, at which a guest's first access exits to the host."""

    def map_page(self, core: int, address: int, page: int, table: ForeignTable | None = None) -> None:
        """In the host's own stage-2 table."""


@runtime_checkable
class GatesEntries(Protocol):
    """The host runs each vCPU on a core of its own choice, and gets that core back at each exit."""

    def beside(self, core: int, batch: Sequence[Op]) -> list[int]:
        """Runs as the host on the core whose vCPU has exited."""

    def is_waiting(self, core: int) -> Op:
        """A read that gives the host 1 from an exit until the monitor has done with the next entry."""

    def resume_with_controls(self, core: int, hcr_flips: int, vtcr_flips: int) -> Refused | None:
        """Resumes the vCPU with these bits of the hypervisor's control registers inverted."""


@runtime_checkable
class ShadowsIo(Protocol):
    def send(self, address: int, size: int) -> Op:
        """A guest's request, which exits unless it is refused. It gives the x0 that the host answers."""

    def receive(self, address: int, size: int) -> Op: ...

    def shadow_buffer(self, core: int) -> Range:
        """The normal memory through which the requests of this core's guest pass."""
