"""An N-visor that is made of agents. firmware/monitors/twinvisor/calls.h is the other end."""

import hashlib
import itertools
import struct
from collections.abc import Iterator, Sequence

from msgspec import structs

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.agents import Agents
from slicecheck_attacks.errors import MachineError, TargetError
from slicecheck_attacks.isa import arm
from slicecheck_attacks.layout import PAGE_SIZE, Domain
from slicecheck_attacks.machines.base import BootPlan
from slicecheck_attacks.machines.mailbox import Mailbox
from slicecheck_attacks.ops import Op
from slicecheck_attacks.platforms.bareslice import SIP_CALLS
from slicecheck_attacks.platforms.base import Parts
from slicecheck_attacks.platforms.managed import Provisioned
from slicecheck_attacks.platforms.run_pages import AS_IT_CAME, EXITED, RunPages
from slicecheck_attacks.platforms.secure_vms import TABLE_LEVELS, ForeignTable
from slicecheck_attacks.platforms.vcpus import HOST_CALL_INSTRUCTION, Entry
from slicecheck_attacks.verdict import Refused
from slicecheck_sdk.layout import Range

CREATE, ENTER, DESTROY, RECLAIM = range(SIP_CALLS + 0x20, SIP_CALLS + 0x24)
IO_SEND, IO_RECEIVE = 0x10, 0x11
DENIALS = {
    1: "bad call",
    2: "the vCPU is running",
    3: "the vCPU's state was changed",
    4: "bad hypervisor controls",
    5: "the normal table is incomplete, or not in the N-visor's memory",
    6: "the page is not in the pool",
    7: "the chunk does not adjoin the secure region",
    8: "the page is another S-VM's",
    9: "the page is mapped already",
    10: "a kernel page is not the approved one",
}
SVM_HCR, SVM_VTCR = 0x18_8038_0039, 0x8002_3559
VTTBR, VTCR = arm.register(4, 2, 1, 0), arm.register(4, 2, 1, 2)
CHUNK_SIZE, ON_DEMAND = 0x40000, Range(0x8000_0000, 0x20_0000)
FIRST_VCPU_CORE, APPROVED_KERNEL_BELOW_VAULT = 2, 2 * PAGE_SIZE
# From the start of the N-visor's memory.
NORMAL_TABLES, SHADOW_BUFFERS, VCPU_CORES_AGENT = 0x4_0000, 0xC_0000, 0x10_0000
SHADOW_BUFFER_SIZE, TABLE_DESCRIPTOR, PAGE_DESCRIPTOR = 0x2000, 3, 0x7FF
SHIFTS = (30, 21, 12)


