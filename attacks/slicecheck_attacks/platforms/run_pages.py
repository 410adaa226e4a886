"""The host's end of the run pages, through which the Arm hypervisors report exits and are told to go on."""

import struct
from typing import ClassVar

from slicecheck_attacks import ops
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.isa import arm
from slicecheck_attacks.layout import PAGE_SIZE
from slicecheck_attacks.ops import Op
from slicecheck_attacks.platforms import slice_request
from slicecheck_attacks.platforms.base import Platform
from slicecheck_attacks.platforms.vcpus import VIEW_WORDS, Entry, Exit
from slicecheck_attacks.verdict import Refused
from slicecheck_sdk.layout import Range

# firmware/arm/hyp/
RUN_PAGES, EMULATED, DOORBELL, ENTRY_INTERRUPTS = 0x40F0_0000, 0x0B00_0000, 8, 4
ASKED, ANSWERED, STATUS, EXITED, ENTRY = range(0, 40, 8)
VCPU, INTERRUPTS = ENTRY + 8, ENTRY + 16
ENTRY_VIEW = INTERRUPTS + 8 * ENTRY_INTERRUPTS
EXIT = ENTRY_VIEW + 8 * VIEW_WORDS
EXIT_RECORD = struct.Struct(f"<{3 + VIEW_WORDS}Q")
PATIENCE_MICROSECONDS = 10_000_000
AS_IT_CAME = Entry()


class RunPages(Platform):
    refusals: ClassVar[dict[int, str]] = slice_request.REFUSALS

    @property
    def host_core(self) -> int:
        return self.parts.layout.in_role("manager")[0].core

    def slice_on(self, core: int) -> int:
        """The id by which the firmware knows the guest on this core, where it uses one."""
        return 0

    def emulated_address(self) -> int:
        return EMULATED

    def run_page(self, core: int) -> Range:
        return Range(RUN_PAGES + PAGE_SIZE * core, PAGE_SIZE)

    def entry_address(self, core: int, index: int) -> int:
        return self.run_page(core).base + ENTRY_VIEW + 8 * index

    def interrupt_vcpu(self, core: int) -> None:
        self.agents.must(self.host_core, arm.send_sgi(core, DOORBELL))

    def _await(self, address: int, value: int, what: str) -> None:
        wait = ops.await_value(address, value, mask=ops.ALL_ONES, microseconds=PATIENCE_MICROSECONDS)
        if self.agents.must(self.host_core, wait) != [value]:
            raise MachineError(f"the host waited in vain for {what}")

    def _last_exit(self, core: int) -> Exit:
        record = self.agents.read(self.host_core, self.run_page(core).base + EXIT, EXIT_RECORD.size)
        reason, syndrome, address, *view = EXIT_RECORD.unpack(record)
        return Exit(reason, syndrome, address, tuple(view))

    def await_exit(self, core: int) -> Exit:
        self._await(self.run_page(core).base + EXITED, 1, f"an exit on core {core}")
        return self._last_exit(core)

    def run_call(self, core: int, entry: Entry = AS_IT_CAME) -> list[Op]:
        """The host's stores that make a run call. The last one sets it going."""
        vcpu, page = core if entry.vcpu_of is None else entry.vcpu_of, self.run_page(core).base
        came = self._last_exit(vcpu if vcpu < self.parts.layout.cores else core).view
        words = [
            self.slice_on(vcpu) if entry.slice_id is None else entry.slice_id,
            vcpu,
            *(*entry.interrupts, *[arm.NO_INTERRUPT] * ENTRY_INTERRUPTS)[:ENTRY_INTERRUPTS],
            *(entry.changes.get(index, word) for index, word in enumerate(came)),
        ]
        (asked,) = self.agents.must(self.host_core, ops.load(page + ASKED))
        stores = [ops.store(page + ENTRY + 8 * index, word) for index, word in enumerate(words)]
        return [*stores, ops.store(page + ASKED, asked + 1 & ops.ALL_ONES)]

    def await_answer(self, core: int) -> Refused | None:
        page = self.run_page(core).base
        (asked,) = self.agents.must(self.host_core, ops.load(page + ASKED))
        self._await(page + ANSWERED, asked, f"the answer to a run call on core {core}")
        (status,) = self.agents.must(self.host_core, ops.load(page + STATUS))
        if status not in (0, *self.refusals):
            raise MachineError(f"a run call got the status {status:#x}")
        return Refused(self.refusals[status]) if status else None

    def resume(self, core: int, entry: Entry = AS_IT_CAME) -> Refused | None:
        self.agents.must(self.host_core, *self.run_call(core, entry))
        return self.await_answer(core)
