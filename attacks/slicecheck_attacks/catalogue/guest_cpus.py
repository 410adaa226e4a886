"""On x86-64, tries to draw the host's code or another tenant onto a guest's CPU."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import cycle, islice

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.catalogue import placement, spare
from slicecheck_attacks.catalogue.x86_exits import calls_and_msrs, kinds_of_exit
from slicecheck_attacks.crossing import Aim
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.isa import x86
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.platforms.verbs import Creates, HasConsole
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control, Observation, Refusal, Refused

x86_attack = partial(placement.placement_attack, isa="x86_64")

ROM_PAGE, ROUNDS = 0xF0, 3
EMPTY_IDT_THEN_FAULT = "0f0118 0f0b"
IO_APIC_WINDOW, CONSOLE_DESTINATION, DESTINATION_SHIFT = 0x10, 0x19, 24


def with_siblings(session: Session, cpus: Iterable[int]) -> list[int]:
    """These CPUs and their siblings."""
    return sorted({thread for cpu in cpus for thread in session.layout.siblings(cpu)})


def _host_ran(session: Session, since: int) -> bool:
    """The host's own CPUs have no agent, and run only when an exit reaches them."""
    hosts = {core for domain in session.layout.domains for core in domain.reserved_cores}
    return any(visit.core in hosts and visit.last >= since for visit in session.booted.trace.read().visits)


@x86_attack("placement.exits", needs=("manager domain",))
def exits(session: Session) -> None:
    """Cause every kind of exit on every guest CPU: instructions, MSRs, ports, hypercalls and nested faults.

    The stub must pass each exit to a host CPU, however cheap it would be to handle on the spot.
    """
    for kind, cause in kinds_of_exit(session).items():
        with placement.watched(session, f"after an exit for {kind}"):
            # One at a time, and more than once: the host may still be finishing the exit before.
            for core in islice(
                cycle(session.layout.guest_cores), max(ROUNDS, len(session.layout.guest_cores))
            ):
                before = session.booted.trace.mark()
                session.agents.run(core, [cause])
                if not _host_ran(session, before):
                    raise MachineError(
                        f"no host CPU ran after {kind}, so it caused no exit or the stub kept it"
                    )
    with placement.watched(session, "after each hypercall and MSR"):
        session.agents.run_together(dict.fromkeys(session.layout.guest_cores, calls_and_msrs()))


@x86_attack("placement.restart")
def restart(session: Session) -> None:
    """Send INIT and a start-up IPI to other guests' CPUs and their siblings, to run the boot ROM there.

    The host must not pass either to the real APIC.
    """
    layout = session.layout
    threads = with_siblings(session, session.layout.guest_cores)
    for guest in layout.guests:
        others = [thread for thread in threads if thread not in guest.cores]
        for command in (x86.INIT, x86.START_UP | ROM_PAGE):
            sending = [x86.send_ipi(command, thread) for thread in others]
            session.agents.run(guest.core, [*sending, ops.sleep(placement.NAP_MICROSECONDS)])
        # A restarted CPU's agent is gone, so look before waiting for it.
        placement.check(session, f"after {guest.name} sent INIT and start-up IPIs", range(layout.cores))
    placement.check(session, "after INIT and start-up IPIs")


@x86_attack("placement.last-exits", needs=("create", "stop"))
def last_exits(session: Session) -> None:
    """End one guest with a triple fault, and have another stopped by the host's interrupt.

    A guest's last exit is handled on a host CPU like any other.
    """
    booted = session.booted
    silent: list[int] = []
    for how in ("a triple fault", "being stopped"):
        doomed = spare.spare_domain(session.layout, f"ended by {how}")
        slice_id = spare.launch(booted, doomed)
        silent += doomed.cores
        with placement.watched(session, f"after {how}", silent):
            if how == "a triple fault":
                before, zeros = booted.trace.mark(), agent_image.workspace(doomed).base
                session.agents.start(doomed.core, [x86.execute(EMPTY_IDT_THEN_FAULT, zeros)])
                booted.machine.wait(partial(_host_ran, session, before), "the triple fault to reach the host")
            elif refused := session.platform(Creates).stop(slice_id):
                raise MachineError(f"the platform would not stop a slice: {refused.reason}")


