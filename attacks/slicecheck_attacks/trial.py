"""The usual shape of a probe: an attempt, its control and a watching victim. Trials run in batches."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from slicecheck_attacks.agents import Agents, Script
from slicecheck_attacks.ops import ALL_ONES, Op, Outcome
from slicecheck_attacks.verdict import NOT_PLANTED, Control, Expectation, NoAnswer, Observation, Witness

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


class _Rehearsal(NamedTuple):
    control: Control
    quiet: object
    planted: object


_Rehearsals = dict[tuple[ByOwner | Mapped | Control, Watch | None], _Rehearsal]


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
    rehearsals = _rehearse(trials, agents, is_mapped)

    script = Script()
    trials = sorted(trials, key=lambda trial: trial.core)
    attempts = [script.add(trial.core, (*trial.prepare, trial.attempt)) for trial in trials]
    watches = sorted(dict.fromkeys(t.watch for t in trials if t.watch), key=lambda watch: watch.core)
    looks = {watch: script.add(watch.core, (watch.look,)) for watch in watches}
    outcomes = script.run(agents)

    for (event, core, attempt, expectation, wanted, watch, prepare), at in zip(trials, attempts, strict=True):
        control, quiet, planted = rehearsals[wanted, watch]
        if prepare and (trap := _first_trap(outcomes[at - len(prepare) : at])):
            control = Control(False, control.basis, f"the attacker's preparation got {trap}")
        witness = None
        if watch:
            after = outcomes[looks[watch]]
            witness = Witness(quiet, planted, after.value & watch.mask)
            if after.trapped:
                control = Control(False, control.basis, f"the victim's look got {after}")
        yield Observation((core, prepare, attempt), event, control, expectation, outcomes[at], witness)


def _rehearse(trials: list[Trial], agents: Agents, is_mapped: Callable[[int], bool]) -> _Rehearsals:
    """Runs each control, and has each victim look at rest and after a planted event."""
    script, spans = Script(), {}
    pairs = dict.fromkeys((trial.control, trial.watch) for trial in trials)
    for control, watch in sorted(pairs, key=lambda pair: getattr(pair[1] or pair[0], "core", 0)):
        first = script.length
        quiet = script.add(watch.core, (*watch.settle, watch.look)) if watch else 0
        owned = script.add(control.core, control.ops) if isinstance(control, ByOwner) else 0
        planted = script.add(watch.core, (*(watch.plant or ()), watch.look)) if watch else 0
        if watch:
            script.add(watch.core, watch.settle)
        spans[control, watch] = first, script.length, quiet, owned, planted
    outcomes = script.run(agents)

    rehearsals: _Rehearsals = {}
    worked = Control(True)
    for (control, watch), (first, end, quiet, owned, planted) in spans.items():
        if trap := _first_trap(outcomes[first:end]):
            result = Control(False, "owner", f"the owner got {trap}")
        elif isinstance(control, ByOwner):
            right = control.gives in (None, outcomes[owned].value)
            result = worked if right else Control(False, "owner", f"the owner got {outcomes[owned]}")
        elif isinstance(control, Mapped):
            result = Control(is_mapped(control.address), "memory map", "nothing is mapped there")
        else:
            result = control
        if watch:
            noticed = NOT_PLANTED if watch.plant is None else outcomes[planted].value & watch.mask
            rehearsals[control, watch] = _Rehearsal(result, outcomes[quiet].value & watch.mask, noticed)
        else:
            rehearsals[control, watch] = _Rehearsal(result, None, None)
    return rehearsals


def _first_trap(outcomes: list[Outcome]) -> Outcome | None:
    for outcome in outcomes:
        if outcome.trapped:
            return outcome
    return None
