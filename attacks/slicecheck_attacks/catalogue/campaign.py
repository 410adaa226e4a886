"""The family `random`: seeded probes over random layouts. A breach is shrunk to a minimal case."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec import structs

from slicecheck_attacks import ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import random_layouts, random_probes
from slicecheck_attacks.catalogue.random_attested import attested
from slicecheck_attacks.catalogue.random_probes import Event, Probe, Prober
from slicecheck_attacks.errors import MachineError, TargetError
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.rig import Case
from slicecheck_attacks.session import BreachFound, Session
from slicecheck_attacks.trial import Trial

PROBES_PER_LAYOUT = 50_000
PROBES_PER_BATCH = 2000


def _attempt(session: Session, trials: list[Trial]) -> None:
    # If a write that nobody watches got through, it could end the machine, so those come last.
    risky = [
        trial.attempt.opcode != ops.LOAD and not trial.watch and trial.control != random_probes.OWN_ACCESS
        for trial in trials
    ]
    for wanted in (False, True):
        session.attempt([trial for trial, is_risky in zip(trials, risky, strict=True) if is_risky == wanted])


def _probe_layout(session: Session, count: int) -> None:
    prober = Prober(session, attested(session))
    goal, trials = session.tally.probes + count, []
    seen: set[int] = set()
    for probe in prober.draw(session.rng):
        if (key := hash(probe)) in seen or not (trial := prober.trial(probe)):
            continue
        seen.add(key)
        trials.append(trial)
        if len(trials) == min(PROBES_PER_BATCH, goal - session.tally.probes):
            _attempt(session, trials)
            session.rig.report_progress(
                f"{session.tally.probes} of {session.rig.settings.random_probes} random probes"
            )
            if session.tally.probes >= goal or session.tally.doubts:
                return
            trials = []


def _try_case(session: Session, case: Case) -> None:
    """Where the firmware fixes the layout, the case's own guests are those of the target."""
    layout = session.rig.target.layout
    try:
        session.reboot(
            random_layouts.with_guests(layout, case.guests)
            if "create" in session.rig.capabilities
            else layout
        )
    except ValueError as error:
        raise TargetError(f"the case does not fit this target: {error}") from error
    opcode, address, width = case.access
    if (
        (opcode, width) not in random_probes.KINDS
        or address not in layout.ram
        or not session.layout.domain_on(case.core)
    ):
        raise TargetError("the case's probe does not fit this target")
    trial = Prober(session, attested(session)).trial((case.core, *case.access))
    session.attempt([trial] if trial else [])


def _smaller_layouts(case: Case) -> Iterator[tuple[Domain, ...]]:
    for guest in case.guests:
        others = tuple(other for other in case.guests if other != guest)
        if others and case.core not in guest.cores:
            yield others
        if len(guest.cores) > 1:
            yield (
                *others,
                structs.replace(guest, cores=(case.core,) if case.core in guest.cores else guest.cores[:1]),
            )
        if len(guest.memory) > 1:
            yield *others, structs.replace(guest, memory=guest.memory[:1])


def _shrink(session: Session, probe: Probe, prober: Prober) -> Case:
    """Each candidate gets a fresh machine, so the case that is kept is known to reproduce."""

    def reproduces(case: Case) -> bool:
        trying = Session(session.rig, session.booted)
        with suppress(BreachFound, MachineError):
            _try_case(trying, case)
        session.booted = trying.booted
        session.tally.breaches = trying.tally.breaches or session.tally.breaches
        session.tally.layout = trying.tally.layout or session.tally.layout
        return bool(trying.tally.breaches)

    guests = tuple(session.layout.guests)
    cases = (
        Case(guests, core, (opcode, address, width))
        for core, opcode, address, width in dict.fromkeys(prober.simpler(probe))
    )
    case = next(filter(reproduces, cases), Case(guests, probe[0], probe[1:]))
    while "create" in session.rig.capabilities:
        smaller = next(
            filter(reproduces, (structs.replace(case, guests=fewer) for fewer in _smaller_layouts(case))),
            None,
        )
        if smaller is None:
            break
        case = smaller
    return case


@attack("random.memory", "T1", destructive=True)
def random_memory(session: Session) -> None:
    """Load, store, swap and fetch at random, densely at boundaries, and in random layouts.

    The replay file holds the smallest layout and probe that still get through.
    """
    settings, layout = session.rig.settings, session.layout
    session.details["seed"] = settings.seed
    if settings.case:
        return _try_case(session, settings.case)
    can_shuffle = (
        "create" in session.rig.capabilities and layout.pool and layout.pool.size >= random_layouts.LEAST_POOL
    )
    layouts = max(2, -(-settings.random_probes // PROBES_PER_LAYOUT)) if can_shuffle else 1
    try:
        for number in range(min(layouts, settings.random_probes)):
            if number:
                session.reboot(random_layouts.shuffle(layout, session.rng))
            session.details["layouts"] = number + 1
            _probe_layout(session, -(-(settings.random_probes - session.tally.probes) // (layouts - number)))
            if session.tally.doubts:
                return None
    except BreachFound:
        event = session.tally.breaches[0][0].event
        assert isinstance(event, Event)
        session.details["case"] = msgspec.to_builtins(_shrink(session, event.probe, event.prober))
    return None
