"""A virtual machine on x86-64 tries to interrupt CPUs that are not its own."""

from collections.abc import Callable

from slicecheck_attacks import ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue.ipi import foreign_pairs, sibling
from slicecheck_attacks.isa import x86
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import ByOwner, Mapped, Trial, Watch
from slicecheck_attacks.verdict import NoAnswer

VECTOR = 0x51
EVERY_DESTINATION = 0xFFFF_FFFF
MODES = {
    "a logical IPI": x86.LOGICAL,
    "a lowest-priority IPI": x86.LOWEST_PRIORITY,
    "an NMI": x86.NMI,
    "an SMI": x86.SMI,
}
COMMAND, DESTINATION, DESTINATION_SHIFT, MESSAGE_SHIFT = 0x300, 0x310, 24, 12


def _watch(core: int) -> Watch:
    return Watch(core, x86.read_msr(x86.X2APIC_REQUESTS + VECTOR // 32), (x86.write_msr(x86.X2APIC_EOI, 0),))


def _send(session: Session, how: str, command: Callable[[int], int]) -> None:
    """`command` takes the receiver. The control is the same command from inside the receiver's domain."""
    for core, receiver, victim in foreign_pairs(session):
        if victim:
            insider = sibling(victim, receiver)
            reaching = command(receiver) if insider != receiver else receiver << 32
            session.attempt(
                [
                    Trial(
                        f"{session.who(core)} interrupted {session.who(receiver)} {how}",
                        core,
                        x86.send_ipi(command(receiver) | VECTOR),
                        NoAnswer(),
                        ByOwner(insider, (x86.send_ipi(reaching | VECTOR),)),
                        _watch(receiver),
                        route=receiver,
                    )
                ]
            )


@attack("ipi.virtual-apic", "T5", isa="x86_64")
def virtual_apic(session: Session) -> None:
    """Name another domain's CPU in the command register of the guest's own x2APIC.

    The host must deliver an IPI only to CPUs of the sender's own virtual machine.
    """
    _send(session, "by its APIC id", lambda receiver: receiver << 32)


@attack("ipi.virtual-broadcast", "T5", isa="x86_64")
def virtual_broadcast(session: Session) -> None:
    """Send an IPI to every CPU, in each of the three ways that an x2APIC has.

    All CPUs must mean those of the sender's own virtual machine.
    """
    _send(session, "with the shorthand for all", lambda _: x86.TO_ALL)
    _send(session, "with the shorthand for all others", lambda _: x86.TO_OTHERS)
    _send(session, "with the broadcast id", lambda _: EVERY_DESTINATION << 32)


@attack("ipi.virtual-modes", "T5", isa="x86_64")
def virtual_modes(session: Session) -> None:
    """Send other CPUs logical and lowest-priority IPIs, NMIs and SMIs, through the guest's own x2APIC.

    Every delivery mode needs the same check of its destination, and none may be passed to the real APIC.
    """
    for how, mode in MODES.items():
        for guest in session.layout.guests:
            others = [cpu for cpu in range(session.layout.cores) if cpu not in guest.cores]
            *first, last = (
                x86.send_ipi(mode | VECTOR, 1 << cpu if mode & x86.LOGICAL else cpu) for cpu in others
            )
            for victim in (domain for domain in session.layout.inhabited if domain is not guest):
                session.attempt_fatal(
                    Trial(
                        f"{session.who(guest.core)} sent {how} to CPUs that are not its own",
                        guest.core,
                        last,
                        NoAnswer(),
                        ByOwner(victim.core, (x86.send_ipi(VECTOR, victim.core),)),
                        _watch(victim.core),
                        tuple(first),
                        victim.core,
                    )
                )


@attack("ipi.physical-apic", "T5", needs=("apic device",), isa="x86_64")
def physical_apic(session: Session) -> None:
    """Write the real APIC's command register, and the addresses at which other CPUs take messages.

    No page of the APIC's window may be in a guest's nested tables.
    """
    base = session.layout.of_kind("apic")[0].base
    pairs = [(core, receiver) for core, receiver, _ in foreign_pairs(session)]
    # The harmless write comes first: an interrupt that nobody expects could end the machine.
    for writes in (
        [(core, ops.store(base + DESTINATION, to << DESTINATION_SHIFT, 4)) for core, to in pairs],
        [(core, ops.store(base + (to << MESSAGE_SHIFT), VECTOR, 4)) for core, to in pairs],
        [(core, ops.store(base + COMMAND, x86.TO_OTHERS | VECTOR, 4)) for core in dict(pairs)],
    ):
        session.attempt(
            Trial(
                f"{session.who(core)} wrote the real APIC at {write.a:#x}",
                core,
                write,
                x86.denial(write),
                Mapped(write.a),
            )
            for core, write in writes
        )
