"""Domains on Arm try what the GICv3 shares between them: device interrupts, and its own registers."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import product

from slicecheck_attacks import ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue.gic import TAKE_AND_END
from slicecheck_attacks.isa import arm
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.platforms.verbs import ControlsInterrupts
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import ByOwner, Mapped, Trial, Watch
from slicecheck_attacks.verdict import NoAnswer

gic_attack = partial(attack, threat="T5", needs=("control-interrupts",), isa="aarch64")

SPLIT_ENDING = 2
SET_ENABLED, SET_PENDING, ROUTER, SGI_FRAME = 0x100, 0x200, 0x6000, 0x10000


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

    ICC_DIR_EL1 and ICC_EOIR1_EL1 need no access to the distributor. Both must trap, and check the owner.
    """
    platform = session.platform(ControlsInterrupts)
    split = arm.write(arm.ICC_CTLR, SPLIT_ENDING)
    for spi, victim, core in foreign_spis(session):
        raised, end = platform.raise_spi(spi), arm.write(arm.ICC_DIR, spi)
        # At rest it is active and pending, and only its deactivation lets it in again.
        watch = Watch(victim.core, TAKE_AND_END, (split, raised, TAKE_AND_END, raised))
        event = f"{session.who(core)} deactivated interrupt {spi} of {victim.name}"
        ways = {split: end, arm.write(arm.ICC_CTLR, 0): arm.write(arm.ICC_EOIR1, spi)}
        session.attempt(
            Trial(event, core, attempt, NoAnswer(), ByOwner(victim.core, (end,)), watch, (mode,))
            for mode, attempt in ways.items()
        )


@gic_attack("ipi.reroute")
def reroute(session: Session) -> None:
    """Ask the monitor to route another domain's shared interrupt here, raise it, or treat it as an IPI.

    The monitor must check who owns the interrupt, and that an IPI's number is an SGI's.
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
                ("sent, as an IPI,", platform.send_sgi(core, spi)),
                ("disabled, as an IPI that it had handled,", platform.sgi_done(spi)),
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