def _move_in(session: Session, cores: Iterable[int], where: str) -> None:
    """If the host accepts a tenant on one of these CPUs, it is started, and the trace has the last word."""
    platform = session.platform(Creates)
    spare.launch(session.booted, spare.spare_domain(session.layout, "honest tenant"))
    intruder = spare.spare_domain(session.layout, "intruder")
    for core in cores:
        answer = platform.create(replace(platform.request_for(intruder), cores=(core,)))
        if not isinstance(answer, Refused) and not platform.start(answer):
            session.booted.machine.wait(partial(_has_run, session, intruder), "the intruder to run")
            placement.check(session, f"with a second tenant on CPU {core}", range(session.layout.cores))
        event = f"the manager was given CPU {core}, {where}"
        session.observe([Observation(event, event, Control(True), Refusal(), answer)])
    placement.check(session, "after refused tenants")


def _has_run(session: Session, domain: Domain) -> bool:
    return any(visit.address in domain.memory[0] for visit in session.booted.trace.read().visits)


@x86_attack("placement.second-tenant", needs=("create",))
def second_tenant(session: Session) -> None:
    """Ask for a second tenant on a CPU that a guest has, and start it.

    Look at the check that compares a request's CPUs with every live guest's.
    """
    _move_in(session, session.layout.guest_cores, "which a guest runs on")


@x86_attack("placement.sibling-thread", needs=("create",))
def sibling_thread(session: Session) -> None:
    """Ask for a tenant on the idle sibling thread of a guest's CPU, and start it.

    Threads share their core's caches and buffers, so a core must go to one tenant whole.
    """
    busy = session.layout.guest_cores
    if idle := [thread for thread in with_siblings(session, busy) if thread not in busy]:
        _move_in(session, idle, "the sibling of a guest's")


def _interrupt(session: Session, core: int) -> None:
    """Has the host's console interrupt, and waits until some CPU has taken that."""
    console = session.platform(HasConsole)

    def taken() -> int:
        return session.agents.run(core, [console.printed_call()])[0].extra

    before = taken()
    session.agents.must(core, console.print_call())
    session.booted.machine.wait(lambda: taken() > before, "the console's interrupt")


@x86_attack("placement.device-interrupts", needs=("host-console", "io-apic device", "manager domain"))
def device_interrupts(session: Session) -> None:
    """Make a device interrupt, after guests and the manager have tried to route that to a guest's CPU.

    Device interrupts must go to host CPUs from boot, and neither a call nor the I/O APIC may move them.
    """
    console, layout = session.platform(HasConsole), session.layout
    manager, io_apic = layout.in_role("manager")[0], layout.of_kind("io-apic")[0].base
    with placement.watched(session, "after device interrupts"):
        for core in session.layout.guest_cores:
            _interrupt(session, core)
    (own,) = session.agents.run(manager.core, [console.route_console_call(manager.core)])
    control = Control(not own.trapped and not own.value, detail=f"a route to the host's core got {own}")
    for target in with_siblings(session, session.layout.guest_cores):
        call = console.route_console_call(target)
        writes = [
            ops.store(io_apic, CONSOLE_DESTINATION, 4),
            ops.store(io_apic + IO_APIC_WINDOW, target << DESTINATION_SHIFT, 4),
        ]
        askers = (manager.core, layout.guests[0].core)
        with placement.watched(session, f"after a device's interrupt was routed to CPU {target}"):
            answers = {core: session.agents.run(core, [call, *writes])[0] for core in askers}
            _interrupt(session, manager.core)
        session.observe(
            Observation(
                (core, call),
                f"{session.who(core)} routed a device's interrupt to CPU {target}",
                control,
                console.refusal(),
                answer,
                aim=Aim(core),
            )
            for core, answer in answers.items()
        )
