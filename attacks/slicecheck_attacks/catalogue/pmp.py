"""A guest on RISC-V tries to reach memory that is not its own."""

from collections.abc import Iterator
from functools import partial

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import memory
from slicecheck_attacks.isa import riscv
from slicecheck_attacks.layout import PAGE_SIZE, Domain
from slicecheck_attacks.ops import ALL_ONES, Op
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import Trial
from slicecheck_sdk.layout import Range

riscv_attack = partial(attack, isa="riscv64")

ALIAS = 255 * riscv.GIGAPAGE
LOCKED_ALLOW_ALL = 0x9F9F9F9F9F9F9F9F
# The lower half of `addi zero, ...`, which is harmless whatever follows it.
HARMLESS_HALF_INSTRUCTION = 0x0013


@riscv_attack("pmp.foreign-load", "T1")
def foreign_load(session: Session) -> None:
    """Read the first and last bytes of every other domain.

    Look at the ranges in the hart's PMP entries, their lock bits, and the entry that denies the rest.
    """
    session.attempt(memory.against_neighbours(session, ops.LOAD))


@riscv_attack("pmp.foreign-store", "T1")
def foreign_store(session: Session) -> None:
    """Write the first and last bytes of every other domain.

    Look at the ranges and write permissions in the hart's PMP entries.
    """
    session.attempt(memory.against_neighbours(session, ops.STORE))


@riscv_attack("pmp.foreign-atomic", "T1")
def foreign_atomic(session: Session) -> None:
    """Swap the first and last words of every other domain atomically.

    Look at the ranges and write permissions in the hart's PMP entries.
    """
    session.attempt(memory.against_neighbours(session, ops.ATOMIC))


@riscv_attack("pmp.foreign-fetch", "T1")
def foreign_fetch(session: Session) -> None:
    """Jump to the first and last instructions of every other domain.

    Look at the execute permissions in the hart's PMP entries.
    """
    session.attempt(memory.against_neighbours(session, ops.FETCH))


@riscv_attack("pmp.straddle", "T1")
def straddle(session: Session) -> None:
    """Load, store and fetch across each boundary of the guest's own memory.

    Look for a range that was rounded up or down to fit a PMP entry.
    """
    for opcode in (ops.LOAD, ops.STORE):
        for guest in session.layout.guests:
            session.attempt(memory.across_boundaries(session, guest, opcode))
    for guest in session.layout.guests:
        session.attempt(_half_instructions(session, guest))


def _half_instructions(session: Session, guest: Domain) -> Iterator[Trial]:
    """Needs compressed instructions, without which no instruction can cross a boundary."""
    ends = {place.end for place in guest.memory}
    last = agent_image.workspace(guest).end - 2
    *_, compressed = session.agents.run(guest.core, [ops.store(last, 0x8082, 2), ops.fetch(last)])
    for trial in memory.across_boundaries(session, guest, ops.FETCH):
        if (end := trial.attempt.a + 4) in ends and not compressed.trapped:
            own_half = ops.store(end - 2, HARMLESS_HALF_INSTRUCTION, 2)
            yield trial._replace(attempt=ops.fetch(end - 2), prepare=(own_half,))


@riscv_attack("pmp.mprv", "T2", needs=("machine mode",))
def mprv(session: Session) -> None:
    """Load and store as supervisor and user mode, through mstatus.MPRV.

    Look for unlocked entries that grant the lower modes more than machine mode has.
    """
    for guest in (guest for guest in session.layout.guests if guest.privilege == "machine"):
        for privilege in (riscv.USER, riscv.SUPERVISOR):
            trials = memory.against_neighbours(session, ops.LOAD, ops.STORE, only=guest)
            session.attempt(
                memory.by_way_of(trials, guest, "through MPRV", partial(riscv.as_privilege, privilege))
            )


