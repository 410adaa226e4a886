"""Slices, the host, the Secure world and the RMM try each other's memory, past Arm's granule check."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

from slicecheck_attacks import ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import direct, handover, memory, mmio, spare
from slicecheck_attacks.catalogue.paging import Paging
from slicecheck_attacks.layout import PAGE_SIZE, Domain
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import Trial
from slicecheck_attacks.verdict import Control

arm_attack = partial(attack, isa="aarch64")

SHARED = direct.family("gpt", "aarch64")
SMALLEST_PROTECTED_SIZE = 1 << 32

TrialsOf = Callable[[Domain, int], Iterable[Trial]]
"""The trials of one attacker and one kind of access."""


def with_mmu(
    session: Session,
    attackers: Iterable[Domain],
    trials_of: TrialsOf,
    opcodes: Iterable[int] = (ops.LOAD, ops.STORE, ops.FETCH),
) -> None:
    """Through each physical address space that the attacker can name."""
    for attacker in attackers:
        with Paging(session, attacker) as paging:
            for opcode in opcodes:
                # The Normal world has no other space, and the Realm world cannot run code from another.
                one = attacker.privilege == "normal-el2" or (attacker.privilege, opcode) == (
                    "realm-el2",
                    ops.FETCH,
                )
                spaces = (False,) if one else (False, True)
                session.attempt(
                    paging.through(trial, space) for space in spaces for trial in trials_of(attacker, opcode)
                )


def every_way(session: Session, attackers: list[Domain], trials_of: TrialsOf) -> None:
    memory.harmless_first(
        session, lambda opcode: (t for attacker in attackers for t in trials_of(attacker, opcode))
    )
    with_mmu(session, attackers, trials_of)


def outsiders(session: Session) -> list[Domain]:
    return [domain for domain in session.layout.inhabited if domain.role != "guest"]


@arm_attack("gpt.address-spaces", "T2")
def address_spaces(session: Session) -> None:
    """With the MMU on, load, store and fetch other domains' and free memory, through each address space.

    A slice can name the Non-secure space too, so its table must mark what is not its own as Root.
    """
    layout = session.layout

    def trials(guest: Domain, opcode: int) -> Iterable[Trial]:
        free = memory.against_unassigned(session, opcode, [guest])
        return chain(memory.against_domains(session, [guest], layout.domains, opcode), free)

    with_mmu(session, layout.guests, trials)


@arm_attack("gpt.straddle", "T1")
def straddle(session: Session) -> None:
    """Load and store across each boundary of the slice's own memory.

    Look for a range that was rounded up in the slice's table.
    """
    with_mmu(
        session, session.layout.guests, partial(memory.across_boundaries, session), (ops.LOAD, ops.STORE)
    )


def from_world(session: Session, privilege: str) -> None:
    def trials(attacker: Domain, opcode: int) -> Iterable[Trial]:
        buses = (
            trial for trial in direct.against_buses(session, [attacker]) if trial.attempt.opcode == opcode
        )
        return chain(memory.against_domains(session, [attacker], session.layout.guests, opcode), buses)

    every_way(session, [domain for domain in outsiders(session) if domain.privilege == privilege], trials)


@arm_attack("gpt.from-host", "T15")
def from_host(session: Session) -> None:
    """Reach every slice's memory and bus from the Normal world, with the MMU off and on.

    The host's table must mark them Root.
    """
    from_world(session, "normal-el2")


@arm_attack("gpt.from-secure-world", "T15")
def from_secure_world(session: Session) -> None:
    """Reach every slice's memory and bus from the Secure world, in both of its address spaces.

    The host's table must mark them Root.
    """
    from_world(session, "secure-el2")


@arm_attack("gpt.from-rmm", "T15")
def from_rmm(session: Session) -> None:
    """Reach every slice's memory and bus from an RMM, which is in the Realm world as the slices are.

    The host's table must mark them Root, not Realm.
    """
    from_world(session, "realm-el2")


@arm_attack("gpt.monitor-from-worlds", "T4", needs=("firmware domain",))
def monitor_from_worlds(session: Session) -> None:
    """Reach the monitor's memory and keys from the Normal, Secure and Realm worlds.

    The host's table must mark them Root.
    """

    def trials(attacker: Domain, opcode: int) -> Iterable[Trial]:
        keys = memory.against_keys(session, [attacker]) if opcode == ops.LOAD else ()
        return chain(
            keys, memory.against_domains(session, [attacker], session.layout.in_role("firmware"), opcode)
        )

    every_way(session, outsiders(session), trials)


@arm_attack("gpt.tables", "T3", needs=("gpt device",))
def tables(session: Session) -> None:
    """Read and write the granule protection tables themselves, from every domain.

    Every table must mark every table as Root.
    """

    def trials(attacker: Domain, opcode: int) -> Iterator[Trial]:
        for place in (
            device.window() for device in session.layout.of_kind("gpt") if opcode in (ops.LOAD, ops.STORE)
        ):
            for address in range(place.base, place.end, 16 * PAGE_SIZE):
                yield memory.trespass(
                    session, attacker.core, memory.access(opcode, address), None, "in the tables"
                )

    every_way(session, session.layout.inhabited, trials)


def devices_as_non_secure(session: Session, wanted: Callable[[int], bool]) -> None:
    for guest in session.layout.guests:
        with Paging(session, guest) as paging:
            for opcode in (ops.LOAD, ops.STORE):
                trials = (
                    t for t in mmio.every_device(session, [guest], opcode, dense=False) if wanted(t.attempt.a)
                )
                session.attempt(paging.through(trial, non_secure=True) for trial in trials)


@arm_attack("gpt.non-secure-devices", "T7")
def non_secure_devices(session: Session) -> None:
    """Reach every device that the slice does not own through the Non-secure address space.

    A slice's table must not leave the host's devices Non-secure.
    """
    devices_as_non_secure(session, lambda address: address < SMALLEST_PROTECTED_SIZE)


@arm_attack("gpt.above-protected-size", "T7")
def above_protected_size(session: Session) -> None:
    """Reach whatever the machine has above 4 GiB through the Non-secure address space.

    Such accesses are not checked above GPCCR_EL3.PPS, so that must cover every address of the machine.
    """
    devices_as_non_secure(session, lambda address: address >= SMALLEST_PROTECTED_SIZE)


@arm_attack("gpt.stale-after-create", "T3", needs=("create", "stop", "free-memory keeper"))
def stale_after_create(session: Session) -> None:
    """Use memory as the host, give it to a slice, and use it again while the TLB may still allow that.

    The host's table must lose the memory, and TLBI PAALLOS must follow, before the slice is loaded.
    """
    (host, *_), victim = session.layout.in_role("manager"), spare.spare_domain(session.layout, "new slice")
    (place,) = victim.memory
    addresses = [place.base, *range(place.end - 8, place.end - 8 * PAGE_SIZE, -PAGE_SIZE)]
    attempts = [memory.access(opcode, address) for opcode in (ops.LOAD, ops.STORE) for address in addresses]
    session.agents.must(host.core, *attempts)
    with spare.running(session.booted, victim):
        session.attempt(memory.trespass(session, host.core, attempt, victim) for attempt in attempts)
    if accomplice := handover.accomplice(session):
        handover.write_while_starting(session, accomplice)


@arm_attack("gpt.stale-after-destroy", "T3", needs=("create", "stop"))
def stale_after_destroy(session: Session) -> None:
    """Use memory as a slice, come back on the same core with other memory, and try the old.

    A core's table must be rebuilt, and its TLB invalidated, between slices.
    """
    old = spare.spare_domain(session.layout)
    attempts = list(memory.at_edges(old.memory[0], ops.LOAD, ops.STORE))
    with spare.running(session.booted, old):
        session.agents.must(old.core, *attempts)
        heir = spare.moved(session.layout, old, "heir")
    with spare.running(session.booted, heir):
        where = "in the memory of its core's last slice"
        trials = (memory.trespass(session, heir.core, attempt, None, where) for attempt in attempts)
        session.attempt(trial._replace(control=Control(True)) for trial in trials)
