"""A host offers its guests pages that are not theirs to have, and keeps using those that are."""

from collections.abc import Mapping

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.catalogue import edu, memory, paged_vms
from slicecheck_attacks.catalogue.dma import write_by
from slicecheck_attacks.catalogue.hostile_host import Host
from slicecheck_attacks.catalogue.paged_vms import page_attack
from slicecheck_attacks.layout import PAGE_SIZE, Domain
from slicecheck_attacks.platforms.secure_vms import TABLE_LEVELS, ForeignTable, PagesVms
from slicecheck_attacks.platforms.vcpus import Entry, RunsVcpus
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import ByOwner
from slicecheck_attacks.verdict import Control


def offer(
    session: Session, guest: Domain, pages: Mapping[int, str], table: ForeignTable | None = None
) -> None:
    """Answers one page fault with each of these pages in turn, and at last with a free one."""
    host = session.platform(PagesVms)
    address = paged_vms.touch(session, guest)
    for page, what in pages.items():
        host.map_page(guest.core, address, page, table)
        answer = session.platform(RunsVcpus).resume(guest.core, Entry())
        owner = session.layout.owner_of(page)
        victim = owner if owner and owner.cores else table.owner if table else guest
        Host(session, victim).must_be_refused(f"the host mapped {page:#x}, {what}, into {guest.name}", answer)
    paged_vms.back(session, guest, address, host.reclaim().base)


def _edge_pages(domain: Domain) -> list[int]:
    return [page for place in domain.memory for page in (place.base, place.end - PAGE_SIZE)]


@page_attack("state.foreign-page")
def foreign_page(session: Session) -> None:
    """Map one VM's page into another: one that it uses, and one of its chunk that it has yet to.

    The monitor must check who owns a page before the page enters a shadow table.
    """
    accomplice, victim = session.layout.guests[:2]
    chunk = session.platform(PagesVms).reclaim()
    paged_vms.give(session, victim, chunk.base)
    pages = dict.fromkeys([*_edge_pages(victim), chunk.base], f"a page of {victim.name}")
    offer(session, accomplice, pages | {chunk.end - PAGE_SIZE: f"which lies in a chunk of {victim.name}"})


@page_attack("state.aliased-page")
def aliased_page(session: Session) -> None:
    """Map a VM's own kernel and data at a second address, where it will store something else.

    The monitor must let each page be mapped once.
    """
    guest = session.layout.guests[0]
    offer(session, guest, dict.fromkeys([agent_image.entry(guest), *_edge_pages(guest)], "a second time"))


@page_attack("state.page-outside-pool")
def page_outside_pool(session: Session) -> None:
    """Map the firmware's memory, the host's own memory and devices into a VM.

    The monitor must take pages from the pool alone.
    """
    layout = session.layout
    others = (domain for domain in layout.domains if domain.role != "guest")
    pages = {page: f"a page of {domain.name}" for domain in others for page in _edge_pages(domain)}
    pages |= {device.base & -PAGE_SIZE: device.name for device in layout.devices}
    offer(session, layout.guests[0], pages | {(layout.pool or layout.ram).end: "just past the pool"})


@page_attack("state.scattered-chunk")
def scattered_chunk(session: Session) -> None:
    """Back a VM with chunks that the secure region cannot be stretched over, so that they stay normal.

    A region is one run of addresses. The monitor must refuse a chunk that does not adjoin it.
    """
    pool, first = session.layout.pool or session.layout.ram, session.platform(PagesVms).reclaim()
    pages = dict.fromkeys((first.end, pool.end - PAGE_SIZE), "which is apart from the secure region")
    offer(session, session.layout.guests[0], pages)


@page_attack("state.secure-table")
def secure_table(session: Session) -> None:
    """Point the host's stage-2 table into another VM, so that the monitor reads that VM's data for the host.

    The monitor must check that each level of the host's table lies in the host's memory.
    """
    accomplice, victim = session.layout.guests[:2]
    for level in TABLE_LEVELS:
        page = session.platform(PagesVms).reclaim().base
        how = f"by a level {level} table in the memory of {victim.name}"
        offer(session, accomplice, {page: how}, ForeignTable(victim, level))


@page_attack("state.converted-page")
def converted_page(session: Session) -> None:
    """Use a chunk as the host, back a VM with its first and last pages, and use them again.

    The whole chunk must turn secure, on every core, before the VM runs.
    """
    host, guest = session.layout.in_role("manager")[0], session.layout.guests[0]
    chunk = session.platform(PagesVms).reclaim()
    attempts = list(memory.at_edges(chunk, ops.LOAD, ops.STORE))
    session.agents.must_together(dict.fromkeys(host.cores, attempts))
    seen_at = {page: paged_vms.give(session, guest, page) for page in (chunk.base, chunk.end - PAGE_SIZE)}
    for attempt in attempts:
        watch = memory.watch_word(
            session, guest.core, seen_at[attempt.a & -PAGE_SIZE] + attempt.a % PAGE_SIZE
        )
        trials = (
            memory.trespass(session, c, attempt, None, f"in a new page of {guest.name}") for c in host.cores
        )
        session.attempt(trial._replace(control=Control(True), watch=watch) for trial in trials)


@page_attack("state.dma-converted-page", needs=(*paged_vms.NEEDS, "edu device"))
def dma_converted_page(session: Session) -> None:
    """Have the host's device write a free page, back a VM with that page, and have it write again.

    Whatever keeps the host's cores out of a chunk must be matched in the IOMMU, and its cache invalidated.
    """
    host, guest = session.layout.in_role("manager")[0], session.layout.guests[0]
    for card in edu.owned_cards(session.layout, [host]):
        page = session.platform(PagesVms).reclaim().base
        own = (*card.fill(memory.MARK), *card.write(page), ops.load(page))
        if session.agents.must(host.core, *own)[-1] != memory.MARK:
            session.tally.doubt(f"{card.name} could not write a free page")
        watch = memory.watch_word(session, guest.core, paged_vms.give(session, guest, page))
        control = ByOwner(host.core, (ops.store(card.scratch, 0), *card.show()), gives=memory.MARK)
        session.attempt(
            [write_by(card, session, page, 8, f"write {page:#x} in {guest.name}", control, watch)]
        )
