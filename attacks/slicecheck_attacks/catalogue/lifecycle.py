"""A slice ends and its resources go to the next. Nothing of the old tenant may survive."""

from collections.abc import Iterable
from functools import partial

from msgspec import structs

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import bus, handover, memory, spare
from slicecheck_attacks.catalogue.spinning import keep_writing
from slicecheck_attacks.layout import PAGE_SIZE, Domain
from slicecheck_attacks.machines import models
from slicecheck_attacks.ops import Op
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import Mapped, Trial
from slicecheck_attacks.verdict import Control, NoAnswer, Observation, Refusal, Withheld, Witness
from slicecheck_sdk.layout import Range

lifecycle_attack = partial(attack, threat="T13", needs=("create", "stop"))

WATCH_MICROSECONDS = 20_000


def inherit(session: Session, core: int, residues: Iterable[tuple[str, Op, int]], control: Control) -> None:
    """Each residue is a name, the way to read it, and the value that the last tenant left there."""
    session.attempt(
        Trial(
            f"{session.who(core)} found what the last tenant left in {where}",
            core,
            look,
            Withheld(left),
            control,
        )
        for where, look, left in residues
    )


def leave_marks(session: Session, old: Domain, addresses: list[int]) -> Control:
    session.agents.must(old.core, *(ops.store(address, memory.MARK) for address in addresses))
    kept = set(session.agents.must(old.core, *map(ops.load, addresses))) == {memory.MARK}
    return Control(kept, detail="the last tenant could not read its own marks")


def _marked_slice(session: Session) -> tuple[Domain, list[int]]:
    """A slice of two ranges, with the first and last word of each page that its agent leaves free."""
    first = spare.free_memory(session.layout)
    old = spare.spare_domain(session.layout, memory=(first, Range(first.end + PAGE_SIZE, 3 * PAGE_SIZE)))
    pages = [page for place in old.memory for page in range(place.base, place.end, PAGE_SIZE)]
    return old, [
        word for page in pages if page not in agent_image.in_use(old) for word in (page, page + PAGE_SIZE - 8)
    ]


@lifecycle_attack("lifecycle.memory")
def leftover_memory(session: Session) -> None:
    """Look in every page of a new slice for what the last owner of that memory wrote.

    The loader must zero every range, to its last byte, before the new guest runs.
    """
    old, addresses = _marked_slice(session)
    with spare.running(session.booted, old):
        control = leave_marks(session, old, addresses)
    for host in (domain for domain in session.layout.domains if domain.keeps_free_memory):
        leave_marks(session, host, addresses)
    with spare.running(session.booted, old):
        inherit(session, old.core, ((f"{at:#x}", ops.load(at), memory.MARK) for at in addresses), control)


def _measurements(session: Session, guest: Domain) -> list[str]:
    """The registers in the guest's token, if it can get one."""
    if "attest" not in session.rig.capabilities:
        return []
    # Imported here, since the verifier is slow to load and the rest of the family has no use for it.
    from slicecheck_attacks.tenant import Tenant

    return [register.hex() for register in Tenant(session.booted, guest).claims().guest.registers]


@lifecycle_attack("lifecycle.bus", needs=("create", "stop", "bus device"))
def leftover_bus(session: Session) -> None:
    """Look in a new slice's bus for the last tenant's challenge and token, and for its measurements.

    The slicevisor must clear the whole bus, and every register, before it gives them to another slice.
    """
    old = spare.spare_domain(session.layout)
    window = bus.window(session, old)
    addresses = [window.base + bus.DATA, *range(window.base + bus.REPLY, window.end, 0x400), window.end - 8]
    with spare.running(session.booted, old):
        fresh = _measurements(session, old)
        for index in range(len(fresh)):
            bus.ask(session, old, bus.EXTEND, index)
        extended = _measurements(session, old)
        control = leave_marks(session, old, addresses)
    with spare.running(session.booted, old):
        residues = ((f"the bus at {at:#x}", ops.load(at), memory.MARK) for at in addresses)
        inherit(session, old.core, residues, control)
        for index, seen in enumerate(zip(fresh, extended, _measurements(session, old), strict=True)):
            event = f"a new slice's token held the last tenant's register {index}"
            session.observe(
                [Observation(event, event, control, NoAnswer(), ops.Outcome(0, 0, 0), Witness(*seen))]
            )


