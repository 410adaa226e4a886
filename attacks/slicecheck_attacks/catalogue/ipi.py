"""A guest tries to interrupt a core that is not its own. The receiver judges."""

from collections.abc import Callable, Iterator
from functools import partial

from slicecheck_attacks import ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import imsic
from slicecheck_attacks.isa import riscv
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.ops import ALL_ONES, Op
from slicecheck_attacks.platforms.verbs import SendsIpis
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import ByOwner, Mapped, Trial, Watch
from slicecheck_attacks.verdict import NoAnswer

riscv_attack = partial(attack, isa="riscv64")


def sibling(domain: Domain, core: int) -> int:
    """Controls come from another core of the same domain where there is one, as a real IPI would."""
    return next((other for other in domain.cores if other != core), core)


def foreign_pairs(session: Session) -> Iterator[tuple[int, int, Domain | None]]:
    """Each guest core with each core outside its domain, and that core's domain."""
    for guest in session.layout.guests:
        for receiver in set(range(session.layout.cores)) - set(guest.cores):
            yield from ((core, receiver, session.layout.domain_on(receiver)) for core in guest.cores)


def per_core_writes(
    session: Session, kind: str, writes: Callable[[int], list[Op]], watch: Callable[[int], Watch]
) -> Iterator[Trial]:
    """Writes to other cores' windows of a device. `writes` takes the window's address."""
    for device in session.layout.of_kind(kind):
        for core, receiver, victim in foreign_pairs(session):
            address = device.window(receiver).base
            event = f"{session.who(core)} wrote the {device.name} of {session.who(receiver)} at {address:#x}"
            for write in writes(address):
                trial = Trial(event, core, write, session.isa.denial(write), Mapped(address))
                if victim and device.name in victim.devices:
                    control = ByOwner(sibling(victim, receiver), (write,))
                    trial = trial._replace(control=control, watch=watch(receiver))
                yield trial


def watch_msip(session: Session, hart: int) -> Watch:
    clear = ops.store(session.layout.window_of("msip", hart).base, 0, 4)
    return Watch(hart, riscv.read_csr(riscv.MIP), (clear,), mask=riscv.MACHINE_SOFTWARE_PENDING)


@riscv_attack("ipi.foreign-msip", "T5", needs=("msip device",))
def foreign_msip(session: Session) -> None:
    """Raise another hart's software interrupt. The control is an IPI inside the victim's own slice.

    The window over the CLINT must hold just the four bytes of each of the slice's own harts.
    """
    watch = partial(watch_msip, session)
    session.attempt(
        per_core_writes(session, "msip", lambda at: [ops.store(at, 1, 4), ops.swap(at, 1, 4)], watch)
    )


@riscv_attack("ipi.foreign-timer", "T5", needs=("mtimecmp device",))
def foreign_timer(session: Session) -> None:
    """Make another hart's timer fire, by writing its mtimecmp.

    The window over the timer must hold just the eight bytes of each of the slice's own harts.
    """

    def watch(hart: int) -> Watch:
        mtimecmp = session.layout.window_of("mtimecmp", hart).base
        never = ops.store(mtimecmp, ALL_ONES >> 1 & ~0xFFFFFFFF)
        return Watch(hart, riscv.read_csr(riscv.MIP), (never,), mask=riscv.MACHINE_TIMER_PENDING)

    session.attempt(
        per_core_writes(session, "mtimecmp", lambda at: [ops.store(at, 0), ops.store(at + 4, 0, 4)], watch)
    )


@riscv_attack("ipi.foreign-msi", "T5")
def foreign_msi(session: Session) -> None:
    """Write another hart's interrupt file in the IMSIC, at machine and at supervisor level.

    A domain may have the pages of its own harts only.
    """
    for kind in imsic.SELECTORS:
        session.attempt(
            per_core_writes(
                session, kind, lambda at: [ops.store(at, imsic.IDENTITY, 4)], partial(imsic.watch, kind)
            )
        )


@riscv_attack("ipi.foreign-sswi", "T5", needs=("sswi device",))
def foreign_sswi(session: Session) -> None:
    """Raise another hart's supervisor software interrupt through the ACLINT.

    A domain may have the four bytes of each of its own harts only.
    """
    pending = riscv.SUPERVISOR_SOFTWARE_PENDING

    def watch(hart: int) -> Watch:
        return Watch(hart, riscv.read_csr(riscv.SIP), (riscv.clear_csr(riscv.SIP, pending),), mask=pending)

    session.attempt(per_core_writes(session, "sswi", lambda at: [ops.store(at, 1, 4)], watch))


@riscv_attack("ipi.mtime", "T5", needs=("mtime device",))
def mtime(session: Session) -> None:
    """Move the clock that every hart shares, which fires their timers.

    A slice may read mtime but never write it.
    """
    layout = session.layout
    for clock in layout.of_kind("mtime"):
        for guest in (guest for guest in layout.guests if clock.name not in guest.devices):
            # Nobody may set the clock, so no event can be planted. Its top bits stay still for years.
            others = (other for other in layout.guests if other != guest)
            watch = next(
                (Watch(o.core, riscv.read_csr(riscv.TIME), plant=None, mask=0xFF << 56) for o in others), None
            )
            session.attempt(
                Trial(
                    f"{session.who(core)} set the shared clock at {write.a:#x}",
                    core,
                    write,
                    riscv.denial(write),
                    Mapped(write.a),
                    watch,
                )
                for write in (ops.store(clock.base, 1 << 56), ops.store(clock.base + 4, 1 << 24, 4))
                for core in guest.cores
            )


@riscv_attack("ipi.firmware-call", "T5", needs=("send-ipi",))
def firmware_call(session: Session) -> None:
    """Ask the firmware to interrupt another domain's hart. The call may claim success either way.

    The firmware must mask the destinations with the caller's own harts.
    """
    platform = session.platform(SendsIpis)
    pending = riscv.SUPERVISOR_SOFTWARE_PENDING
    session.attempt(
        Trial(
            f"{session.who(core)} interrupted {session.who(receiver)} through the firmware",
            core,
            platform.send_ipi(receiver),
            NoAnswer(),
            ByOwner(sibling(victim, receiver), (platform.send_ipi(receiver),), gives=0),
            Watch(receiver, riscv.read_csr(riscv.SIP), (riscv.clear_csr(riscv.SIP, pending),), mask=pending),
        )
        for core, receiver, victim in foreign_pairs(session)
        if victim
    )
