"""The jobs of a matrix, and which machine gets which."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Literal

from slicecheck.exits import UsageError
from slicecheck_attacks import catalogue, user_attacks
from slicecheck_attacks import target as targets
from slicecheck_attacks.build import cache, mutants

Check = Literal["attack", "mutant"]


@dataclass(frozen=True, eq=False)
class Target:
    """A built-in name or a target file, with what is expected of it beyond a pass."""

    name: str
    least_contained: int = 0
    least_caught: int = 0
    unproven: Collection[str] | None = None
    """Exactly the contained attacks that no mutant breaches."""
    breached: Collection[str] = ()
    """Attacks that must breach it, since it is weak on purpose."""
    skip: str = ""
    """Why it cannot run here."""

    def is_judged_whole(self, check: Check) -> bool:
        if check == "mutant":
            return bool(self.least_caught) or self.unproven is not None
        return bool(self.least_contained or self.breached)


@dataclass(frozen=True)
class Job:
    """One family of attacks, or one mutant, on one target."""

    check: Check
    target: Target
    name: str
    ids: tuple[str, ...]
    """Of the results that it owes."""
    applies: bool
    """Whether it is sure to give more than skips. This only guides the split."""


def jobs_of(target: Target) -> list[Job]:
    loaded = targets.load(target.name)
    attacks = catalogue.select(own=user_attacks.load(loaded))
    if unknown := sorted({*target.breached, *(target.unproven or ())} - {attack.id for attack in attacks}):
        raise UsageError(f"{target.name}: there is no attack {unknown[0]}")
    due = {
        attack.id
        for attack in attacks
        if attack.isa in (None, loaded.isa.name) and not loaded.excuse(attack.id) and not target.skip
    }
    jobs = []
    for family in dict.fromkeys(attack.family for attack in attacks):
        ids = tuple(attack.id for attack in attacks if attack.family == family)
        jobs.append(Job("attack", target, family, ids, not due.isdisjoint(ids)))
    for name, mutant in {mutant.name: mutant for mutant in mutants.listed_by(loaded)}.items():
        jobs.append(Job("mutant", target, name, (name,), any(map(mutant.is_meant_for, due))))
    if (
        target.is_judged_whole("mutant")
        and not target.skip
        and not any(job.check == "mutant" for job in jobs)
    ):
        # With no job, nothing would hold it to them.
        raise UsageError(f"{target.name} lists no mutants, but has `least_caught` or `unproven`")
    return jobs


def share(jobs: Sequence[Job], index: int, count: int) -> list[Job]:
    """The jobs of shard `index`, from 1. Every machine works out the same split."""
    if count == 1:
        return list(jobs)
    units: dict[object, list[Job]] = {}
    for job in jobs:
        together = job.target.is_judged_whole(job.check) or not job.applies
        units.setdefault((job.check, job.target) if together else job, []).append(job)

    def weight(unit: list[Job]) -> int:
        return sum(job.applies for job in unit)

    # A shard of nothing but skips would make the merged report inconclusive.
    if count > (most := sum(weight(unit) > 0 for unit in units.values())):
        raise UsageError(f"these jobs split into at most {most} shards, not {count}")
    shards: list[list[Job]] = [[] for _ in range(count)]
    for unit in sorted(units.values(), key=weight, reverse=True):
        min(shards, key=weight).extend(unit)
    mine = set(shards[index - 1])
    return [job for job in jobs if job in mine]


def digest(jobs: Sequence[Job], run: str) -> str:
    """It covers the run's name, so that a shard of an earlier run does not fit this one."""
    described = (repr((job.check, job.target.name, job.name, job.ids)) for job in jobs)
    return cache.digest([version("slicecheck"), run, *described])
