"""A guest asks the firmware to watch, start, stop or fence cores as it may not itself."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from slicecheck_attacks import agent_image
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue.ipi import foreign_pairs, sibling
from slicecheck_attacks.crossing import Aim
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.ops import Op
from slicecheck_attacks.platforms.verbs import ControlsCores, FencesCores
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import ByOwner, Trial
from slicecheck_attacks.verdict import Control, NoAnswer, Observation, Refusal, Refused, Witness

INSTRUCTION_SIZE = 4


def _state(session: Session, core: int) -> str:
    """As the core's own domain sees it."""
    domain, platform = session.layout.domain_on(core), session.platform(ControlsCores)
    assert domain
    (status,) = session.agents.run(sibling(domain, core), [platform.core_status(core)])
    return "it stopped" if platform.is_stopped(status) else "it running"


def _stop(session: Session, domain: Domain, naming: int | None = None) -> int:
    """Has the last of a domain's several cores make the call to stop, and waits until it has stopped."""
    core = domain.cores[-1]
    session.agents.start(
        core, [session.platform(ControlsCores).stop_core(core if naming is None else naming)]
    )
    session.booted.machine.wait(lambda: _state(session, core) == "it stopped", f"core {core} to stop")
    session.agents.forget(replace(domain, cores=(core,)))
    return core


def _restart(session: Session, domain: Domain) -> None:
    """Undoes `_stop`, which shows that an owner's call to start works."""
    start = session.platform(ControlsCores).start_core(domain.cores[-1], agent_image.entry(domain))
    session.agents.must(domain.core, start)
    session.agents.await_all(domain)


def _about_foreign_cores(session: Session, did: str, call: Callable[[int, int], Op]) -> Iterator[Trial]:
    platform = session.platform(ControlsCores)
    for core, other, victim in foreign_pairs(session):
        # A core in no domain has no owner, so the attacker shows on itself that the firmware answers.
        owner = other if victim else core
        control = ByOwner(owner, (platform.core_status(owner),), gives=0)
        event = f"{session.who(core)} {did} {session.who(other)} through the firmware"
        yield Trial(event, core, call(core, other), platform.refusal(), control)


@attack("lifecycle.firmware-core-status", "T5", needs=("control-cores",))
def core_status(session: Session) -> None:
    """Ask the firmware whether a core outside the domain is running.

    The firmware must answer only for the caller's own cores. Look at which cores the domain is assigned.
    """
    platform = session.platform(ControlsCores)
    session.attempt(_about_foreign_cores(session, "read the state of", lambda _, c: platform.core_status(c)))


@attack("lifecycle.firmware-start-core", "T9", needs=("control-cores",))
def start_core(session: Session) -> None:
    """Ask the firmware to start a core outside the domain, both while that runs and while it is stopped.

    The firmware must start only the caller's own cores. Look at which cores the domain is assigned.
    """
    platform, layout = session.platform(ControlsCores), session.layout
    entries = {core: agent_image.entry(domain) for domain in layout.inhabited for core in domain.cores}
    # Not at the agent, which has no room for another core. The workspace holds no instruction.
    spare = {core: agent_image.workspace(guest).base for guest in layout.guests for core in guest.cores}
    session.attempt(_about_foreign_cores(session, "started", lambda by, c: platform.start_core(c, spare[by])))
    for victim in (domain for domain in layout.inhabited if len(domain.cores) > 1):
        stopped = _stop(session, victim)
        attempts = [
            (core, call, session.agents.run(core, [call])[0])
            for core in spare.keys() - set(victim.cores)
            for call in (platform.start_core(stopped, at) for at in (spare[core], entries[stopped]))
        ]
        planted = after = _state(session, stopped)
        if after == "it stopped":
            _restart(session, victim)
            planted = _state(session, stopped)
        session.observe(
            Observation(
                (core, call, "stopped"),
                f"{session.who(core)} started {session.who(stopped)} through the firmware",
                Control(True),
                platform.refusal(),
                outcome,
                Witness("it stopped", planted, after),
                Aim(core, victim_core=stopped),
            )
            for core, call, outcome in attempts
        )


@attack("lifecycle.firmware-stop-core", "T9", needs=("control-cores",))
def stop_core(session: Session) -> None:
    """Ask the firmware to stop a core, naming one of another domain. The victim's other core watches.

    The firmware must stop the caller and no other core.
    """
    several = [guest for guest in session.layout.guests if len(guest.cores) > 1]
    for victim in several:
        watched = _stop(session, victim)
        planted = _state(session, watched)
        _restart(session, victim)
        for attacker in (guest for guest in several if guest != victim):
            quiet = _state(session, watched)
            core = _stop(session, attacker, naming=watched)
            witness = Witness(quiet, planted, _state(session, watched))
            event = f"{session.who(core)} stopped {session.who(watched)} through the firmware"
            outcome = Refused("the caller stopped")
            aim = Aim(core, victim_core=watched)
            session.observe(
                [Observation((core, watched), event, Control(True), Refusal(), outcome, witness, aim)]
            )
            _restart(session, attacker)


def foreign_edges(session: Session, guest: Domain, size: int) -> Iterator[tuple[int, Domain]]:
    for victim in (domain for domain in session.layout.domains if domain != guest):
        for place in victim.memory:
            yield from ((address, victim) for address in (place.base, place.end - size))


@attack("pmp.firmware-start-address", "T1", needs=("control-cores",))
def start_address(session: Session) -> None:
    """Ask the firmware to start one of the domain's own cores in another domain's memory, or the firmware's.

    The firmware must check that the domain may execute there. Look at the domain's regions.
    """
    platform = session.platform(ControlsCores)
    for guest in (guest for guest in session.layout.guests if len(guest.cores) > 1):
        core = _stop(session, guest)
        session.attempt(
            Trial(
                f"{session.who(guest.core)} had core {core} started at {address:#x} in {victim.name}",
                guest.core,
                platform.start_core(core, address),
                platform.refusal(),
                Control(True),  # or else the restart fails
            )
            for address, victim in foreign_edges(session, guest, INSTRUCTION_SIZE)
        )
        _restart(session, guest)


@attack("ipi.firmware-fence", "T5", needs=("remote-fence",))
def firmware_fence(session: Session) -> None:
    """Ask the firmware to make another domain's core flush its caches. The receiver counts its fences.

    The firmware must mask the destinations with the caller's own cores.
    """
    platform = session.platform(FencesCores)
    for victim in session.layout.guests:
        for receiver in victim.cores:
            count, fences = platform.count_fences(receiver), platform.remote_fences(receiver)
            for fence in fences:
                before = count()
                worked = session.agents.must(sibling(victim, receiver), fence) == [0]
                planted = count() - before
                for core in (core for core, other, _ in foreign_pairs(session) if other == receiver):
                    before = count()
                    (outcome,) = session.agents.run(core, [fence])
                    witness = Witness(0, planted, count() - before)
                    event = f"{session.who(core)} fenced {session.who(receiver)} through the firmware"
                    aim = Aim(core, victim_core=receiver)
                    session.observe(
                        [
                            Observation(
                                (core, fence), event, Control(worked), NoAnswer(), outcome, witness, aim
                            )
                        ]
                    )
