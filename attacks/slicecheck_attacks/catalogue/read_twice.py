"""A word of a shared page changes just after the monitor first reads it, which real cores seldom manage."""

import struct

from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import drill, run_calls
from slicecheck_attacks.catalogue.drill import Drill
from slicecheck_attacks.catalogue.hostile_host import Host
from slicecheck_attacks.catalogue.remote_host import against, park
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.isa import arm
from slicecheck_attacks.machines.models import RACER
from slicecheck_attacks.platforms.vcpus import PC, DedicatesCores, Entry, RunsVcpus
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control, Witness

NEED = f"{RACER} device"


def _resume_and_race(session: Session, core: int, entry: Entry, address: int, forged: int) -> None:
    """An honest entry, in which the word at this address is forged once the core has loaded it."""
    machine, (racer, *_) = session.booted.machine, session.layout.of_kind(RACER)
    machine.write(racer.base + 8, struct.pack("<2Q", forged, core))
    machine.write(racer.base, struct.pack("<Q", address))
    refused = session.platform(RunsVcpus).resume(core, entry)
    if any(machine.read(racer.base, 8)):
        raise MachineError(f"core {core} never read {address:#x}")
    if refused:
        drill.resume_honestly(session, core)


@attack("state.reread-view", "T17", needs=("run-vcpus", "gate-entries", NEED), isa="aarch64")
def reread_view(session: Session) -> None:
    """Change the program counter, and each control register, in the shared page once it has been read.

    The monitor must copy the shared page before it checks anything, and never read it again.
    """
    guest, host = session.layout.guests[0], session.platform(RunsVcpus)
    vcpu, cause = Drill(session, guest), drill.causes(session, guest.core)[0]
    planted = vcpu.planted()
    shown, quiet = vcpu.exit(cause), vcpu.resume()
    control = vcpu.control(cause, shown, quiet)
    for n, forged in vcpu.forged([PC, *drill.CONTROLS]).changes.items():
        vcpu.exit(cause)
        _resume_and_race(session, guest.core, Entry(), host.entry_address(guest.core, n), forged)
        event = f"the host changed {drill.NAMES[n]} of {session.who(guest.core)} between two reads of it"
        witness = Witness(quiet[n], planted[n], vcpu.finish()[n])
        session.observe([Host(session, guest).unchanged(event, witness, control)])


@attack("state.reread-run-call", "T19", needs=("remote-run", NEED), isa="aarch64")
def reread_run_call(session: Session) -> None:
    """Once a run call has been read, turn its interrupt into the timer's, and its vCPU into a sibling.

    The monitor must copy a run call before it checks anything, and never read it again.
    """
    host, guest = session.platform(DedicatesCores), max(session.layout.guests, key=lambda g: len(g.cores))
    core, who = guest.core, session.who(guest.core)
    control, planted = run_calls.device_control(session, core), run_calls.own_tick(session, core)
    park(session, core)
    entry = Entry(interrupts=(run_calls.DEVICE_INTERRUPT,))
    _resume_and_race(session, core, entry, host.interrupt_address(core), arm.VIRTUAL_TIMER)
    ticks = (arm.VIRTUAL_TIMER in got for got in (planted, run_calls.received(session, core)))
    event = f"the host gave {who} a tick by changing a run call between two reads of it"
    session.observe([against(session, core).unchanged(event, Witness(False, *ticks), control)])
    for sibling in guest.cores[1:]:
        park(session, core, sibling)
        _resume_and_race(session, core, Entry(), host.vcpu_address(core), sibling)
        # A run call is refused for a vCPU that runs already, and the first of these sets the sibling going.
        ran, runs = (bool(host.resume(sibling)) for _ in range(2))
        event = f"the host ran the vCPU of core {sibling} on {who} by changing a run call between two reads"
        session.observe([against(session, core).unchanged(event, Witness(False, runs, ran), Control(True))])
