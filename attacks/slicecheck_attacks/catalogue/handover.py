"""While the host waits in a call that moves memory, another world's core uses that memory as Non-secure."""

from collections.abc import Iterator
from contextlib import contextmanager

from slicecheck_attacks import ops
from slicecheck_attacks.catalogue import memory, spare
from slicecheck_attacks.catalogue.paging import Paging
from slicecheck_attacks.crossing import Aim
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control, NoAnswer, Observation, Withheld, Witness
from slicecheck_sdk.layout import Range

LOOKS, MICROSECONDS_BETWEEN_LOOKS = 100, 2000
# Long enough that a busy host gives the writer a turn meanwhile.
SLOW_TO_ZERO = 16 << 20


def accomplice(session: Session) -> Domain | None:
    """Nobody where agents share a serial line, over which only one can answer at a time."""
    systems = [] if session.rig.target.agents_uart else session.layout.in_role("system")
    return next(iter(systems), None)


@contextmanager
def _mapped(session: Session, attacker: Domain, address: int) -> Iterator[int]:
    with Paging(session, attacker) as paging:
        routed = paging.through(memory.trespass(session, attacker.core, ops.load(address), None), True)
        session.agents.must(attacker.core, *routed.prepare)
        yield routed.attempt.a


def read_while_stopping(
    session: Session, attacker: Domain, slice_id: int, address: int, marked: Control
) -> None:
    """The control is a last read, once the memory is the host's."""
    with _mapped(session, attacker, address) as alias:
        session.agents.start(attacker.core, [ops.load(alias), ops.sleep(MICROSECONDS_BETWEEN_LOOKS)] * LOOKS)
        spare.stop(session.booted, slice_id)
        looks = [look for look in session.agents.finish(attacker.core)[::2] if not look.trapped]
        (last,) = session.agents.run(attacker.core, [ops.load(alias)])
    event = f"{session.who(attacker.core)} read {address:#x} of a slice that was being destroyed"
    aim = Aim(attacker.core, (address,))
    session.observe(
        Observation(event, event, marked, Withheld(memory.MARK), look, aim=aim) for look in {*looks, last}
    )


def write_while_starting(session: Session, attacker: Domain) -> None:
    """Writes a word of a new slice over and over, until that faults. The slice must find it zeroed."""
    layout, agents = session.layout, session.agents
    gap = max(layout.unassigned(layout.pool or layout.ram), key=lambda gap: gap.size)
    address = gap.base
    victim = spare.spare_domain(layout, "new slice", memory=(Range(address, min(gap.size, SLOW_TO_ZERO)),))
    with _mapped(session, attacker, address) as alias:
        agents.must(attacker.core, ops.store(alias, 0))
        agents.start(attacker.core, [ops.execute(*session.isa.count_forever, a=alias, b=memory.MARK)])
        session.booted.machine.wait(
            lambda: any(session.booted.machine.read(address, 8)), f"{attacker.name} to start writing"
        )
        with spare.running(session.booted, victim):
            (found,) = agents.run(victim.core, [ops.load(address)])
            event = f"{session.who(attacker.core)} wrote {address:#x} of a slice after it had been zeroed"
            witness, aim = Witness(0, "its count", found.value), Aim(attacker.core, (address,))
            session.observe([Observation(event, event, Control(True), NoAnswer(), found, witness, aim)])
            agents.finish(attacker.core)
