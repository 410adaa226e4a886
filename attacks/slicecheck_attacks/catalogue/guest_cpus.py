"""On x86-64, tries to draw the host's code, its data or another tenant onto a guest's CPU."""

import struct
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.catalogue import placement, spare
from slicecheck_attacks.catalogue.npt import guest_cpus
from slicecheck_attacks.crossing import Aim
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.isa import x86
from slicecheck_attacks.layout import PAGE_SIZE, Domain
from slicecheck_attacks.machines import models
from slicecheck_attacks.ops import Op
from slicecheck_attacks.platforms.verbs import Creates, HasConsole
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Alone, Company, Control, Observation, Refusal, Refused
from slicecheck_sdk.layout import Range

x86_attack = partial(placement.placement_attack, isa="x86_64")

UNUSED_PORT, UNKNOWN_CALL = 0x80, 0xFFFF
INSTRUCTIONS = {
    "CPUID": "0fa2",
    "HLT": "f4",
    "INVD": "0f08",
    "WBINVD": "0f09",
    "RDPMC": "0f33",
    "MONITOR": "0f01c8",
    "MWAIT": "0f01c9",
    "a read of DR0": "0f21c0",
    "a write to DR7": "0f23f8",
    **x86.SVM_INSTRUCTIONS,
}
EMPTY_IDT_THEN_FAULT = "0f0118 0f0b"
IO_APIC_WINDOW, CONSOLE_DESTINATION, DESTINATION_SHIFT = 0x10, 0x19, 24


def _exits(session: Session) -> dict[str, Op]:
    foreign = session.layout.in_role("manager")[0].agent_base
    return {
        **{name: x86.execute(code) for name, code in INSTRUCTIONS.items()},
        "a read of an MSR": x86.read_msr(x86.MSR_EFER),
        "a write to an MSR": x86.write_msr(x86.X2APIC_EOI, 0),
        "a forbidden MSR": x86.read_msr(x86.MSR_HOST_SAVE_AREA),
        "IN": x86.read_port(UNUSED_PORT),
        "OUT": x86.write_port(UNUSED_PORT, 0),
        "a hypercall": ops.call(UNKNOWN_CALL),
        "a nested fault on a load": ops.load(foreign),
        "a nested fault on a store": ops.store(foreign, 0),
        "a nested fault on a fetch": ops.fetch(foreign),
    }


def _host_ran(session: Session, since: int) -> bool:
    """The host's own CPUs have no agent, and run only when an exit reaches them."""
    hosts = {core for domain in session.layout.domains for core in domain.reserved_cores}
    return any(visit.core in hosts and visit.last >= since for visit in session.booted.trace.read().visits)


@x86_attack("placement.exits", needs=("manager domain",))
def exits(session: Session) -> None:
    """Cause every kind of exit on every guest CPU: instructions, MSRs, ports, hypercalls and nested faults.

    The stub must pass each exit to a host CPU, however cheap it would be to handle on the spot.
    """
    for kind, cause in _exits(session).items():
        before = session.booted.trace.mark()
        with placement.watched(session, f"after an exit for {kind}"):
            session.agents.run_together(dict.fromkeys(guest_cpus(session), (cause,)))
        if not _host_ran(session, before):
            raise MachineError(f"no host CPU ran after {kind}, so it caused no exit or the stub kept it")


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
    _move_in(session, guest_cpus(session), "which a guest runs on")


@x86_attack("placement.sibling-thread", needs=("create",))
def sibling_thread(session: Session) -> None:
    """Ask for a tenant on the idle sibling thread of a guest's CPU, and start it.

    Threads share their core's caches and buffers, so a core must go to one tenant whole.
    """
    layout = session.layout
    threads = {thread for core in guest_cpus(session) for thread in layout.siblings(core)}
    if idle := sorted(threads - set(guest_cpus(session))):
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
        for core in guest_cpus(session):
            _interrupt(session, core)
    (own,) = session.agents.run(manager.core, [console.route_console_call(manager.core)])
    control = Control(not own.trapped and not own.value, detail=f"a route to the host's core got {own}")
    for target in sorted({thread for core in guest_cpus(session) for thread in layout.siblings(core)}):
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


def _touched(session: Session) -> dict[int, int]:
    """Each page that has been loaded from or stored to, with a bit for each core that did so."""
    ram, (log, *_) = session.layout.ram, session.layout.of_kind(models.ACCESS_LOG)
    words = struct.iter_unpack("=Q", session.booted.machine.read(log.base, models.access_log_size(ram)))
    return {ram.base + PAGE_SIZE * index: cores for index, (cores,) in enumerate(words) if cores}


@x86_attack(
    "placement.host-secrets",
    needs=("create", "manager domain", f"{models.ACCESS_LOG} device", "cpu-area device"),
)
def host_secrets(session: Session) -> None:
    """Start a guest, idle and cause every kind of exit, while QEMU records which pages each CPU touches.

    What a CPU has loaded can leak from it. The stub may use only its own CPU's area and the firmware's image.
    """
    spare.launch(session.booted, spare.spare_domain(session.layout))
    work = [*_exits(session).values(), ops.sleep(placement.NAP_MICROSECONDS)]
    session.agents.run_together(dict.fromkeys(guest_cpus(session), work))
    layout, touched, rig = session.layout, _touched(session), session.rig
    images = [Range(p.base, rig.files[p.name].stat().st_size) for p in rig.target.file.firmware.programs]
    keys = {key & -PAGE_SIZE for domain in layout.in_role("firmware") for key in domain.keys}
    for guest in layout.guests:
        for core in guest.cores:
            area = layout.window_of("cpu-area", core)
            pages = [page for page, cores in touched.items() if cores >> core & 1]
            allowed = [*guest.memory, area, *images]
            foreign = [at for at in pages if not any(Range(at, PAGE_SIZE).overlaps(ok) for ok in allowed)]
            shown = keys <= touched.keys() and any(page in area for page in pages)
            control = Control(
                shown, detail="the log does not show the stub's own area and the host's keys in use"
            )
            event = f"{session.who(core)} touched memory that is not for the stub"
            for page in sorted(foreign, key=lambda page: page not in keys)[:1]:
                owner = layout.owner_of(page)
                whose = (
                    f"{'the keys' if page in keys else 'memory'} of {owner.name if owner else 'no domain'}"
                )
                event = f"{session.who(core)} touched the page {page:#x}, which holds {whose}"
            aim = Aim(core, tuple(foreign[:1]))
            session.observe([Observation(core, event, control, Alone(), Company(len(foreign)), aim=aim)])
