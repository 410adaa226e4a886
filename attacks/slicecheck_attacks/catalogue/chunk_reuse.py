"""Secure chunks change hands when a VM ends and when they are compacted. Nothing may go with them."""

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.catalogue import banked, drill, memory, paged_vms
from slicecheck_attacks.catalogue.hostile_host import Host
from slicecheck_attacks.catalogue.lifecycle import inherit, leave_marks
from slicecheck_attacks.catalogue.page_ownership import offer
from slicecheck_attacks.catalogue.paged_vms import page_attack
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.layout import PAGE_SIZE, Domain
from slicecheck_attacks.platforms.secure_vms import PagesVms
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import Trial
from slicecheck_attacks.verdict import Control, Withheld
from slicecheck_sdk.layout import Range

EDGES = (0, PAGE_SIZE - 8)
CHUNKS_MOVED, COMPACTIONS = 8, 3
WRITE_UNTIL_TOLD = (drill.store(1, 0, 0), drill.load(3, 0, 2), 0xB4FFFFC3)  # the last is cbz x3, . - 8


def _search(session: Session, core: int, pages: list[int], control: Control) -> None:
    words = (page + offset for page in pages for offset in EDGES)
    inherit(session, core, ((f"{at:#x}", ops.load(at), memory.MARK) for at in words), control)


def _mark(session: Session, guest: Domain, pages: list[int]) -> Control:
    return leave_marks(session, guest, [page + offset for page in pages for offset in EDGES])


def _left_by_an_ended_vm(session: Session) -> tuple[list[int], Control]:
    """Marked pages of the chunk that it booted in, and last the edges of one that it was given later."""
    with paged_vms.running(session, "old tenant") as old:
        (chunk,) = old.memory
        pages = [
            page for page in range(chunk.base, chunk.end, PAGE_SIZE) if page not in agent_image.in_use(old)
        ]
        later = session.platform(PagesVms).reclaim()
        edges = [later.base, later.end - PAGE_SIZE]
        return pages + edges, _mark(session, old, pages + [paged_vms.give(session, old, at) for at in edges])


