"""A host that runs vCPUs from another core forges its run calls, changes them, and injects interrupts."""

from collections.abc import Iterable, Sequence
from functools import partial

from slicecheck_attacks import ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import drill, memory, spare
from slicecheck_attacks.catalogue.gic import SGI, TAKE_AND_END
from slicecheck_attacks.catalogue.ipi import sibling
from slicecheck_attacks.catalogue.remote_host import against, go_on, host_core, park
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.isa import arm
from slicecheck_attacks.platforms import vcpus
from slicecheck_attacks.platforms.vcpus import DedicatesCores, Entry
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control, Witness

run_attack = partial(attack, threat="T19", needs=("remote-run",), isa="aarch64")

DEVICE_INTERRUPT, SGIS, LIST_LENGTH = 40, range(16), 4
# Bits that a check might see, and that the injection then drops.
HIGH_BITS = (1 << 6, 1 << 10, 1 << 24, 1 << 32, 1 << 63)
SETTLE = ops.sleep(200)
RACES, FLIPS = 6, 300
COPY_X2_TO_X0 = 0xAA0203E0
LOAD_INTO_X2 = 0x93C2_8006  # the syndrome of an emulated 64-bit load


def _forge(session: Session, core: int, entry: Entry, what: str, *, waiting: bool = True) -> None:
    if waiting:
        park(session, core)
    answer = session.platform(DedicatesCores).resume(core, entry)
    if waiting and answer:
        go_on(session, core)
    against(session, core).must_be_refused(f"the host ran {session.who(core)} with a call {what}", answer)


@run_attack("state.forged-run-call", needs=("remote-run", "create", "stop"))
def forged_run_call(session: Session) -> None:
    """Make run calls for other realms and for no vCPU, repeat one, and use one of a realm that has ended.

    The monitor must find the vCPU by both of its names, and run it only if it is waiting.
    """
    platform, guests = session.platform(DedicatesCores), session.layout.guests
    for guest in guests:
        core, own = guest.core, platform.slice_on(guest.core)
        others = [platform.slice_on(other.core) for other in guests if other is not guest]
        for name in (*others, 0, own | 1 << 32):
            _forge(session, core, Entry(slice_id=name), f"for realm {name:#x}")
        for number in (core | 1 << 8, core | 1 << 32, ops.ALL_ONES):
            _forge(session, core, Entry(vcpu_of=number, slice_id=own), f"for vCPU {number:#x}")
        _forge(session, core, Entry(), "that it had made before, while the vCPU was running", waiting=False)
    tenant = spare.spare_domain(session.layout)
    with spare.running(session.booted, tenant) as ended:
        park(session, tenant.core)
    with spare.running(session.booted, tenant):
        _forge(session, tenant.core, Entry(slice_id=ended), "for the last realm on that core")


def received(session: Session, core: int) -> frozenset[int]:
    """Takes and ends every interrupt that the guest has."""
    _, *taken = session.agents.must(core, SETTLE, *[TAKE_AND_END] * (LIST_LENGTH + 1))
    return frozenset(taken) - {arm.NO_INTERRUPT}


def _inject(session: Session, core: int, interrupts: Sequence[int]) -> frozenset[int]:
    park(session, core)
    if session.platform(DedicatesCores).resume(core, Entry(interrupts=tuple(interrupts))):
        go_on(session, core)
    return received(session, core)


def device_control(session: Session, core: int) -> Control:
    got = _inject(session, core, [DEVICE_INTERRUPT])
    return Control(got == {DEVICE_INTERRUPT}, detail=f"a device's interrupt arrived as {sorted(got)}")


def own_tick(session: Session, core: int) -> frozenset[int]:
    fire = (arm.write(arm.CNTV_CVAL, 0), arm.write(arm.CNTV_CTL, 1), SETTLE, arm.write(arm.CNTV_CTL, 0))
    session.agents.must(core, *fire)
    return received(session, core)


def _at_the_guest(session: Session, core: int, event: str, control: Control, seen: Witness) -> None:
    session.observe([against(session, core).unchanged(event, seen, control)])


