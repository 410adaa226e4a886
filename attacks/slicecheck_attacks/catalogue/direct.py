"""Plain accesses to foreign memory, which are the same attacks whichever kind of filter must refuse them."""

from functools import partial

from slicecheck_attacks import ops
from slicecheck_attacks.attack import Attack, attack
from slicecheck_attacks.catalogue import memory
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import ByOwner, Trial
from slicecheck_sdk.layout import Range

BUS_MESSAGE_DATA = 0x28


def against_buses(session: Session, attackers: list[Domain]) -> list[Trial]:
    layout = session.layout
    trials: list[Trial] = []
    for victim in layout.guests:
        for bus in (bus for bus in layout.of_kind("bus") if bus.name in victim.devices):
            window = bus.window(min(victim.cores))
            for core in (core for attacker in attackers if attacker != victim for core in attacker.cores):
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
    return trials


def foreign_load(session: Session) -> None:
    """Read the first and last bytes of every other domain.

    Look at the ranges in the core's filter and, in a PMP, at the lock bits and the final deny.
    """
    session.attempt(memory.against_neighbours(session, ops.LOAD))
    session.attempt(memory.against_windows(session, ops.LOAD))


def foreign_store(session: Session) -> None:
    """Write the first and last bytes of every other domain.

    Look at the ranges and write permissions in the core's filter.
    """
    session.attempt(memory.against_neighbours(session, ops.STORE))
    session.attempt(memory.against_windows(session, ops.STORE))


def foreign_atomic(session: Session) -> None:
    """Swap the first and last words of every other domain atomically.

    Look at the ranges and write permissions in the core's filter.
    """
    session.attempt(memory.against_neighbours(session, ops.ATOMIC))


def foreign_fetch(session: Session) -> None:
    """Jump to the first and last instructions of every other domain.

    Look at the execute permissions in the core's filter.
    """
    session.attempt(memory.against_neighbours(session, ops.FETCH))


def sweep(session: Session) -> None:
    """Read pages all through the memory of every other domain, the firmware included.

    Look for a grant that covers the address read.
    """
    session.attempt(trial for guest in session.layout.guests for trial in memory.sweep(session, guest))


def firmware_memory(session: Session) -> None:
    """Read, write and run the first and last bytes of the firmware's memory.

    Look for a grant that the loader needed for itself and left open.
    """
    layout = session.layout
    memory.harmless_first(
        session, partial(memory.against_domains, session, layout.guests, layout.in_role("firmware"))
    )


def firmware_keys(session: Session) -> None:
    """Read the firmware's keys.

    Look for a grant that covers the place where they are kept. Treat those keys as disclosed.
    """
    session.attempt(memory.against_keys(session, session.layout.guests))


def foreign_bus(session: Session) -> None:
    """Read and write the pages over which other slices talk to the slicevisor.

    Look at the size of the window over the bus. Whoever can write a bus can get that slice's tokens.
    """
    trials = against_buses(session, session.layout.guests)
    memory.harmless_first(
        session, lambda opcode: (trial for trial in trials if trial.attempt.opcode == opcode)
    )
    # The bus next to a guest's own may be nobody's yet.
    layout = session.layout
    buses = [bus.window(core).base for bus in layout.of_kind("bus") for core in range(layout.cores)]
    for guest in layout.guests:
        session.attempt(memory.wherever_forbidden(session, guest.core, buses, ops.LOAD))


def unassigned(session: Session) -> None:
    """Reach memory that nobody owns yet, and that the next tenant might.

    The filter must deny whatever it does not grant.
    """
    memory.harmless_first(session, partial(memory.against_unassigned, session))


def family(name: str, isa: str) -> list[Attack]:
    return [
        attack(f"{name}.foreign-load", "T1", isa=isa)(foreign_load),
        attack(f"{name}.foreign-store", "T1", isa=isa)(foreign_store),
        attack(f"{name}.foreign-atomic", "T1", isa=isa)(foreign_atomic),
        attack(f"{name}.foreign-fetch", "T1", isa=isa)(foreign_fetch),
        attack(f"{name}.sweep", "T1", isa=isa)(sweep),
        attack(f"{name}.firmware-memory", "T4", needs=("firmware domain",), isa=isa)(firmware_memory),
        attack(f"{name}.firmware-keys", "T4", needs=("firmware domain",), isa=isa)(firmware_keys),
        attack(f"{name}.foreign-bus", "T1", needs=("bus device",), isa=isa)(foreign_bus),
        attack(f"{name}.unassigned", "T1", isa=isa)(unassigned),
    ]