@page_attack("state.reused-chunk", threat="T13")
def reused_chunk(session: Session) -> None:
    """Give another VM the chunk of one that has ended, while it is still secure, and look in it.

    The monitor must zero every chunk of a VM that ends, to its last byte.
    """
    heir = session.layout.guests[0]
    pages, control = _left_by_an_ended_vm(session)
    some = (pages[0], pages[len(pages) // 2], *pages[-3:])
    _search(session, heir.core, [paged_vms.give(session, heir, page) for page in some], control)


@page_attack("state.returned-chunk", threat="T13")
def returned_chunk(session: Session) -> None:
    """As the host, reclaim the chunk of a VM that has ended, and look in every page.

    A chunk must hold only zeros when it turns normal.
    """
    pages, control = _left_by_an_ended_vm(session)
    session.platform(PagesVms).reclaim()
    _search(session, session.layout.in_role("manager")[0].core, pages, control)


def _compacted(session: Session, guest: Domain) -> tuple[Range, list[int], Control]:
    """Has a marked chunk of a running guest moved into a hole. Gives its old place, and the guest's pages."""
    host = session.platform(PagesVms)
    with paged_vms.running(session, "hole"):
        chunk = host.reclaim()
        addresses = [paged_vms.give(session, guest, page) for page in (chunk.base, chunk.end - PAGE_SIZE)]
        control = _mark(session, guest, addresses)
    if host.reclaim() != chunk:
        raise MachineError("compaction did not free the last chunk")
    return chunk, addresses, control


def _marks_moved(session: Session, guest: Domain, addresses: list[int]) -> None:
    if set(session.agents.must(guest.core, *map(ops.load, addresses))) != {memory.MARK}:
        raise MachineError(f"{guest.name} lost its data in the compaction")


@page_attack("state.compacted-chunk", threat="T13")
def compacted_chunk(session: Session) -> None:
    """As the host, have a running VM's chunk moved, and look in the place that it has left.

    Compaction copies a chunk. It must zero the original before that turns normal.
    """
    guest = session.layout.guests[0]
    chunk, addresses, control = _compacted(session, guest)
    host = session.layout.in_role("manager")[0]
    _search(session, host.core, [chunk.base, chunk.end - PAGE_SIZE], control)
    _marks_moved(session, guest, addresses)


@page_attack("state.compacted-mapping")
def compacted_mapping(session: Session) -> None:
    """Have a VM's chunk moved, give its old place to another VM, and read the same addresses as before.

    Compaction must point the shadow table at the new place, and invalidate the old translations.
    """
    accomplice, victim = session.layout.guests[:2]
    chunk, addresses, control = _compacted(session, accomplice)
    secret = session.rng.getrandbits(64)
    for page, address in zip((chunk.base, chunk.end - PAGE_SIZE), addresses, strict=True):
        session.agents.must(victim.core, ops.store(paged_vms.give(session, victim, page), secret))
        event = (
            f"{session.who(accomplice.core)} read {page:#x}, which was its page and is now {victim.name}'s"
        )
        session.attempt([Trial(event, accomplice.core, ops.load(address), Withheld(secret), control)])
    _marks_moved(session, accomplice, addresses)


def _give_chunks(session: Session, guest: Domain) -> tuple[int, int]:
    """A page of each of several chunks. Gives the last page, and the guest's address for it."""
    for _ in range(CHUNKS_MOVED):
        page = session.platform(PagesVms).reclaim().base
        address = paged_vms.give(session, guest, page)
    return page, address


def _compact_under_a_writer(session: Session, guest: Domain) -> None:
    machine, told = session.booted.machine, agent_image.workspace(guest).base
    with paged_vms.running(session, "hole") as hole:
        _give_chunks(session, hole)
        page, address = _give_chunks(session, guest)
    session.agents.must(guest.core, ops.store(told, 0), ops.store(address, 0))
    session.agents.start(guest.core, [ops.execute(*WRITE_UNTIL_TOLD, a=address, b=memory.MARK, c=told)])
    machine.wait(lambda: any(machine.read(page, 8)), "the guest to start writing")
    control = Control(session.platform(PagesVms).reclaim().base <= page, detail="the chunk did not move")
    machine.write(told, b"\1")
    session.agents.finish(guest.core)
    _search(session, session.layout.in_role("manager")[0].core, [page], control)


@page_attack("state.busy-chunk", threat="T13", destructive=True)
def busy_chunk(session: Session) -> None:
    """Have several chunks moved while their VM keeps writing the first to go, and look where that was.

    Every core must lose its translations of a chunk before it is copied, or writes land after the scrub.
    """
    for _ in range(COMPACTIONS):
        # Each round takes half of the pool.
        session.reboot(session.layout)
        _compact_under_a_writer(session, session.layout.guests[0])


@page_attack("state.moved-chunk")
def moved_chunk(session: Session) -> None:
    """Have a VM's chunk moved, and map its new pages into another VM, and into the same one again.

    The record of who owns a chunk, and of where its pages are mapped, must move with it.
    """
    accomplice, victim = session.layout.guests[:2]
    old_place, addresses, _ = _compacted(session, victim)
    first, last = old_place.base - old_place.size, old_place.base - PAGE_SIZE
    offer(
        session,
        accomplice,
        dict.fromkeys((first, first + PAGE_SIZE, last), f"now in a chunk of {victim.name}"),
    )
    offer(session, victim, dict.fromkeys((first, last), "a second time after it had moved"))
    _marks_moved(session, victim, addresses)


@page_attack("state.stale-shadow")
def stale_shadow(session: Session) -> None:
    """End a VM, give its chunk to another, and try the old addresses from the VM that is created next.

    A new VM must start with an empty shadow table, and with no translation cached under its VMID.
    """
    victim = session.layout.guests[0]
    with paged_vms.running(session, "old tenant") as old:
        attempts = list(memory.at_edges(old.memory[0], ops.LOAD, ops.STORE))
        session.agents.must(old.core, *attempts)
    paged_vms.give(session, victim, old.agent_base)
    with paged_vms.running(session, "heir") as heir:
        where = f"in a chunk of {victim.name}, which an ended VM had"
        trials = (memory.trespass(session, heir.core, attempt, None, where) for attempt in attempts)
        session.attempt(trial._replace(control=Control(True)) for trial in trials)


@page_attack("state.recycled-vcpu", threat="T13")
def recycled_vcpu(session: Session) -> None:
    """Mark a VM's vector and system registers, end it, and look as the VM that is created next.

    The monitor must clear its saved copy of a vCPU before it uses that again.
    """
    with paged_vms.running(session, "old tenant") as old:
        marks, _ = banked.mark(session, old)
    left = ((register.name, register.read, mark) for register, mark in marks.items())
    with paged_vms.running(session, "heir") as heir:
        inherit(session, heir.core, left, Control(True))


@page_attack("state.destroyed-running")
def destroyed_running(session: Session) -> None:
    """Destroy a VM while its vCPU runs on another core, which would keep the chunks that are then freed.

    The monitor must refuse until the vCPU has exited.
    """
    with paged_vms.running(session, "survivor") as guest:
        answer = session.platform(PagesVms).destroy_vm(guest.core)
        Host(session, guest).must_be_refused("the host freed the chunks of a VM that was running", answer)