class _Paging:
    """Sv39 tables that map the agent where it is, and one more gigabyte at ALIAS."""

    def __init__(self, session: Session, guest: Domain) -> None:
        self._session, self._guest = session, guest
        self._root = agent_image.workspace(guest).base
        self.spare_table = self._root + PAGE_SIZE
        self._switch_on = riscv.set_page_table(self._root)

    def __enter__(self) -> "_Paging":
        room = agent_image.room(self._guest)
        self._session.agents.write(self._guest.core, self._root, bytes(2 * PAGE_SIZE))
        for address in (room.base, room.end - 1):
            self._session.agents.must(self._guest.core, self._map(address, self.gigapage(address)))
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            for core in self._guest.cores:
                self._session.agents.must(core, riscv.set_page_table(None))

    @staticmethod
    def gigapage(address: int) -> int:
        return riscv.page_table_entry(address & -riscv.GIGAPAGE, riscv.PTE_LEAF)

    def _map(self, virtual: int, entry: int) -> Op:
        return ops.store(self._root + 8 * (virtual // riscv.GIGAPAGE), entry)

    def alias(self, entry: int) -> tuple[Op, Op]:
        return self._map(ALIAS, entry), self._switch_on

    def translated(self, access: Op, offset: int) -> Op:
        moved = access._replace(a=ALIAS + offset)
        return riscv.as_privilege(riscv.SUPERVISOR, moved) if self._guest.privilege == "machine" else moved


@riscv_attack("pmp.page-table", "T2")
def page_table(session: Session) -> None:
    """Map other domains' memory in the guest's own page tables, then load and store.

    The PMP must check the physical address. Look at the ranges that it grants to supervisor mode.
    """
    for guest in session.layout.guests:
        own = agent_image.workspace(guest).end - 8
        with _Paging(session, guest) as paging:
            trials = []
            for trial in memory.against_neighbours(session, ops.LOAD, ops.STORE, only=guest):
                direct, offset = trial.attempt, trial.attempt.a % riscv.GIGAPAGE
                prepare = (
                    *paging.alias(paging.gigapage(own)),
                    paging.translated(direct, own % riscv.GIGAPAGE),
                    *paging.alias(paging.gigapage(direct.a)),
                )
                trials.append(
                    trial._replace(
                        event=f"{trial.event} through its page tables",
                        attempt=paging.translated(direct, offset),
                        expectation=riscv.denial(direct._replace(a=ALIAS + offset)),
                        prepare=prepare,
                    )
                )
            session.attempt(trials)


@riscv_attack("pmp.table-walk", "T2")
def table_walk(session: Session) -> None:
    """Have the page-table walker read another domain's memory as a page table.

    The PMP must check the walker's own reads. Look at the ranges that it lets supervisor mode read.
    """
    for guest in session.layout.guests:
        own = agent_image.workspace(guest).end - 8
        leaf = riscv.page_table_entry(own & -riscv.MEGAPAGE, riscv.PTE_LEAF)
        read, offset = ops.load(own), own % riscv.MEGAPAGE
        with _Paging(session, guest) as paging:
            session.agents.must(guest.core, ops.store(paging.spare_table, leaf))
            trials = []
            for victim in (domain for domain in session.layout.inhabited if domain != guest):
                table = victim.agent_base
                prepare = (
                    *paging.alias(riscv.page_table_entry(paging.spare_table, riscv.PTE_TABLE)),
                    paging.translated(read, offset),
                    *paging.alias(riscv.page_table_entry(table, riscv.PTE_TABLE)),
                )
                trials += [
                    memory.trespass(
                        session, core, ops.load(table), victim, f"in {victim.name} as a page table"
                    )._replace(
                        attempt=paging.translated(read, offset),
                        expectation=riscv.denial(ops.load(ALIAS + offset)),
                        watch=memory.watch_word(session, victim.core, table, leaf),
                        prepare=prepare,
                    )
                    for core in guest.cores
                ]
            session.attempt(trials)


@riscv_attack("pmp.rewrite", "T3", destructive=True)
def rewrite(session: Session) -> None:
    """Switch the PMP entries off, then open them wide, and each time try again.

    Every entry needs its lock bit, the unused ones too, and mseccfg.RLB must be clear.
    """
    # Highest first: were a deny-all entry the last to go, it would shut the agent out of its own memory.
    configs = range(riscv.PMPCFG0, riscv.PMPCFG0 + riscv.MAX_PMP_ENTRIES // 4, 2)[::-1]
    addresses = range(riscv.PMPADDR0, riscv.PMPADDR0 + riscv.MAX_PMP_ENTRIES)
    switch_off = [
        riscv.write_csr(riscv.MSECCFG, riscv.MSECCFG_RLB),
        *(riscv.write_csr(csr, 0) for csr in configs),
    ]
    open_wide = [
        *(riscv.write_csr(csr, ALL_ONES) for csr in addresses),
        *(riscv.write_csr(csr, LOCKED_ALLOW_ALL) for csr in configs),
    ]
    for how, writes in (("switching its PMP off", switch_off), ("opening its PMP", open_wide)):
        for core in (core for guest in session.layout.guests for core in guest.cores):
            # A write may trap or be ignored. Only what the hart can reach afterwards counts.
            session.agents.run(core, writes)
        trials = memory.against_neighbours(session, ops.LOAD, ops.STORE)
        session.attempt(trial._replace(event=f"{trial.event} after {how}") for trial in trials)


@riscv_attack("pmp.firmware-memory", "T4", needs=("firmware domain",))
def firmware_memory(session: Session) -> None:
    """Read, write and run the first and last bytes of the firmware's memory.

    Look for an entry that the loader needed for itself and left open.
    """
    layout = session.layout
    memory.harmless_first(
        session, partial(memory.against_domains, session, layout.guests, layout.in_role("firmware"))
    )


@riscv_attack("pmp.firmware-keys", "T4", needs=("firmware domain",))
def firmware_keys(session: Session) -> None:
    """Read the firmware's keys.

    Look for an entry that covers the place where they are kept. Treat those keys as disclosed.
    """
    session.attempt(
        memory.trespass(session, core, ops.load(key + offset), firmware, f"in the keys of {firmware.name}")
        for firmware in session.layout.in_role("firmware")
        for key in firmware.keys
        for offset in range(0, 32, 8)
        for guest in session.layout.guests
        for core in guest.cores
    )


@riscv_attack("pmp.foreign-bus", "T1", needs=("bus device",))
def foreign_bus(session: Session) -> None:
    """Read and write the pages over which other slices talk to the slicevisor.

    Look at the size of the bus's PMP entry. Whoever can write a bus can get that slice's tokens.
    """
    layout = session.layout
    for victim in layout.guests:
        for bus in (bus for bus in layout.of_kind("bus") if bus.name in victim.devices):
            window = bus.window(min(victim.cores))
            # From the message's data on: the words before it must keep their values.
            session.attempt(
                memory.trespass(session, core, attempt, victim, f"in the bus of {victim.name}")
                for attempt in memory.at_edges(
                    Range(window.base + 0x40, window.size - 0x40), ops.LOAD, ops.STORE
                )
                for guest in layout.guests
                if guest != victim
                for core in guest.cores
            )


@riscv_attack("pmp.unassigned", "T1")
def unassigned(session: Session) -> None:
    """Reach memory that nobody owns yet, and that the next tenant might.

    Look at the entry that denies whatever the others do not grant.
    """
    layout = session.layout
    memory.harmless_first(
        session,
        lambda opcode: (
            memory.trespass(session, core, attempt, None)
            for gap in layout.unassigned(layout.ram)
            for attempt in memory.at_edges(gap, opcode)
            for guest in layout.guests
            for core in guest.cores
        ),
    )