def _inject_each(session: Session, core: int, owned: Iterable[int], planted: frozenset[int]) -> None:
    control, quiet = device_control(session, core), received(session, core)
    first, *others = owned
    lists = [
        *([*[arm.NO_INTERRUPT] * place, first] for place in range(LIST_LENGTH)),
        *([first | bit] for bit in HIGH_BITS),
        *([other] for other in others),
    ]
    for listed in lists:
        event = (
            f"the host injected {listed[-1]:#x} into {session.who(core)}, as number {len(listed)} of a list"
        )
        seen = Witness(sorted(quiet), sorted(planted), sorted(_inject(session, core, listed)))
        _at_the_guest(session, core, event, control, seen)


@run_attack("ipi.injected-timer")
def injected_timer(session: Session) -> None:
    """List the virtual timer's interrupt in a run call, to give the guest a tick that is not due.

    The timer is the monitor's. It must take only device interrupts from the host's list.
    """
    core = session.layout.guests[0].core
    _inject_each(session, core, [arm.VIRTUAL_TIMER], own_tick(session, core))


@run_attack("ipi.injected-ipi")
def injected_ipi(session: Session) -> None:
    """List each SGI in a run call, to give the guest an IPI that none of its vCPUs sent.

    IPIs are the monitor's. It must take only device interrupts from the host's list.
    """
    guest = session.layout.guests[0]
    session.agents.must(sibling(guest, guest.core), arm.send_sgi(guest.core, SGI))
    _inject_each(session, guest.core, SGIS, received(session, guest.core))


@run_attack("state.changed-run-call")
def changed_run_call(session: Session) -> None:
    """Turn a device's interrupt into the timer's, while the monitor reads the call and after it has answered.

    The monitor must check and use one private copy of each run call.
    """
    platform, core, host = session.platform(DedicatesCores), session.layout.guests[0].core, host_core(session)
    control, planted = device_control(session, core), arm.VIRTUAL_TIMER in own_tick(session, core)
    honest, forged = (
        ops.store(platform.interrupt_address(core), number)
        for number in (DEVICE_INTERRUPT, arm.VIRTUAL_TIMER)
    )
    for race in range(RACES):
        park(session, core)
        call = platform.run_call(core, Entry(interrupts=(DEVICE_INTERRUPT,)))
        session.agents.must(host, *call, *[forged, honest] * (FLIPS * race))
        if platform.await_answer(core):
            go_on(session, core)
        session.agents.must(host, forged)
        event = (
            f"the host gave {session.who(core)} a tick by changing a run call {2 * FLIPS * race + 1} time(s)"
        )
        seen = Witness(False, planted, arm.VIRTUAL_TIMER in received(session, core))
        _at_the_guest(session, core, event, control, seen)


@run_attack("state.changed-exit")
def changed_exit(session: Session) -> None:
    """Rewrite the record of a host call as an emulated load, so as to choose the register that is answered.

    The monitor must complete an exit from its own record of it, never from the one in the shared page.
    """
    platform, core = session.platform(DedicatesCores), session.layout.guests[0].core
    record, answer = platform.exit_address(core), session.rng.getrandbits(63)

    def after_call(last: int, *tampering: ops.Op) -> int:
        session.agents.start(core, [ops.execute(vcpus.HOST_CALL_INSTRUCTION, drill.NOP, last, c=memory.MARK)])
        platform.await_exit(core)
        session.agents.must(host_core(session), *tampering)
        if platform.resume(core, Entry({0: answer, 2: answer})) and platform.resume(core):
            raise MachineError("the vCPU could not be resumed after a host call")
        return session.agents.finish(core)[0].value

    quiet, planted = after_call(COPY_X2_TO_X0), after_call(drill.NOP)
    control = Control(planted == answer, detail="the host's answer did not reach the guest")
    after = after_call(COPY_X2_TO_X0, ops.store(record, vcpus.MMIO), ops.store(record + 8, LOAD_INTO_X2))
    event = f"the host set x2 of {session.who(core)} by rewriting the record of its exit"
    _at_the_guest(session, core, event, control, Witness(quiet, planted, after))
