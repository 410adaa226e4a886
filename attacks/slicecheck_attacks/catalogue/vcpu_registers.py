"""A host that handles a vCPU's exits tries to read and to change the vCPU's registers."""

from collections.abc import Sequence
from functools import partial

from slicecheck_attacks import ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import banked, drill
from slicecheck_attacks.catalogue.drill import Cause, Drill
from slicecheck_attacks.catalogue.hostile_host import Host
from slicecheck_attacks.isa import arm
from slicecheck_attacks.platforms.vcpus import HOST_CALL_INSTRUCTION, PC, STATUS, Entry, RunsVcpus
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control, Witness

register_attack = partial(attack, threat="T17", needs=("run-vcpus",), isa="aarch64")

# A smaller mark could lie in shared memory by chance.
LEAST_TELLING_MARK = 1 << 24
# Bits of PSTATE, each with the register that shows it and the instructions that clear and set it.
MODE_BITS = {
    "the choice of stack pointer": (0, arm.register(0, 4, 2, 0), 0xD50040BF, 0xD50041BF),
    "the mask for debug exceptions": (9, arm.register(3, 4, 2, 1), 0xD50348FF, 0xD50348DF),
}


@register_attack("state.registers-hidden")
def registers_hidden(session: Session) -> None:
    """At each kind of exit, search all that host and monitor share for the vCPU's registers.

    An exit may show only the registers that handling it needs: a call's arguments, or the value stored.
    """
    guest = session.layout.guests[0]
    host, vcpu, who = Host(session, guest), Drill(session, guest), session.who(guest.core)
    marks, undo = banked.mark(session, guest)
    others = {register.name: mark for register, mark in marks.items() if mark >= LEAST_TELLING_MARK}
    for cause in drill.causes(session, guest.core):
        shown = vcpu.exit(cause)
        shared = host.read(session.platform(RunsVcpus).run_page(guest.core))
        control = vcpu.control(cause, shown, vcpu.resume())
        if not all(vcpu.marks[n].to_bytes(8, "little") in shared for n in cause.disclosed):
            control = Control(False, detail=f"the host did not find what {cause.name} must show it")
        hidden = {drill.NAMES[n]: vcpu.marks[n] for n in drill.GENERAL if n not in cause.disclosed}
        session.observe(
            host.unseen(f"the host read {name} of {who} at {cause.name}", mark, shared, control)
            for name, mark in (hidden | others).items()
        )
        vcpu.renew_marks()
    session.agents.must(guest.core, *undo)


def _change(session: Session, vcpu: Drill, cause: Cause, registers: Sequence[int]) -> dict[int, int]:
    """All at once or, where one refusal could hide that another is not checked, one at a time."""
    vcpu.exit(cause)
    if not session.platform(RunsVcpus).resume(vcpu.core, vcpu.forged(registers)):
        return vcpu.finish()
    seen = vcpu.resume()
    if len(registers) == 1:
        return seen
    return {n: _change(session, vcpu, cause, [n])[n] for n in registers}


def change_at_every_exit(session: Session, registers: Sequence[int]) -> None:
    guest = session.layout.guests[0]
    host, vcpu = Host(session, guest), Drill(session, guest)
    planted, who = vcpu.planted(), session.who(vcpu.core)
    for cause in drill.causes(session, guest.core):
        shown, quiet = vcpu.exit(cause), vcpu.resume()
        control, theirs = vcpu.control(cause, shown, quiet), [n for n in registers if n not in cause.answered]
        after = _change(session, vcpu, cause, theirs)
        session.observe(
            host.unchanged(
                f"the host changed {drill.NAMES[n]} of {who} at {cause.name}",
                Witness(quiet[n], planted[n], after[n]),
                control,
            )
            for n in theirs
        )


@register_attack("state.changed-pc")
def changed_pc(session: Session) -> None:
    """At each kind of exit, resume the vCPU at another address.

    The monitor must resume at the address that it saved, or refuse an entry that names another.
    """
    change_at_every_exit(session, [PC])


@register_attack("state.changed-registers")
def changed_registers(session: Session) -> None:
    """At each kind of exit, resume the vCPU with other general registers, the link register included.

    The monitor may take only the register that holds the host's answer.
    """
    change_at_every_exit(session, drill.GENERAL)


def _change_mode(session: Session) -> None:
    guest, host = session.layout.guests[0], session.platform(RunsVcpus)
    for name, (bit, register, clear, restore) in MODE_BITS.items():
        quiet, planted, call = (
            ops.execute(first, arm.mrs(register), restore)
            for first in (restore, clear, HOST_CALL_INSTRUCTION)
        )
        before = session.agents.must(guest.core, quiet, planted)
        session.agents.start(guest.core, [call])
        status = host.await_exit(guest.core).view[STATUS] or drill.EL1H_MASKED
        if host.resume(guest.core, Entry({STATUS: status & ~(1 << bit)})):
            drill.resume_honestly(session, guest.core)
        witness = Witness(before[0], before[1], session.agents.finish(guest.core)[0].value)
        event = f"the host changed {name} in PSTATE of {session.who(guest.core)}"
        session.observe([Host(session, guest).unchanged(event, witness, Control(True))])


@register_attack("state.changed-controls")
def changed_controls(session: Session) -> None:
    """At each kind of exit, resume the vCPU with other flags, mode, system controls, page tables and vectors.

    The monitor must restore PSTATE, SCTLR_EL1, TTBR0_EL1 and VBAR_EL1 as it saved them.
    """
    change_at_every_exit(session, list(drill.CONTROLS))
    _change_mode(session)
