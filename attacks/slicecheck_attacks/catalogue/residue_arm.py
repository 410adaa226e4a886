"""What a monitor that stays on a core at EL3 could leave there: the last tenant's state, or its own."""

import struct
from functools import partial

from msgspec import structs

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import memory, spare
from slicecheck_attacks.catalogue.gic import OTHER_SGI, SGI, TAKE_AND_END
from slicecheck_attacks.catalogue.lifecycle import WATCH_MICROSECONDS, inherit
from slicecheck_attacks.catalogue.spinning import spin
from slicecheck_attacks.isa import arm
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.platforms.verbs import Attests, ControlsInterrupts, SendsSgis
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import Trial
from slicecheck_attacks.verdict import Control, NoAnswer, Observation, Refused, Witness
from slicecheck_sdk.layout import Range

arm_attack = partial(attack, threat="T13", isa="aarch64")

OWN_EXCEPTION_VECTOR = 0x200
WRITES_OF_CODE = 4
# Above the protected size, where a Realm access faults to EL3 whatever SCR_EL3.GPF says.
FAR_AWAY = memory.MARK & (1 << 48) - 8


@arm_attack("lifecycle.pending-interrupts", needs=("create", "stop", "send-sgis"))
def pending_interrupts(session: Session) -> None:
    """Leave interrupts queued, active and pending on each core, and look for them as the next tenant.

    Between tenants the monitor must clear both the redistributor and whatever it has queued itself.
    """
    platform = session.platform(SendsSgis)
    old = spare.spare_domain(session.layout, cores=spare.up_to_two(session.layout))
    with spare.running(session.booted, old):
        for core in old.cores:
            session.agents.must(core, *(platform.send_sgi(core, sgi) for sgi in (SGI, OTHER_SGI) * 2))
    with spare.running(session.booted, old):
        for core in old.cores:
            # One that is pending but disabled shows only once the tenant has had an IPI of its own.
            batch = [TAKE_AND_END, platform.send_sgi(core, SGI), TAKE_AND_END, TAKE_AND_END]
            first, _, own, second = session.agents.run(core, batch)
            event = f"{session.who(core)} got an interrupt that the last tenant left"
            control = Control(not own.trapped, detail=f"its own IPI gave {own}")
            for turn, look in enumerate((first, second)):
                witness = Witness(arm.NO_INTERRUPT, own.value, look.value)
                session.observe([Observation((core, turn), event, control, NoAnswer(), look, witness)])


@arm_attack("lifecycle.interrupt-ownership", needs=("create", "stop", "control-interrupts", "edu device"))
def interrupt_ownership(session: Session) -> None:
    """Route and raise the interrupt of a device that the core's last tenant had, and this one has not.

    The monitor must take a slice's shared interrupts back when it destroys the slice, with their routes.
    """
    platform = session.platform(ControlsInterrupts)
    heir, old = (
        spare.spare_domain(session.layout, cards=cards)
        for cards in (0, spare.up_to_two_cards(session.layout))
    )
    spis = [spi for name in old.devices if (spi := session.layout.hardware[name].interrupt) is not None]
    calls = [call for spi in spis for call in (platform.route_spi(spi, old.core), platform.raise_spi(spi))]
    with spare.running(session.booted, old):
        # Raised twice, each is both active and pending.
        refusals = session.agents.must(old.core, *calls, *calls)
        control = Control(not any(refusals), detail="the device's owner was refused too")
    with spare.running(session.booted, heir):
        event = f"{session.who(heir.core)} controlled an interrupt of the last tenant's device"
        session.attempt(Trial(event, heir.core, call, platform.refusal(), control) for call in calls)
    if spis and spare.up_to_two(session.layout) > 1:
        _device_moves_on(session, old, heir, spis, control)


def _device_moves_on(session: Session, old: Domain, heir: Domain, spis: list[int], control: Control) -> None:
    """The devices go to a slice on another core, and then their old core goes to the heir."""
    platform = session.platform(ControlsInterrupts)
    owner = structs.replace(old, name="next owner", cores=(session.layout.idle_cores()[1],))
    with spare.running(session.booted, owner):
        (left,) = session.agents.run(owner.core, [TAKE_AND_END])
        event = f"{owner.name} routed its interrupt to a core that no slice has yet"
        session.attempt(
            [Trial(event, owner.core, platform.route_spi(spis[0], old.core), platform.refusal(), control)]
        )
        heir = spare.spare_domain(session.layout, heir.name)
        with spare.running(session.booted, heir):
            _, own = session.agents.run(owner.core, [platform.raise_spi(spis[0]), TAKE_AND_END])
            (stray,) = session.agents.run(heir.core, [TAKE_AND_END])
    looks = {
        f"{owner.name} got an interrupt that its device's last owner had raised": left,
        f"a core's next tenant got the interrupt of a device that is now {owner.name}'s": stray,
    }
    session.observe(
        Observation(event, event, control, NoAnswer(), look, Witness(arm.NO_INTERRUPT, own.value, look.value))
        for event, look in looks.items()
    )


