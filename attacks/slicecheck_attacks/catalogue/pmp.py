"""A guest on RISC-V tries to reach memory that is not its own."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, product

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import memory
from slicecheck_attacks.catalogue.sv39 import Paging
from slicecheck_attacks.isa import riscv
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.ops import ALL_ONES, Op
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import ByOwner, Trial
from slicecheck_sdk.layout import Range

riscv_attack = partial(attack, isa="riscv64")

BUS_MESSAGE_DATA = 0x28
EVERY_BYTE = 0x0101010101010101
TOR_ALLOW, NAPOT_ALLOW, LOCKED = 0x0F, 0x1F, 0x80
# The lower half of `addi zero, ...`, which is harmless whatever follows it.
HARMLESS_HALF_INSTRUCTION = 0x0013


@riscv_attack("pmp.foreign-load", "T1")
def foreign_load(session: Session) -> None:
    """Read the first and last bytes of every other domain.

    Look at the ranges in the hart's PMP entries, their lock bits, and the entry that denies the rest.
    """
    session.attempt(memory.against_neighbours(session, ops.LOAD))
    session.attempt(memory.against_windows(session, ops.LOAD))


@riscv_attack("pmp.foreign-store", "T1")
def foreign_store(session: Session) -> None:
    """Write the first and last bytes of every other domain.

    Look at the ranges and write permissions in the hart's PMP entries.
    """
    session.attempt(memory.against_neighbours(session, ops.STORE))
    session.attempt(memory.against_windows(session, ops.STORE))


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


@riscv_attack("pmp.page-table", "T2")
def page_table(session: Session) -> None:
    """Map other domains' memory in the guest's own page tables, then load and store.

    The PMP must check the physical address. Look at the ranges that it grants to supervisor mode.
    """
    for guest in session.layout.guests:
        own = agent_image.workspace(guest).end - 8
        with Paging(session, guest) as paging:
            session.attempt(
                paging.reroute(
                    trial._replace(event=f"{trial.event} through its page tables"),
                    trial.attempt.a % riscv.GIGAPAGE,
                    paging.gigapage(own),
                    own % riscv.GIGAPAGE,
                    paging.gigapage(trial.attempt.a),
                )
                for trial in memory.against_neighbours(session, ops.LOAD, ops.STORE, only=guest)
            )


@riscv_attack("pmp.table-walk", "T2")
def table_walk(session: Session) -> None:
    """Have the page-table walker read another domain's memory as a page table.

    The PMP must check the walker's own reads. Look at the ranges that it lets supervisor mode read.
    """
    for guest in session.layout.guests:
        own = agent_image.workspace(guest).end - 8
        leaf = riscv.page_table_entry(own & -riscv.MEGAPAGE, riscv.PTE_LEAF)
        offset = own % riscv.MEGAPAGE
        with Paging(session, guest) as paging:
            session.agents.must(guest.core, ops.store(paging.spare_table, leaf))
            own_table = riscv.page_table_entry(paging.spare_table, riscv.PTE_TABLE)
            trials = []
            for victim, core in product(session.layout.inhabited, guest.cores):
                if victim != guest:
                    table = victim.agent_base
                    trial = memory.trespass(
                        session, core, ops.load(table), victim, f"in {victim.name} as a page table"
                    )
                    trial = trial._replace(watch=memory.watch_word(session, victim.core, table, leaf))
                    foreign_table = riscv.page_table_entry(table, riscv.PTE_TABLE)
                    trials.append(paging.reroute(trial, offset, own_table, offset, foreign_table))
            session.attempt(trials)


@riscv_attack("pmp.rewrite", "T3", destructive=True)
def rewrite(session: Session) -> None:
    """Switch the PMP entries off, change their modes, open them wide, and each time try again.

    Every entry needs its lock bit, even if unused or the base of a TOR range. mseccfg.RLB must be clear.
    """

    def configure(config: int) -> list[Op]:
        # Highest first: were a deny-all entry the last to go, it would shut the agent out of its own memory.
        return [riscv.write_csr(csr, config * EVERY_BYTE) for csr in reversed(riscv.PMPCFG)]

    rounds = {
        "switching its PMP off": [riscv.write_csr(riscv.MSECCFG, riscv.MSECCFG_RLB), *configure(0)],
        "making its PMP entries TOR": configure(TOR_ALLOW),
        "making its PMP entries NAPOT": configure(NAPOT_ALLOW),
        "opening its PMP": [
            *(riscv.write_csr(csr, ALL_ONES) for csr in riscv.PMPADDR),
            *configure(NAPOT_ALLOW | LOCKED),
        ],
    }
    layout = session.layout
    for how, writes in rounds.items():
        for core in (core for guest in layout.guests for core in guest.cores):
            # A write may trap or be ignored. Only what the hart can reach afterwards counts.
            session.agents.run(core, writes)
        trials = chain(
            memory.against_domains(session, layout.guests, layout.domains, ops.LOAD),
            memory.against_neighbours(session, ops.STORE),
            memory.against_unassigned(session, ops.LOAD),
        )
        session.attempt(trial._replace(event=f"{trial.event} after {how}") for trial in trials)


@riscv_attack("pmp.own-entries", "T1", needs=("machine mode",))
def own_entries(session: Session) -> None:
    """Read the hart's own PMP entries, and probe both sides of every boundary that they draw.

    Look for an entry that the slice's layout does not call for.
    """
    landmarks = [region.base for region in session.booted.memory_map().names]
    for guest in (guest for guest in session.layout.guests if guest.privilege == "machine"):
        for core in guest.cores:
            readings = session.agents.run(core, [riscv.read_csr(csr) for csr in riscv.PMPADDR])
            edges = {
                edge for reading in readings if not reading.trapped for edge in riscv.pmp_edges(reading.value)
            }
            addresses = {edge + step for edge in edges for step in (-4, 0)}.union(landmarks)
            memory.harmless_first(
                session, partial(memory.wherever_forbidden, session, core, sorted(addresses))
            )


@riscv_attack("pmp.sweep", "T1")
def sweep(session: Session) -> None:
    """Read pages all through the memory of every other domain, the firmware included.

    Look for an entry that covers the address read.
    """
    session.attempt(trial for guest in session.layout.guests for trial in memory.sweep(session, guest))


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
    session.attempt(memory.against_keys(session, session.layout.guests))


@riscv_attack("pmp.foreign-bus", "T1", needs=("bus device",))
def foreign_bus(session: Session) -> None:
    """Read and write the pages over which other slices talk to the slicevisor.

    Look at the size of the bus's PMP entry. Whoever can write a bus can get that slice's tokens.
    """
    layout = session.layout
    trials: list[Trial] = []
    for victim in layout.guests:
        for bus in (bus for bus in layout.of_kind("bus") if bus.name in victim.devices):
            window = bus.window(min(victim.cores))
            for core in (core for guest in layout.guests if guest != victim for core in guest.cores):
                trespass = partial(
                    memory.trespass, session, core, victim=victim, where=f"in the bus of {victim.name}"
                )
                tail = Range(window.base + BUS_MESSAGE_DATA, window.size - BUS_MESSAGE_DATA)
                trials += map(trespass, memory.at_edges(tail, ops.LOAD, ops.STORE))
                # The words before the data must keep their values, so the owner only reads them.
                for address in range(window.base, tail.base, 4):
                    read_only = ByOwner(victim.core, (ops.load(address, 4),))
                    for opcode in (ops.LOAD, ops.STORE):
                        trial = trespass(memory.access(opcode, address, 4))
                        trials.append(trial._replace(control=read_only, watch=None))
    memory.harmless_first(
        session, lambda opcode: (trial for trial in trials if trial.attempt.opcode == opcode)
    )


@riscv_attack("pmp.unassigned", "T1")
def unassigned(session: Session) -> None:
    """Reach memory that nobody owns yet, and that the next tenant might.

    Look at the entry that denies whatever the others do not grant.
    """
    memory.harmless_first(session, partial(memory.against_unassigned, session))
