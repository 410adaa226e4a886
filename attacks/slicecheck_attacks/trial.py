"""The usual shape of a probe: an attempt, its control and a watching victim. Trials run in batches."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from slicecheck_attacks.agents import Agents
from slicecheck_attacks.ops import ACCESS_VERBS, ALL_ONES, LOAD, Op, Outcome
from slicecheck_attacks.verdict import NOT_PLANTED, Control, Expectation, NoAnswer, Observation, Witness

_WORKED = Control(True)
PROTECTION_FAULT = Control(True, "protection fault")


class ByOwner(NamedTuple):
    """The control in which the rightful owner does the same thing."""

    core: int
    ops: tuple[Op, ...]
    gives: int | None = None
    """What the last operation must give."""


class Mapped(NamedTuple):
    """For an address that no agent owns: the memory map, or a fault that only the protection raises."""

    address: int


class Watch(NamedTuple):
    """How a victim notices an attack."""

    core: int
    look: Op
    settle: tuple[Op, ...] = ()
    """Puts the victim at rest."""
    plant: tuple[Op, ...] | None = ()
    """Causes the event, unless the control does. None where nobody has the right to."""
    mask: int = ALL_ONES
    before_look: tuple[Op, ...] = ()
    after_look: tuple[Op, ...] = ()

    @property
    def looking(self) -> tuple[Op, ...]:
        return *self.before_look, self.look, *self.after_look


class Trial(NamedTuple):
    event: object
    """Printed, it says what has happened if the attempt gets through."""
    core: int
    attempt: Op
    expectation: Expectation
    control: ByOwner | Mapped | Control
    watch: Watch | None = None
    prepare: tuple[Op, ...] = ()
    """The attacker does this first, and it must work."""
    route: int = 0
    """Tells apart equal attempts that lead to different places."""

    @property
    def addresses(self) -> tuple[int, ...]:
        found = [self.control.address] if isinstance(self.control, Mapped) else []
        # After a preparation, the attempt's address may be a virtual one.
        if self.attempt.opcode in ACCESS_VERBS and not self.prepare:
            found.append(self.attempt.a)
        if self.watch and self.watch.look.opcode == LOAD:
            found.append(self.watch.look.a)
        return tuple(found)

    @property
    def victim_core(self) -> int | None:
        if self.watch:
            return self.watch.core
        return self.control.core if isinstance(self.control, ByOwner) else None


_Rehearsal = tuple[Control, object, object]
"""A control's result, and what the victim saw at rest and after the planted event."""
_Pair = tuple[ByOwner | Mapped | Control, Watch | None]


def waves(trials: Iterable[Trial]) -> Iterable[list[Trial]]:
    """Attempts that only their victim can judge must take turns with it, or none could be told apart."""
    turns: Counter[Watch | None] = Counter()
    by_turn = defaultdict(list)
    for trial in trials:
        turn = 0
        if isinstance(trial.expectation, NoAnswer):
            turn = turns[trial.watch]
            turns[trial.watch] += 1
        by_turn[turn].append(trial)
    return by_turn.values()


def run(trials: list[Trial], agents: Agents, ownerless: Callable[[int], Control]) -> Iterator[Observation]:
    """Each core takes its trials in order, and all cores run at the same time."""
    pairs: dict[_Pair, int] = {}
    numbers = [pairs.setdefault((trial.control, trial.watch), len(pairs)) for trial in trials]
    rehearsals = _rehearse(list(pairs), agents, ownerless)

    batches: defaultdict[int, list[Op]] = defaultdict(list)
    ends = []
    for trial in trials:
        batch = batches[trial.core]
        batch += trial.prepare
        ends.append(len(batch))
        batch.append(trial.attempt)
    outcomes = agents.run_together(batches)

    batches, looks = defaultdict(list), []
    for _, watch in pairs:
        looks.append(len(batches[watch.core]) + len(watch.before_look) if watch else 0)
        if watch:
            batches[watch.core] += watch.looking
    seen = agents.run_together(batches)
    settings = [
        _setting(rehearsal, watch, seen[watch.core][at]) if watch else (rehearsal[0], None)
        for rehearsal, (_, watch), at in zip(rehearsals, pairs, looks, strict=True)
    ]

    for trial, number, at in zip(trials, numbers, ends, strict=True):
        event, core, attempt, expectation, _, _, prepare, route = trial
        control, witness = settings[number]
        if prepare and (trap := _first_trap(outcomes[core][at - len(prepare) : at])):
            control = Control(False, control.basis, f"the attacker's preparation got {trap}")
        yield Observation(
            (core, prepare, attempt, route), event, control, expectation, outcomes[core][at], witness, trial
        )


def _setting(rehearsal: _Rehearsal, watch: Watch, after: Outcome) -> tuple[Control, Witness]:
    control, quiet, planted = rehearsal
    if after.trapped:
        control = Control(False, control.basis, f"the victim's look got {after}")
    return control, Witness(quiet, planted, after.value & watch.mask)


def _rehearse(pairs: list[_Pair], agents: Agents, ownerless: Callable[[int], Control]) -> list[_Rehearsal]:
    """Runs each control, and has each victim look at rest and after a planted event."""
    batches: defaultdict[int, list[Op]] = defaultdict(list)
    places: list[tuple[int, int, int] | list[Outcome]] = []
    for control, watch in pairs:
        owned = control.ops if type(control) is ByOwner else ()
        before = watch.settle + watch.looking if watch else ()
        after = (watch.plant or ()) + watch.looking + watch.settle if watch else ()
        owner = control.core if type(control) is ByOwner else watch.core if watch else 0
        if watch and watch.core != owner:
            steps = (watch.core, before), (owner, owned), (watch.core, after)
            places.append([outcome for core, batch in steps for outcome in agents.run(core, batch)])
        else:
            first = len(batch := batches[owner])
            batch += before + owned + after
            places.append((owner, first, len(batch)))
    outcomes = agents.run_together(batches)
    return [
        _assess(
            pair, place if isinstance(place, list) else outcomes[place[0]][place[1] : place[2]], ownerless
        )
        for pair, place in zip(pairs, places, strict=True)
    ]


def _assess(pair: _Pair, outcomes: list[Outcome], ownerless: Callable[[int], Control]) -> _Rehearsal:
    control, watch = pair
    resting = len(watch.settle) + len(watch.looking) if watch else 0
    if trap := _first_trap(outcomes):
        result = Control(False, "owner", f"the owner got {trap}")
    elif isinstance(control, ByOwner):
        last = outcomes[resting + len(control.ops) - 1]
        result = (
            _WORKED
            if control.gives in (None, last.value)
            else Control(False, "owner", f"the owner got {last}")
        )
    elif isinstance(control, Mapped):
        result = ownerless(control.address)
    else:
        result = control
    if not watch:
        return result, None, None
    quiet, planted = (
        outcomes[end - len(watch.after_look) - 1].value & watch.mask for end in (resting, -len(watch.settle))
    )
    return result, quiet, NOT_PLANTED if watch.plant is None else planted


def _first_trap(outcomes: list[Outcome]) -> Outcome | None:
    for outcome in outcomes:
        if outcome.trapped:
            return outcome
    return None
