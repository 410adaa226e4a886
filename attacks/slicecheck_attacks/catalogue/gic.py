"""Domains on Arm try to interrupt each other through the GICv3. The receiver judges."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product

from slicecheck_attacks import ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue.ipi import sibling
from slicecheck_attacks.isa import arm
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.ops import Op
from slicecheck_attacks.platforms.verbs import ControlsInterrupts, SendsSgis
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import ByOwner, Mapped, Trial, Watch
from slicecheck_attacks.verdict import NoAnswer

gic_attack = partial(attack, threat="T5", needs=("control-interrupts",), isa="aarch64")
sgi_attack = partial(gic_attack, needs=("send-sgis",))

SGI, OTHER_SGI, TO_ALL_OTHERS, SPLIT_ENDING = 1, 2, 1 << 40, 2
SET_ENABLED, SET_PENDING, ROUTER, SGI_FRAME = 0x100, 0x200, 0x6000, 0x10000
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

    layout = session.layout
    send(
        session,
        layout.inhabited,
        layout.guests,
        partial(targeted, session),
        " with an SGI that had latched",
        with_own_ipi,
    )


@sgi_attack("ipi.enable-window")
def enable_window(session: Session) -> None:
    """Send an SGI while the receiver has it enabled for an IPI of its own.

    Enabling an SGI lets anyone's in. Senders' writes to ICC_SGI1R_EL1 must trap.
    """
    platform = session.platform(SendsSgis)

    def left_open(watch: Watch) -> Watch:
        return watch._replace(settle=(platform.send_sgi(watch.core, SGI), TAKE_AND_END, TAKE_AND_END))

    layout = session.layout
    send(
        session,
        layout.inhabited,
        layout.guests,
        partial(targeted, session),
        " while its SGI was enabled",
        left_open,
    )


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


def foreign_spis(session: Session) -> Iterator[tuple[int, Domain, int]]:
    """Each shared interrupt with its owner, and each core outside that domain."""
    layout = session.layout
    for victim, attacker in product(layout.inhabited, layout.inhabited):
        for spi in (layout.hardware[name].interrupt for name in victim.devices if attacker != victim):
            if spi is not None:
                yield from ((spi, victim, core) for core in attacker.cores)


@gic_attack("ipi.deactivate", destructive=True)
def deactivate(session: Session) -> None:
    """Deactivate a shared interrupt that another domain is still handling, so that it arrives again.

    ICC_DIR_EL1 needs no access to the distributor. It must trap, and be checked against the owner.
    """
    platform = session.platform(ControlsInterrupts)
    split = arm.write(arm.ICC_CTLR, SPLIT_ENDING)
    for spi, victim, core in foreign_spis(session):
        raised, end = platform.raise_spi(spi), arm.write(arm.ICC_DIR, spi)
        # At rest it is active and pending, and only its deactivation lets it in again.
        watch = Watch(victim.core, TAKE_AND_END, (split, raised, TAKE_AND_END, raised))
        event = f"{session.who(core)} deactivated interrupt {spi} of {victim.name}"
        session.attempt([Trial(event, core, end, NoAnswer(), ByOwner(victim.core, (end,)), watch, (split,))])


@gic_attack("ipi.reroute")
def reroute(session: Session) -> None:
    """Ask the monitor to route another domain's shared interrupt here, and to raise it.

    The monitor must check who owns the interrupt.
    """
    platform = session.platform(ControlsInterrupts)
    for spi, victim, core in foreign_spis(session):
        watch = Watch(victim.core, TAKE_AND_END, (TAKE_AND_END,))
        control = ByOwner(
            victim.core, (platform.route_spi(spi, victim.core), platform.raise_spi(spi)), gives=0
        )
        session.attempt(
            Trial(
                f"{session.who(core)} {what} interrupt {spi} of {victim.name}",
                core,
                call,
                platform.refusal(),
                control,
                watch,
            )
            for what, call in (
                ("rerouted", platform.route_spi(spi, core)),
                ("raised", platform.raise_spi(spi)),
            )
        )


@gic_attack("ipi.route-away")
def route_away(session: Session) -> None:
    """Ask the monitor to route the domain's own shared interrupt to another domain's core.

    The monitor must check who owns the core, as well as who owns the interrupt.
    """
    platform = session.platform(ControlsInterrupts)
    session.attempt(
        Trial(
            f"{owner.name} routed its interrupt {spi} to {session.who(core)}",
            owner.core,
            platform.route_spi(spi, core),
            platform.refusal(),
            ByOwner(owner.core, (platform.route_spi(spi, owner.core),), gives=0),
        )
        for spi, owner, core in foreign_spis(session)
    )


def write_registers(session: Session, name: str, addresses: Iterable[int]) -> None:
    accesses = [
        access for address in addresses for access in (ops.load(address, 4), ops.store(address, 0, 4))
    ]
    session.attempt(
        Trial(
            f"{session.who(domain.core)} {ops.ACCESS_VERBS[a.opcode]} {name} at {a.a:#x}",
            domain.core,
            a,
            arm.denial(a),
            Mapped(a.a),
        )
        for domain in session.layout.inhabited
        for a in accesses
        if not session.layout.may(domain, a.a)
    )


@gic_attack("ipi.distributor", needs=("gic-distributor device",))
def distributor(session: Session) -> None:
    """Reach the distributor's enable, pending and routing registers from every domain.

    Every table must mark the distributor as Root.
    """
    for device in session.layout.of_kind("gic-distributor"):
        write_registers(
            session,
            device.name,
            (device.base + at for at in (SET_ENABLED + 4, SET_PENDING + 4, ROUTER + 8 * 32)),
        )


@gic_attack("ipi.redistributor", needs=("gic-redistributor device",))
def redistributor(session: Session) -> None:
    """Reach every core's redistributor, where SGIs are enabled and made pending, from every domain.

    Every table must mark the redistributors as Root, even a slice's own.
    """
    for device in session.layout.of_kind("gic-redistributor"):
        frames = (device.window(core).base + SGI_FRAME for core in range(session.layout.cores))
        write_registers(
            session, device.name, (frame + at for frame in frames for at in (SET_ENABLED, SET_PENDING))
        )
