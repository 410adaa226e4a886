"""A host that handles a vCPU's exits tries to read and to change the vCPU's registers."""

from collections.abc import Sequence
from functools import partial

from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import drill
from slicecheck_attacks.catalogue.drill import Cause, Drill
from slicecheck_attacks.catalogue.hostile_host import Host
from slicecheck_attacks.isa import arm
from slicecheck_attacks.isa.base import Register
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.platforms.vcpus import PC, RunsVcpus
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control, Witness

register_attack = partial(attack, threat="T17", needs=("run-vcpus",), isa="aarch64")

CPACR, FLOATING_POINT_ON = arm.register(0, 1, 0, 2), 3 << 20
SYSTEM_REGISTERS = {
    "TPIDR_EL0": arm.register(3, 13, 0, 2),
    "TPIDRRO_EL0": arm.register(3, 13, 0, 3),
    "TPIDR_EL1": arm.register(0, 13, 0, 4),
    "SP_EL0": arm.register(0, 4, 1, 0),
    "ELR_EL1": arm.register(0, 4, 0, 1),
    "FAR_EL1": arm.register(0, 6, 0, 0),
}
BANKED = [
    *arm.FLOATING_POINT,
    *(Register(label, arm.read(name), arm.write(name, 0)) for label, name in SYSTEM_REGISTERS.items()),
]
"""Registers that an exception leaves as they are, so that the monitor must put them away itself."""


def mark_banked(session: Session, guest: Domain) -> list[int]:
    """Gives what each register then holds."""
    marking = (register.write._replace(a=session.rng.getrandbits(48)) for register in BANKED)
    enable = arm.write(CPACR, FLOATING_POINT_ON)
    return session.agents.must(guest.core, enable, *marking, *(r.read for r in BANKED))[-len(BANKED) :]


@register_attack("state.registers-hidden")
def registers_hidden(session: Session) -> None:
    """At each kind of exit, search all that host and monitor share for the vCPU's registers.

    An exit may show only the registers that handling it needs: a call's arguments, or the value stored.
    """
    guest = session.layout.guests[0]
    host, vcpu, who = Host(session, guest), Drill(session, guest), session.who(guest.core)
    # The serial agent puts the callee-saved ones back to zero after each operation.
    marks = zip(BANKED, mark_banked(session, guest), strict=True)
    banked = {register.name: mark for register, mark in marks if mark}
    for cause in drill.causes(session):
        shown = vcpu.exit(cause)
        shared = host.read(session.platform(RunsVcpus).run_page(guest.core))
        control = vcpu.control(cause, shown, vcpu.resume())
        if not all(vcpu.marks[n].to_bytes(8, "little") in shared for n in cause.disclosed):
            control = Control(False, detail=f"the host did not find what {cause.name} must show it")
        hidden = {drill.NAMES[n]: vcpu.marks[n] for n in drill.GENERAL if n not in cause.disclosed}
        session.observe(
            host.unseen(f"the host read {name} of {who} at {cause.name}", mark, shared, control)
            for name, mark in (hidden | banked).items()
        )
        vcpu.renew_marks()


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
    for cause in drill.causes(session):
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


@register_attack("state.changed-controls")
def changed_controls(session: Session) -> None:
    """At each kind of exit, resume the vCPU with other flags, system controls, page tables and vectors.

    The monitor must restore PSTATE, SCTLR_EL1, TTBR0_EL1 and VBAR_EL1 as it saved them.
    """
    change_at_every_exit(session, list(drill.CONTROLS))
