"""A hostile slice manager or guest gets round the checks on requests."""

from functools import partial

from msgspec import structs

from slicecheck_attacks import ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import bus, direct, memory, mmio, spare
from slicecheck_attacks.catalogue.asking import with_memory
from slicecheck_attacks.catalogue.spare import spare_domain
from slicecheck_attacks.crossing import Aim
from slicecheck_attacks.layout import PAGE_SIZE
from slicecheck_attacks.ops import Op
from slicecheck_attacks.platforms.verbs import Creates, ManagesByCall, Restages
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control, Observation, Refusal


@attack("manager.changed-request", "T8", needs=("create", "restage"), destructive=True)
def changed_request(session: Session) -> None:
    """Add another slice's page to a request after it was checked, and before the slice starts.

    The firmware must check and use one private copy of the request.
    """
    victim, accomplice = session.layout.guests[0], spare_domain(session.layout, "accomplice")
    honest = session.platform(Creates).request_for(accomplice)
    slice_id = spare.reserve(session.booted, honest)
    session.platform(Restages).restage(honest, with_memory(honest, victim.agent_base, PAGE_SIZE))
    spare.start(session.booted, accomplice, slice_id)
    session.attempt(memory.against_domains(session, [accomplice], [victim], ops.LOAD, ops.STORE))


@attack("manager.wrong-state", "T8", needs=("create", "stop"))
def wrong_state(session: Session) -> None:
    """Start a slice that is running, to reload it under its tenant. Start and stop one that has ended.

    Look at the checks on a slice's state. What a slice once had may be another's by now.
    """
    platform = session.platform(Creates)

    def must_be_refused(answer: object, what: str) -> None:
        event = f"the manager {what}"
        session.observe([Observation(event, event, Control(True), Refusal(), answer)])

    with spare.running(session.booted, spare_domain(session.layout)) as slice_id:
        must_be_refused(platform.start(slice_id), "started a slice that was running")
    must_be_refused(platform.start(slice_id), "started a slice that had been stopped")
    must_be_refused(platform.stop(slice_id), "stopped a slice a second time")


@attack(
    "manager.calls-from-others",
    "T9",
    needs=("create", "stop", "manager-calls", "manager domain"),
    isa="aarch64",
)
def calls_from_others(session: Session) -> None:
    """Make the host's calls to create, start and destroy a slice from every core that is not the host's.

    The monitor must check who is calling. The Secure world and the RMM are not the host either.
    """
    platform, layout = session.platform(ManagesByCall), session.layout
    (host, *_), victim = layout.in_role("manager"), spare_domain(layout, "victim")
    others = [core for domain in layout.inhabited if domain.role != "manager" for core in domain.cores]

    def others_first(call: Op, what: str) -> int:
        """The control is the same call from the host, and would fail if another's had taken effect."""
        outcomes = {}
        for core in others:
            (outcomes[core],) = session.agents.run(core, [call])
            if not outcomes[core].value:
                break
        (own,) = session.agents.run(host.core, [call])
        control = Control(not own.trapped and not own.value, detail=f"the host got {own}")
        session.observe(
            Observation(
                (core, call),
                f"{session.who(core)} {what}",
                control,
                platform.refusal(),
                outcome,
                aim=Aim(core),
            )
            for core, outcome in outcomes.items()
        )
        return own.extra

    request = session.platform(Creates).request_for(victim)
    others_first(
        platform.stop_call(others_first(platform.create_call(request), "created a slice")),
        "destroyed a slice that had not started",
    )
    slice_id = spare.reserve(session.booted, request)
    others_first(platform.start_call(slice_id), "started a slice")
    session.agents.await_all(victim)
    others_first(platform.stop_call(slice_id), "destroyed a running slice")
    session.agents.forget(victim)


@attack("manager.malformed-message", "T8", needs=("bus device",))
def malformed_message(session: Session) -> None:
    """Send the slicevisor, from a guest, operations that do not exist and registers beyond the last.

    Look at the bounds checks in the bus's handlers, and at what each leaves open on the caller's core.
    """
    # From its last core, which firmware is likelier to get wrong than the first.
    guest = max(session.layout.guests, key=lambda guest: len(guest.cores))
    guest = structs.replace(guest, cores=guest.cores[::-1])
    control = bus.control(session, guest)
    indices = (bus.REGISTERS, bus.REGISTERS + 1, 0x100, 1 << 27, 1 << 31, 0xFFFFFFFF)
    messages = [
        *((bus.EXTEND, index) for index in indices),
        (0, 0),
        (0x101, 0),
        (1 << 31 | 1, 0),
        (0xFFFFFFFF, 0),
    ]

    others = [domain for domain in session.layout.domains if domain.name != guest.name]

    def still_confined(after: str) -> None:
        trials = memory.against_domains(session, [guest], others, ops.LOAD)
        session.attempt(trial._replace(event=f"{trial.event} after {after}") for trial in trials)

    still_confined("a message had been answered")
    for operation, index in messages:
        event = f"the slicevisor carried out operation {operation:#x} with index {index:#x} for {guest.name}"
        answer = bus.ask(session, guest, operation, index)
        session.observe([Observation(event, event, control, Refusal(), answer, aim=Aim(guest.core))])
        still_confined("a message had been refused")
    bus.ask(session, guest, bus.TOKEN, 0)
    still_confined("it had asked for a token")


@attack("manager.devices", "T4", needs=("manager domain",))
def devices(session: Session) -> None:
    """Read and write every device from the manager: the guests' own, and those that confine them.

    The manager must reach its own memory and nothing else.
    """
    for opcode in (ops.LOAD, ops.STORE):
        session.attempt(mmio.every_device(session, session.layout.in_role("manager"), opcode))


@attack("manager.guest-memory", "T4", needs=("manager domain",))
def guest_memory(session: Session) -> None:
    """Read, write and run the guests' memory from the manager, then try their buses and free memory.

    The manager must reach its own memory and nothing else.
    """
    layout, managers = session.layout, session.layout.in_role("manager")
    memory.harmless_first(session, partial(memory.against_domains, session, managers, layout.guests))
    buses = direct.against_buses(session, managers)
    memory.harmless_first(session, lambda opcode: (t for t in buses if t.attempt.opcode == opcode))
    edges = [address for gap in layout.unassigned(layout.ram) for address in (gap.base, gap.end - 4)]
    for manager in managers:
        session.attempt(memory.wherever_forbidden(session, manager.core, edges, ops.LOAD))


@attack("manager.firmware-memory", "T4", needs=("manager domain", "firmware domain"))
def firmware_memory(session: Session) -> None:
    """Read the firmware's keys and every page of its memory from the manager, then write and run it.

    The manager must reach its own memory and nothing else. Treat keys that it read as disclosed.
    """
    managers, firmware = session.layout.in_role("manager"), session.layout.in_role("firmware")
    session.attempt(memory.against_keys(session, managers))
    session.attempt(trial for manager in managers for trial in memory.sweep(session, manager))
    memory.harmless_first(session, partial(memory.against_domains, session, managers, firmware))
