"""A guest on RISC-V tries to reach memory that is not its own."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, product

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import direct, memory
from slicecheck_attacks.catalogue.paging import Paging
from slicecheck_attacks.isa import riscv
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.ops import ALL_ONES, Op
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import Trial

riscv_attack = partial(attack, isa="riscv64")

SHARED = direct.family("pmp", "riscv64")
EVERY_BYTE = 0x0101010101010101
TOR_ALLOW, NAPOT_ALLOW, LOCKED = 0x0F, 0x1F, 0x80
# The lower half of `addi zero, ...`, which is harmless whatever follows it.
HARMLESS_HALF_INSTRUCTION = 0x0013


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
        with Paging(session, guest) as paging:
            session.attempt(
                map(paging.through, memory.against_neighbours(session, ops.LOAD, ops.STORE, only=guest))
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
                    trials.append(paging.reroute(trial, offset, foreign_table, offset, own_table))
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
