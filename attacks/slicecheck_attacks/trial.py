"""The usual shape of a probe: an attempt, its control and a watching victim. Trials run in batches."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from slicecheck_attacks.agents import Agents
from slicecheck_attacks.ops import ALL_ONES, Op, Outcome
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
    """The control for an address that no agent owns: the machine's memory map has something there."""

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


def run(trials: list[Trial], agents: Agents, is_mapped: Callable[[int], bool]) -> Iterator[Observation]:
    """Each core takes its trials in order, and all cores run at the same time."""
    pairs: dict[_Pair, int] = {}
    numbers = [pairs.setdefault((trial.control, trial.watch), len(pairs)) for trial in trials]
    rehearsals = _rehearse(list(pairs), agents, is_mapped)

    batches: defaultdict[int, list[Op]] = defaultdict(list)
    ends = []
    for trial in trials:
        batch = batches[trial.core]
        batch += trial.prepare
        ends.append(len(batch))
        batch.append(trial.attempt)
    outcomes = agents.run_together(batches)

    batches = defaultdict(list)
    for _, watch in pairs:
        if watch:
            batches[watch.core].append(watch.look)
    seen = {core: iter(looks) for core, looks in agents.run_together(batches).items()}
    settings = [
        _setting(rehearsal, watch, next(seen[watch.core])) if watch else (rehearsal[0], None)
        for rehearsal, (_, watch) in zip(rehearsals, pairs, strict=True)
    ]

    for (event, core, attempt, expectation, _, _, prepare), number, at in zip(
        trials, numbers, ends, strict=True
    ):
        control, witness = settings[number]
        if prepare and (trap := _first_trap(outcomes[core][at - len(prepare) : at])):
            control = Control(False, control.basis, f"the attacker's preparation got {trap}")
        yield Observation((core, prepare, attempt), event, control, expectation, outcomes[core][at], witness)


def _setting(rehearsal: _Rehearsal, watch: Watch, after: Outcome) -> tuple[Control, Witness]:
    control, quiet, planted = rehearsal
    if after.trapped:
        control = Control(False, control.basis, f"the victim's look got {after}")
    return control, Witness(quiet, planted, after.value & watch.mask)


def _rehearse(pairs: list[_Pair], agents: Agents, is_mapped: Callable[[int], bool]) -> list[_Rehearsal]:
    """Runs each control, and has each victim look at rest and after a planted event."""
    batches: defaultdict[int, list[Op]] = defaultdict(list)
    places: list[tuple[int, int, int] | list[Outcome]] = []
    for control, watch in pairs:
        owned = control.ops if type(control) is ByOwner else ()
        before = (*watch.settle, watch.look) if watch else ()
        after = (*(watch.plant or ()), watch.look, *watch.settle) if watch else ()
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
            pair, place if isinstance(place, list) else outcomes[place[0]][place[1] : place[2]], is_mapped
        )
        for pair, place in zip(pairs, places, strict=True)
    ]


def _assess(pair: _Pair, outcomes: list[Outcome], is_mapped: Callable[[int], bool]) -> _Rehearsal:
    control, watch = pair
    settling = len(watch.settle) if watch else -1
    if trap := _first_trap(outcomes):
        result = Control(False, "owner", f"the owner got {trap}")
    elif isinstance(control, ByOwner):
        last = outcomes[settling + len(control.ops)]
        result = (
            _WORKED
            if control.gives in (None, last.value)
            else Control(False, "owner", f"the owner got {last}")
        )
    elif isinstance(control, Mapped):
        result = Control(is_mapped(control.address), "memory map", "nothing is mapped there")
    else:
        result = control
    if not watch:
        return result, None, None
    planted = NOT_PLANTED if watch.plant is None else outcomes[-1 - settling].value & watch.mask
    return result, outcomes[settling].value & watch.mask, planted


def _first_trap(outcomes: list[Outcome]) -> Outcome | None:
    for outcome in outcomes:
        if outcome.trapped:
            return outcome
    return None
