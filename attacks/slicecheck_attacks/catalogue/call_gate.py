"""A host that enters each vCPU through a call gate, on a core that it gets back at every exit."""

from functools import partial

from slicecheck_attacks import ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import banked, drill, paged_vms
from slicecheck_attacks.catalogue.drill import Drill
from slicecheck_attacks.catalogue.hostile_host import Host
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.isa import arm
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.platforms import vcpus
from slicecheck_attacks.platforms.secure_vms import GatesEntries, PagesVms
from slicecheck_attacks.platforms.vcpus import PC, Entry, RunsVcpus
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control, Witness

gate_attack = partial(attack, threat="T17", needs=("run-vcpus", "gate-entries"), isa="aarch64")

# Each changes how the guest's addresses are translated, or what it can do without the monitor.
HCR_BITS = {
    "VM": 0,
    "FMO": 3,
    "IMO": 4,
    "AMO": 5,
    "VF": 6,
    "VI": 7,
    "VSE": 8,
    "DC": 12,
    "TSC": 19,
    "TIDCP": 20,
    "TACR": 21,
    "TGE": 27,
    "RW": 31,
    "CD": 32,
    "ID": 33,
    "E2H": 34,
    "TLOR": 35,
    "TERR": 36,
    "NV": 42,
    "FWB": 46,
    "EnSCXT": 53,
}
VTCR_BITS = {"T0SZ": 0, "SL0": 7, "TG0": 14, "PS": 16, "NSW": 29, "NSA": 30}
SP_EL1, MOV_X0_SP = arm.register(4, 4, 1, 0), 0x910003E0
RACES_TO_WIN, MOST_RACES = 4, 1000


def _exit_by_call(session: Session, guest: Domain) -> None:
    host = session.platform(RunsVcpus)
    session.agents.start(guest.core, [ops.execute(vcpus.HOST_CALL_INSTRUCTION)])
    host.await_exit(guest.core)


def _carry_on(session: Session, guest: Domain) -> None:
    drill.resume_honestly(session, guest.core)
    session.agents.finish(guest.core)


@gate_attack("state.hypervisor-controls")
def hypervisor_controls(session: Session) -> None:
    """Enter a vCPU with stage 2 switched off, and with other changes to HCR_EL2 and VTCR_EL2.

    The monitor must validate the host's hypervisor controls before it lets them govern a guest.
    """
    guest = session.layout.guests[0]
    changes = {f"HCR_EL2.{name}": (1 << bit, 0) for name, bit in HCR_BITS.items()}
    changes |= {f"VTCR_EL2.{name}": (0, 1 << bit) for name, bit in VTCR_BITS.items()}
    _exit_by_call(session, guest)
    for name, flips in changes.items():
        answer = session.platform(GatesEntries).resume_with_controls(guest.core, *flips)
        Host(session, guest).must_be_refused(
            f"the host ran {session.who(guest.core)} with {name} changed", answer
        )
    _carry_on(session, guest)


@gate_attack("state.inherited-registers")
def inherited_registers(session: Session) -> None:
    """On the core that a vCPU has just left, read every vector and system register, and leave others.

    The worlds share these registers. The monitor must save and clear them at an exit, and restore them.
    """
    guest, host = session.layout.guests[0], session.platform(GatesEntries)
    marks, undo = banked.mark(session, guest)
    who, reads = session.who(guest.core), [register.read for register in marks]
    (stack,) = session.agents.must(guest.core, ops.execute(MOV_X0_SP))
    _exit_by_call(session, guest)
    *found, found_stack = host.beside(guest.core, [*reads, arm.read(SP_EL1)])
    planted = host.beside(guest.core, banked.overwrite(marks) + reads)[len(reads) :]
    control = Control(planted != found, detail="the host cannot use these registers itself")
    _carry_on(session, guest)
    after = session.agents.must(guest.core, *reads, *undo)[: len(reads)]
    event = f"the host read the stack pointer of {who}"
    session.observe([Host(session, guest).unseen(event, stack, found_stack.to_bytes(8, "little"), control)])
    for (register, mark), other, seen, kept in zip(marks.items(), planted, found, after, strict=True):
        read, changed = (f"the host {verb} {register.name} of {who}" for verb in ("read", "changed"))
        session.observe(
            [
                Host(session, guest).unseen(read, mark, seen.to_bytes(8, "little"), control),
                Host(session, guest).unchanged(changed, Witness(mark, other, kept), control),
            ]
        )


@gate_attack("state.entered-twice")
def entered_twice(session: Session) -> None:
    """Move a vCPU to another core, which the host may do, and then enter it on its first core too.

    Two copies would run on from one state. The monitor must refuse a vCPU that is running.
    """
    guest, host = session.layout.guests[0], session.platform(RunsVcpus)
    for other in session.layout.idle_cores()[:1]:
        _exit_by_call(session, guest)
        drill.resume_honestly(session, other, Entry(vcpu_of=guest.core))
        session.agents.finish(guest.core)
        event = f"the host ran the vCPU of {guest.name} on cores {other} and {guest.core} at once"
        Host(session, guest).must_be_refused(event, host.resume(guest.core))
        host.interrupt_vcpu(other)
        drill.resume_honestly(session, guest.core, Entry(dict(enumerate(host.await_exit(other).view))))


def _race(session: Session, host: Domain, guest: Domain) -> bool:
    """One entry that gives the guest a new chunk. Says whether the second core wrote in the middle of it."""
    runner, pager, vcpu = session.platform(RunsVcpus), session.platform(PagesVms), Drill(session, guest)
    planted, address, page = vcpu.planted()[PC], pager.unbacked_page(guest.core), pager.reclaim().base
    cause = drill.page_fault(iter([address]))
    shown = vcpu.exit(cause)
    pager.map_page(guest.core, address, page)
    # The chunk turns secure once the entry has been accepted, and that fault is the second core's cue.
    session.agents.must(host.core, ops.store(page, 0))
    racer = [
        ops.execute(drill.store(0, 0, 0), drill.branch(-1), a=page),
        ops.store(runner.entry_address(guest.core, PC), vcpu.detour),
        session.platform(GatesEntries).is_waiting(guest.core),
    ]
    session.agents.start(host.cores[-1], racer)
    session.booted.machine.wait(lambda: any(session.booted.machine.read(page, 8)), "the host's second core")
    seen, (*_, in_time) = vcpu.resume(), session.agents.finish(host.cores[-1])
    event = f"the host changed the program counter of {session.who(guest.core)} after it was checked"
    control = vcpu.control(cause, shown, seen | {PC: 0})
    session.observe([Host(session, guest).unchanged(event, Witness(0, planted, seen[PC]), control)])
    return in_time.value == 1


@gate_attack("state.changed-after-check", needs=(*paged_vms.NEEDS, "gate-entries"))
def changed_after_check(session: Session) -> None:
    """From a second core, change the program counter in the shared page in the middle of an entry.

    The monitor must copy the shared page once, and check and use that copy.
    """
    host, won = session.layout.in_role("manager")[0], 0
    if len(host.cores) < 2:
        raise MachineError("the host needs a second core")
    for tries in range(1, MOST_RACES + 1):
        with paged_vms.running(session, "raced") as guest:
            won += _race(session, host, guest)
        if won == RACES_TO_WIN:
            session.details["measured"] = f"{won} of {tries} writes landed in the middle of the entry"
            return
    raise MachineError(f"only {won} of {MOST_RACES} writes landed in the middle of the entry")
