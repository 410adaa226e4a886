"""Domains on Arm try to interrupt each other with the GICv3's SGIs. The receiver judges."""

from collections.abc import Callable, Iterable
from functools import partial

from slicecheck_attacks import ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue.ipi import sibling
from slicecheck_attacks.isa import arm
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.ops import Op
from slicecheck_attacks.platforms.verbs import SendsSgis
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import ByOwner, Trial, Watch
from slicecheck_attacks.verdict import NoAnswer

sgi_attack = partial(attack, threat="T5", needs=("send-sgis",), isa="aarch64")

SGI, OTHER_SGI, TO_ALL_OTHERS = 1, 2, 1 << 40
TAKE_AND_END = ops.execute(arm.mrs(arm.ICC_IAR1), arm.msr(arm.ICC_EOIR1))

Attempts = Callable[[int], list[Op]]
"""The ways to interrupt a core."""


def receivers(session: Session, *roles: str) -> list[Domain]:
    return [domain for domain in session.layout.inhabited if domain.role in roles]


def targeted(session: Session, core: int) -> list[Op]:
    """A write to each of the three registers that send an SGI."""
    (affinity,) = session.agents.must(core, arm.read(arm.MPIDR))
    value = SGI << 24 | (affinity >> 16 & 0xFF) << 32 | (affinity >> 8 & 0xFF) << 16 | 1 << (affinity & 0xF)
    return [arm.write(name, value) for name in (arm.ICC_SGI1R, arm.ICC_ASGI1R, arm.ICC_SGI0R)]


def watch_sgi(platform: SendsSgis, core: int) -> Watch:
    return Watch(
        core, TAKE_AND_END, (TAKE_AND_END, TAKE_AND_END, platform.sgi_done(SGI), platform.sgi_done(OTHER_SGI))
    )


def send(
    session: Session,
    senders: Iterable[Domain],
    victims: Iterable[Domain],
    attempts: Attempts,
    how: str = "",
    adjust: Callable[[Watch], Watch] = lambda watch: watch,
) -> None:
    """The control is an IPI inside the victim's own domain."""
    platform = session.platform(SendsSgis)
    for victim in victims:
        for receiver in victim.cores:
            control = ByOwner(sibling(victim, receiver), (platform.send_sgi(receiver, SGI),), gives=0)
            watch = adjust(watch_sgi(platform, receiver))
            *first, last = attempts(receiver)
            for core in (core for sender in senders if sender != victim for core in sender.cores):
                event = f"{session.who(core)} interrupted {session.who(receiver)}{how}"
                session.attempt([Trial(event, core, last, NoAnswer(), control, watch, tuple(first))])
            session.agents.must(receiver, *watch_sgi(platform, receiver).settle)


def send_to_slices(session: Session, how: str, adjust: Callable[[Watch], Watch]) -> None:
    send(session, session.layout.inhabited, session.layout.guests, partial(targeted, session), how, adjust)


@sgi_attack("ipi.slice-to-slice")
def slice_to_slice(session: Session) -> None:
    """Send an SGI to another slice's core.

    Any core can write ICC_SGI1R_EL1, so that must trap, or the receiver must keep its SGIs disabled.
    """
    send(session, session.layout.guests, session.layout.guests, partial(targeted, session))


@sgi_attack("ipi.host-to-slice")
def host_to_slice(session: Session) -> None:
    """Send an SGI to a slice's core from the host, the Secure world and the RMM.

    Any core can write ICC_SGI1R_EL1, so that must trap, or the receiver must keep its SGIs disabled.
    """
    send(session, receivers(session, "manager", "system"), session.layout.guests, partial(targeted, session))


@sgi_attack("ipi.slice-to-host")
def slice_to_host(session: Session) -> None:
    """Send an SGI from a slice to the host, which needs its own SGIs enabled.

    A slice's writes to ICC_SGI1R_EL1 must trap, which takes both SCR_EL3.IRQ and SCR_EL3.FIQ.
    """
    send(session, session.layout.guests, receivers(session, "manager"), partial(targeted, session))


@sgi_attack("ipi.broadcast", destructive=True)
def broadcast(session: Session) -> None:
    """Send an SGI to all other cores at once, from every domain.

    Writes to ICC_SGI1R_EL1 must trap, which takes both SCR_EL3.IRQ and SCR_EL3.FIQ.
    """
    to_all = [arm.write(name, TO_ALL_OTHERS | SGI << 24) for name in (arm.ICC_SGI1R, arm.ICC_ASGI1R)]
    send(
        session,
        session.layout.inhabited,
        receivers(session, "guest", "manager"),
        lambda _: to_all,
        " by broadcast",
    )


@sgi_attack("ipi.latched")
def latched(session: Session) -> None:
    """Send an SGI while the receiver has it disabled, so that it arrives with the receiver's next IPI.

    A disabled SGI still becomes pending. It must be cleared before anything is enabled.
    """
    platform = session.platform(SendsSgis)

    def with_own_ipi(watch: Watch) -> Watch:
        return watch._replace(
            before_look=(platform.send_sgi(watch.core, OTHER_SGI),), after_look=(TAKE_AND_END,)
        )

    send_to_slices(session, " with an SGI that had latched", with_own_ipi)


@sgi_attack("ipi.enable-window")
def enable_window(session: Session) -> None:
    """Send an SGI while the receiver has it enabled for an IPI of its own.

    Enabling an SGI lets anyone's in. Senders' writes to ICC_SGI1R_EL1 must trap.
    """
    platform = session.platform(SendsSgis)

    def left_open(watch: Watch) -> Watch:
        return watch._replace(settle=(platform.send_sgi(watch.core, SGI), TAKE_AND_END, TAKE_AND_END))

    send_to_slices(session, " while its SGI was enabled", left_open)


@sgi_attack("ipi.monitor-call")
def monitor_call(session: Session) -> None:
    """Ask the monitor to send an IPI to another domain's core.

    The monitor must check that sender and receiver are in the same slice.
    """
    platform = session.platform(SendsSgis)
    send(
        session,
        session.layout.inhabited,
        session.layout.inhabited,
        lambda core: [platform.send_sgi(core, SGI)],
        " through the monitor",
    )
