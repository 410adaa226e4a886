"""Shows that attacks can fail, by running them on firmware that is weakened on purpose."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from slicecheck_attacks import runner, verdict
from slicecheck_attacks.attack import Attack
from slicecheck_attacks.build.mutants import Mutant
from slicecheck_attacks.errors import TargetError
from slicecheck_attacks.rig import Rig, Settings
from slicecheck_attacks.runner import AttackResult
from slicecheck_attacks.target import Target
from slicecheck_attacks.verdict import Verdict


@dataclass(frozen=True)
class MutantResult:
    mutant: Mutant
    caught_by: list[str]
    results: list[AttackResult]
    undecided: list[str]
    """Attacks that might have caught it, but were inconclusive with it or not contained without it."""


@dataclass(frozen=True)
class Campaign:
    reference: list[AttackResult]
    mutants: list[MutantResult]

    @property
    def unproven(self) -> list[str]:
        """Contained attacks that no mutant has shown to be able to fail."""
        proven = {attack for result in self.mutants for attack in result.caught_by}
        contained = (result.attack.id for result in self.reference if result.verdict is Verdict.CONTAINED)
        return [attack for attack in contained if attack not in proven]


def check_aims(mutants: Sequence[Mutant], known: Sequence[Attack]) -> None:
    """A campaign leaves out the mutants for other attacks, so a mistyped aim would never be tried."""
    for mutant in mutants:
        if not any(mutant.is_meant_for(attack.id) for attack in known):
            raise TargetError(f"the line `Proves:` of the mutant {mutant.name} matches no attack")


def run(
    target: Target,
    attacks: Sequence[Attack],
    mutants: Sequence[Mutant],
    settings: Settings | None = None,
    progress: Callable[[MutantResult], None] = lambda _: None,
) -> Campaign:
    settings = settings or Settings()
    reference = runner.run(replace(Rig.build(target), settings=settings), attacks)
    before = runner.verdicts(reference)
    applicable = [result.attack for result in reference if not result.excuse]
    cancelled = threading.Event()

    def try_mutant(mutant: Mutant) -> MutantResult:
        aimed = [attack for attack in applicable if mutant.is_meant_for(attack.id)]
        results = runner.run(
            replace(Rig.build(target, mutant, cancelled), settings=settings, cancelled=cancelled), aimed
        )
        after = runner.verdicts(results)
        decided = {name for name in after if before[name] is after[name] is Verdict.CONTAINED}
        caught_by = verdict.caught_by(before, after)
        result = MutantResult(mutant, caught_by, results, sorted(after.keys() - decided - set(caught_by)))
        progress(result)
        return result

    chosen = [mutant for mutant in mutants if any(mutant.is_meant_for(attack.id) for attack in applicable)]
    with ThreadPoolExecutor(runner.MACHINES_AT_ONCE) as pool:
        try:
            return Campaign(reference, list(pool.map(try_mutant, chosen)))
        except BaseException:
            cancelled.set()
            raise