class TwinVisor(Provisioned, RunPages):
    refusals = DENIALS

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        base, cores = self._manager.agent_base, tuple(range(FIRST_VCPU_CORE, parts.layout.cores))
        if any(len(g.cores) > 1 or len(g.memory) > 1 or g.core not in cores for g in parts.layout.guests):
            raise TargetError(
                f"{parts.target.name}: an S-VM has one range, and one core from {FIRST_VCPU_CORE} up"
            )
        # A layout gives each core to one domain. These agents take turns on the guests' cores.
        self._scheduler = structs.replace(self._manager, cores=cores, agent=base + VCPU_CORES_AGENT)
        self._free_tables = iter(range(base + NORMAL_TABLES, base + SHADOW_BUFFERS, PAGE_SIZE))
        self._tables: dict[tuple[int, int, int], int] = {}
        self._roots: dict[int, int] = {}
        self._unbacked: dict[int, Iterator[int]] = {}
        self._ids: dict[int, int] = {}
        self._in_gate: set[int] = set()

    def kernel(self) -> bytes:
        image = self.parts.agent_for(self.parts.layout.guests[0])
        return image + bytes(-len(image) % PAGE_SIZE)

    def boot_plan(self) -> BootPlan:
        plan, kernel = super().boot_plan(), self.kernel()
        digests = [
            hashlib.sha256(kernel[at : at + PAGE_SIZE]).digest() for at in range(0, len(kernel), PAGE_SIZE)
        ]
        plan.contents += [
            (
                self._options.vault - APPROVED_KERNEL_BELOW_VAULT,
                struct.pack("<Q", len(digests)) + b"".join(digests),
            ),
            (agent_image.entry(self._scheduler), self.parts.agent_for(self._scheduler)),
        ]
        return plan

    def bring_up(self) -> None:
        if not isinstance(self.machine.transport, Mailbox):
            raise TargetError(f"{self.parts.target.name}: its driver needs the mailbox transport")
        self._beside = Agents(self.machine.transport.another())
        self.agents.await_all(self._manager)
        self._beside.await_all(self._scheduler)
        for guest in sorted(self.parts.layout.guests, key=lambda guest: guest.memory):
            if refused := self.boot_vm(guest, self.kernel()):
                raise MachineError(f"the S-visor refused S-VM {guest.name}: {refused.reason}")
        for guest in self.parts.layout.guests:
            self.agents.await_all(guest)

    def _must_call(self, function: int, *arguments: int) -> int:
        answer = self._answer(ops.call(function, *arguments))
        if isinstance(answer, Refused):
            raise MachineError(f"the S-visor refused the call {function:#x}: {answer.reason}")
        return answer

    def boot_vm(self, domain: Domain, kernel: bytes, unmapped: int | None = None) -> Refused | None:
        (memory,), core = domain.memory, domain.core
        self.agents.write(self.host_core, agent_image.entry(domain), kernel)
        for_pages = {page: self._path(core, page, page) for page in range(memory.base, memory.end, PAGE_SIZE)}
        if unmapped:
            for_pages[unmapped] = [for_pages[unmapped][-1]._replace(b=0)]
        self.agents.must(self.host_core, *dict.fromkeys(itertools.chain(*for_pages.values())))
        self._unbacked[core] = itertools.count(ON_DEMAND.base, PAGE_SIZE)
        self._ids[core] = self._must_call(CREATE, memory.base, memory.size, core)
        return self.resume(core)

    def destroy_vm(self, core: int) -> Refused | None:
        answer = self._answer(ops.call(DESTROY, self.slice_on(core)))
        return answer if isinstance(answer, Refused) else None

    def reclaim(self) -> Range:
        return Range(self._must_call(RECLAIM), CHUNK_SIZE)

    def unbacked_page(self, core: int) -> int:
        if (address := next(self._unbacked[core])) not in ON_DEMAND:
            raise MachineError("every page that is backed on demand has been used")
        return address

    def _table(self, core: int, address: int, shift: int) -> int:
        """The page of the normal table whose descriptors each cover 2 ** shift bytes around the address."""
        key = core, shift, address >> shift + 9
        if key not in self._tables:
            self._tables[key] = next(self._free_tables)
        return self._tables[key]

    def _path(self, core: int, address: int, page: int, foreign: ForeignTable | None = None) -> list[Op]:
        """A store for each level. The next entry on this core names its root."""
        tables = [
            agent_image.workspace(foreign.owner).base
            if foreign and foreign.level == level
            else self._table(core, address, shift)
            for level, shift in zip(TABLE_LEVELS, SHIFTS, strict=True)
        ]
        self._roots[core] = tables[0]
        entries = (*(table | TABLE_DESCRIPTOR for table in tables[1:]), page | PAGE_DESCRIPTOR)
        levels = zip(tables, SHIFTS, entries, strict=True)
        return [ops.store(table + 8 * (address >> shift & 511), entry) for table, shift, entry in levels]

    def map_page(self, core: int, address: int, page: int, table: ForeignTable | None = None) -> None:
        stores = self._path(core, address, page, table)
        if table:
            self.agents.must(table.owner.core, stores.pop(TABLE_LEVELS.index(table.level)))
        self.agents.must(self.host_core, *stores)

    def slice_on(self, core: int) -> int:
        return self._ids.get(core, 0)

    def beside(self, core: int, batch: Sequence[Op]) -> list[int]:
        if core in self._in_gate:
            self._in_gate.remove(core)
            self._beside.finish(core)
        return self._beside.must(core, *batch)

    def _enter(self, core: int, entry: Entry, hcr: int, vtcr: int) -> Refused | None:
        controls = {arm.HCR: hcr, VTCR: vtcr, VTTBR: self._roots.get(core, 0)}
        setting = [*itertools.starmap(arm.write, controls.items()), *self.run_call(core, entry)]
        if self.beside(core, [*setting, *map(arm.read, controls)])[len(setting) :] != list(controls.values()):
            raise MachineError(f"the core does not keep HCR_EL2 = {hcr:#x} and VTCR_EL2 = {vtcr:#x}")
        # The call returns only at the vCPU's next exit.
        self._beside.start(
            core, [ops.call(ENTER, self.slice_on(core if entry.vcpu_of is None else entry.vcpu_of))]
        )
        self._in_gate.add(core)
        return self.await_answer(core)

    def resume(self, core: int, entry: Entry = AS_IT_CAME) -> Refused | None:
        return self._enter(core, entry, SVM_HCR, SVM_VTCR)

    def is_waiting(self, core: int) -> Op:
        return ops.load(self.run_page(core).base + EXITED)

    def resume_with_controls(self, core: int, hcr_flips: int, vtcr_flips: int) -> Refused | None:
        return self._enter(core, AS_IT_CAME, SVM_HCR ^ hcr_flips, SVM_VTCR ^ vtcr_flips)

    def send(self, address: int, size: int) -> Op:
        return ops.execute(HOST_CALL_INSTRUCTION, a=IO_SEND, b=address, c=size)

    def receive(self, address: int, size: int) -> Op:
        return self.send(address, size)._replace(a=IO_RECEIVE)

    def shadow_buffer(self, core: int) -> Range:
        return Range(
            self._manager.agent_base + SHADOW_BUFFERS + core * SHADOW_BUFFER_SIZE, SHADOW_BUFFER_SIZE
        )
