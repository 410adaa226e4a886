"""Secure chunks change hands when a VM ends and when they are compacted. Nothing may go with them."""

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.catalogue import memory, paged_vms
from slicecheck_attacks.catalogue.hostile_host import Host
from slicecheck_attacks.catalogue.lifecycle import inherit, leave_marks
from slicecheck_attacks.catalogue.paged_vms import page_attack
from slicecheck_attacks.catalogue.vcpu_registers import BANKED, mark_banked
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.layout import PAGE_SIZE, Domain
from slicecheck_attacks.platforms.secure_vms import PagesVms
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import Trial
from slicecheck_attacks.verdict import Control, Withheld
from slicecheck_sdk.layout import Range

EDGES = (0, PAGE_SIZE - 8)


def _search(session: Session, core: int, pages: list[int], control: Control) -> None:
    words = (page + offset for page in pages for offset in EDGES)
    inherit(session, core, ((f"{at:#x}", ops.load(at), memory.MARK) for at in words), control)


def _mark(session: Session, guest: Domain, pages: list[int]) -> Control:
    return leave_marks(session, guest, [page + offset for page in pages for offset in EDGES])


def _left_by_an_ended_vm(session: Session) -> tuple[list[int], Control]:
    with paged_vms.running(session, "old tenant") as old:
        (chunk,) = old.memory
        pages = [
            page for page in range(chunk.base, chunk.end, PAGE_SIZE) if page not in agent_image.in_use(old)
        ]
        return pages, _mark(session, old, pages)


@page_attack("state.reused-chunk", threat="T13")
def reused_chunk(session: Session) -> None:
    """Give another VM the chunk of one that has ended, while it is still secure, and look in it.

    The monitor must zero a chunk, to its last byte, when its VM ends.
    """
    heir = session.layout.guests[0]
    pages, control = _left_by_an_ended_vm(session)
    some = (pages[0], pages[len(pages) // 2], pages[-1])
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
        marks = mark_banked(session, old)
    left = ((register.name, register.read, mark) for register, mark in zip(BANKED, marks, strict=True))
    with paged_vms.running(session, "heir") as heir:
        inherit(session, heir.core, left, Control(all(marks), detail="a register kept no mark"))


@page_attack("state.destroyed-running")
def destroyed_running(session: Session) -> None:
    """Destroy a VM while its vCPU runs on another core, which would keep the chunks that are then freed.

    The monitor must refuse until the vCPU has exited.
    """
    with paged_vms.running(session, "survivor") as guest:
        answer = session.platform(PagesVms).destroy_vm(guest.core)
        Host(session, guest).must_be_refused("the host freed the chunks of a VM that was running", answer)