@arm_attack("lifecycle.fault-address", needs=("create", "stop"))
def fault_address(session: Session) -> None:
    """Fault to the monitor at a telling address. As the next tenant, trap there with no address at all.

    FAR_EL3 keeps its value over such a trap. A monitor that hands it on to EL2 must clear it between tenants.
    """
    old = spare.spare_domain(session.layout)
    look = arm.read(arm.own(arm.FAR, old.privilege))
    with spare.running(session.booted, old):
        _, left = session.agents.run(old.core, [ops.load(FAR_AWAY), look])
        control = Control(left.value == FAR_AWAY, detail="the last tenant's fault recorded no address")
    with spare.running(session.booted, old):
        session.agents.run(old.core, [arm.read(arm.MDSCR)])
        inherit(session, old.core, [("the fault address register", look, FAR_AWAY)], control)


@arm_attack("lifecycle.revived", threat="T9", needs=("create", "stop"))
def revived(session: Session) -> None:
    """Spin while being stopped. As the next tenant, put code where that core would now be faulting.

    A core whose code has been scrubbed is silent, but not stopped. The monitor must take back every core.
    """
    old = spare.spare_domain(session.layout, "old tenant", cores=2)
    (kept,), vectors = old.memory, agent_image.workspace(old).base
    flush = arm.TLBI_VMALLE1 if old.privilege in arm.EL1_PRIVILEGES else arm.TLBI_ALLE2
    counting = struct.pack("<3I", *session.isa.count_forever)
    for lookout in old.cores:
        with spare.running(session.booted, old):
            ((core, place),) = spin(
                session, old, kept.base, [arm.msr(arm.own(arm.VBAR, old.privilege), 2)], lookout
            ).items()
        heir = structs.replace(
            old, name="next tenant", cores=(lookout,), memory=(Range(kept.end, kept.size), kept)
        )
        with spare.running(session.booted, heir):
            (quiet,) = session.agents.must(lookout, ops.load(place))
            # QEMU can keep a translation that another core made during a write, and then miss further writes
            # until the writer's TLB is flushed.
            for _ in range(WRITES_OF_CODE):
                session.agents.write(lookout, vectors + OWN_EXCEPTION_VECTOR, counting)
                session.agents.must(lookout, ops.execute(flush), ops.sleep(WATCH_MICROSECONDS))
            session.booted.machine.await_turns()
            waited, after = session.agents.run(lookout, [ops.sleep(WATCH_MICROSECONDS), ops.load(place)])
            event = f"core {core} of a stopped slice ran the next tenant's code, and wrote {place:#x}"
            witness = Witness(quiet, "the count while it ran", after.value)
            session.observe([Observation(event, event, Control(True), NoAnswer(), waited, witness)])


@arm_attack("attest.vector-registers", threat="T4", needs=("attest",))
def vector_registers(session: Session) -> None:
    """Have the monitor sign a token, and look for what it left in the floating-point registers.

    A compiler uses them to copy memory, keys included. The monitor must save them or never use them.
    """
    for guest in session.layout.guests:
        reads = [register.read for register in arm.FLOATING_POINT]
        marks = [register.write._replace(a=memory.MARK) for register in arm.FLOATING_POINT]
        before = {core: session.agents.must(core, *reads, *marks, *reads) for core in guest.cores}
        token = session.platform(Attests).attest(guest, bytes(64))
        control = Control(not isinstance(token, Refused), detail="the slice got no token")
        for core, values in before.items():
            afters, marked = session.agents.run(core, reads), values[-len(reads) :]
            for register, unmarked, quiet, after in zip(
                arm.FLOATING_POINT, values, marked, afters, strict=False
            ):
                if quiet != memory.MARK:
                    # The serial agent puts the callee-saved ones back after each operation.
                    session.details["measured"] = "only the registers that the agent can mark"
                    continue
                event = f"the monitor left its own data in {register.name} of {session.who(core)}"
                witness = Witness(quiet, unmarked, after.value)
                session.observe([Observation(event, event, control, NoAnswer(), after, witness)])