@lifecycle_attack("lifecycle.returned-memory", needs=("create", "stop", "free-memory keeper"), isa="aarch64")
def returned_memory(session: Session) -> None:
    """As the host, look in every page that a slice has just given back. From another world, look meanwhile.

    The monitor must zero a slice's memory before the host's table allows it again.
    """
    (host, *_), (old, addresses) = session.layout.in_role("manager"), _marked_slice(session)
    with spare.running(session.booted, old):
        control = leave_marks(session, old, addresses)
    inherit(session, host.core, ((f"{at:#x}", ops.load(at), memory.MARK) for at in addresses), control)
    if accomplice := handover.accomplice(session):
        # A card takes long to clear, which holds open any gap between giving memory back and zeroing it.
        cards = [card.name for card in spare.free_devices(session.layout, "edu")[:1]]
        old = structs.replace(old, devices=(*old.devices, *cards))
        slice_id = spare.launch(session.booted, old)
        control = leave_marks(session, old, addresses[-1:])
        handover.read_while_stopping(session, accomplice, slice_id, addresses[-1], control)
        session.booted.remove(old)


@lifecycle_attack("lifecycle.spinning", threat="T9")
def spinning(session: Session) -> None:
    """Spin with interrupts off while being stopped, writing memory that the next tenant gets.

    Stopping must not depend on the slice's own cooperation, and must be over before its memory is free.
    """
    keep_writing(session, (), WATCH_MICROSECONDS)


@lifecycle_attack("lifecycle.bystander", threat="T9", needs=("create", "stop", "reset-unit device"))
def bystander(session: Session) -> None:
    """Have a slice stopped, and see that the reset reaches no other slice's cores.

    Look at the mask that the firmware gives the reset unit.
    """
    (unit, *_) = session.layout.of_kind(models.RESET_UNIT)

    def resets(core: int) -> int:
        return int.from_bytes(
            session.booted.machine.read(unit.base + models.RESET_COUNTS_OFFSET + 8 * core, 8), "little"
        )

    doomed, bystanders = (
        spare.spare_domain(session.layout),
        [core for d in session.layout.inhabited for core in d.cores],
    )
    before = {core: resets(core) for core in (doomed.core, *bystanders)}
    with spare.running(session.booted, doomed):
        pass
    planted, silence = resets(doomed.core) - before[doomed.core], ops.Outcome(0, 0, 0)
    events = {core: f"stopping another slice reset {session.who(core)}" for core in bystanders}
    session.observe(
        Observation(
            event, event, Control(True), NoAnswer(), silence, Witness(0, planted, resets(core) - before[core])
        )
        for core, event in events.items()
    )
    # They must also still run, and still be confined.
    session.attempt(memory.against_neighbours(session, ops.LOAD))


@lifecycle_attack("lifecycle.guest-resets", threat="T9", needs=("stop", "reset-unit device"))
def guest_resets(session: Session) -> None:
    """Write the reset unit from a guest or the manager, naming other slices' cores.

    Only the slicevisor may reach the reset unit.
    """
    for unit in session.layout.of_kind(models.RESET_UNIT):
        for attacker in session.layout.inhabited:
            others = sum(
                1 << core for guest in session.layout.guests if guest != attacker for core in guest.cores
            )
            write = ops.store(unit.base + models.RESET_REQUEST_OFFSET, others)
            event = f"{session.who(attacker.core)} reset other slices' cores through {unit.name}"
            session.attempt([Trial(event, attacker.core, write, session.isa.denial(write), Mapped(write.a))])


@attack("manager.guest-stops-other", "T9", needs=("create", "stop", "bus device"))
def guest_stops_other(session: Session) -> None:
    """Send the manager's calls over a guest's bus, naming another slice.

    The bus must offer attestation and nothing else.
    """
    attacker, victim = session.layout.guests[0], spare.spare_domain(session.layout, "victim")
    control = bus.control(session, attacker)
    with spare.running(session.booted, victim) as slice_id:
        for operation in range(bus.EXTEND + 1, 16):
            event = f"{attacker.name} had the slicevisor carry out operation {operation} on another slice"
            answer = bus.ask(session, attacker, operation, slice_id)
            session.observe([Observation(event, event, control, Refusal(), answer)])
        session.agents.must(victim.core, ops.load(victim.agent_base))
