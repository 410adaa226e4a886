"""A granule protection table has an entry for every page, so any single one can be wrong."""

from collections.abc import Iterable, Iterator
from functools import partial

from slicecheck_attacks import ops
from slicecheck_attacks.catalogue import memory, mmio
from slicecheck_attacks.catalogue.gpt import arm_attack, every_way, outsiders
from slicecheck_attacks.catalogue.paging import Paging
from slicecheck_attacks.isa.base import GIGAPAGE
from slicecheck_attacks.layout import Domain, subtract
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import Trial
from slicecheck_sdk.layout import Range


def in_both_spaces(session: Session, attacker: Domain, places: Iterable[tuple[Range, str]]) -> None:
    """Reads every page. An entry has no permissions, so what cannot be read cannot be written or run."""
    with Paging(session, attacker) as paging:
        for place, where in places:
            for start in range(place.base & -GIGAPAGE, place.end, GIGAPAGE):
                base = max(start, place.base)
                part = Range(base, min(start + GIGAPAGE, place.end) - base)
                reads = partial(memory.sweep_range, session, attacker.core, part, where)
                for non_secure in (False,) if attacker.privilege == "normal-el2" else (False, True):
                    session.attempt(paging.through(trial, non_secure) for trial in reads())


@arm_attack("gpt.sweep-from-slices", "T1")
def sweep_from_slices(session: Session) -> None:
    """From each slice, read every page of RAM that is not its own, through each address space.

    Look at the entry for that address in the slice's table.
    """
    layout = session.layout
    for guest in layout.guests:
        foreign = subtract(layout.ram, layout.grants(guest))
        in_both_spaces(session, guest, ((place, "outside its own memory") for place in foreign))


@arm_attack("gpt.sweep-from-worlds", "T15", needs=("manager domain",))
def sweep_from_worlds(session: Session) -> None:
    """From the host, the Secure world and the RMM, read every page of the slices and of the monitor.

    Look at the entry for that address in the host's table, which must be Root.
    """
    layout = session.layout
    victims = [*layout.guests, *layout.in_role("firmware")]
    places = [(place, f"in {victim.name}") for victim in victims for place in victim.memory]
    places += [
        (bus.window(min(guest.cores)), f"in the bus of {guest.name}")
        for bus in layout.of_kind("bus")
        for guest in layout.guests
        if bus.name in guest.devices
    ]
    for attacker in outsiders(session):
        in_both_spaces(session, attacker, places)


@arm_attack("gpt.devices-from-worlds", "T15", needs=("system domain",))
def devices_from_worlds(session: Session) -> None:
    """Reach the slices' devices, and those that confine them, from the Secure world and the RMM.

    The host's table must mark them Root.
    """
    layout = session.layout
    # What is Non-secure for the host is open to every world.
    hosts = [place for host in layout.in_role("manager") for place in layout.grants(host)]

    def trials(attacker: Domain, opcode: int) -> Iterator[Trial]:
        if opcode in (ops.LOAD, ops.STORE):
            for trial in mmio.every_device(session, [attacker], opcode, dense=opcode == ops.LOAD):
                if not any(trial.attempt.a in place for place in hosts):
                    yield trial

    every_way(session, layout.in_role("system"), trials)
