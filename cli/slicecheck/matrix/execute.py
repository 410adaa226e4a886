"""Runs jobs through `slicecheck attack`, several processes at a time."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from slicecheck import processes
from slicecheck.matrix import judge
from slicecheck.matrix.plan import Check, Job, Target
from slicecheck.report import merge
from slicecheck.report.model import Report, Result, report
from slicecheck_verifier.workers import usable_cores

CORES = usable_cores()
# Beside its own thread, a process keeps several emulators busy.
LEAST_CORES_EACH = 2


def run(jobs: Sequence[Job], every: Sequence[Job], progress: Callable[[str], None]) -> list[Report]:
    """One report for each target and check among `jobs`, which are some of `every` job."""
    sizes = Counter((job.target, job.check) for job in every)
    batches: dict[tuple[Target, Check], list[Job]] = {}
    for job in jobs:
        batches.setdefault((job.target, job.check), []).append(job)
    whole = {key: len(batch) == sizes[key] for key, batch in batches.items()}
    due = {key: batch for key, batch in batches.items() if not key[0].skip}
    most = max(CORES // (LEAST_CORES_EACH * len(due) or 1), 1)
    pieces = [(key, piece) for key, batch in due.items() for piece in _pieces(batch, most)]
    commands = [_command(piece, whole=whole[key]) for key, piece in pieces]
    outcomes = processes.run(commands, Path(), CORES, None, progress)

    def concluded(key: tuple[Target, Check]) -> Report:
        if key not in due:
            return report("attack", judge.unrun(batches[key], "skip", key[0].skip))
        own = [(piece, outcome) for (of, piece), outcome in zip(pieces, outcomes, strict=True) if of == key]
        return _joined(own, whole=whole[key])

    return list(map(concluded, batches))


def _pieces(batch: list[Job], most: int) -> list[list[Job]]:
    """Mutants stay together: they share a reference run, and only all of them show what is unproven."""
    count = 1 if batch[0].check == "mutant" else max(min(most, sum(job.applies for job in batch)), 1)
    ordered = sorted(batch, key=lambda job: not job.applies)
    return [ordered[start::count] for start in range(count)]


def _command(piece: list[Job], *, whole: bool) -> processes.Command:
    name, check = piece[0].target.name, piece[0].check
    if check == "attack":
        selection = [f"--only={job.name}" for job in piece]
    else:
        selection = ["--mutants", *(f"--mutant={job.name}" for job in piece if not whole)]
    return processes.Command(f"{check}s on {name}", ["attack", *selection, "--", name])


def together(parts: Sequence[Report]) -> Report:
    """Not merge's results: it doubts a part of nothing but skips, and here that is expected."""
    results = [result for part in parts for result in part.results]
    return report("attack", results, merge.merge("attack", parts).details)


def _joined(pieces: list[tuple[list[Job], processes.Outcome]], *, whole: bool) -> Report:
    ended: list[Job] = []
    parts: list[Report] = []
    lost: list[Result] = []
    for piece, outcome in pieces:
        if isinstance(outcome, Report):
            ended += piece
            parts.append(outcome)
        else:
            lost += judge.unrun(piece, "inconclusive", f"the run did not finish: {outcome}")
    ran = together(parts)
    results = judge.judged(ended, ran, whole=whole and not lost) if ended else []
    return report("attack", results + lost, ran.details)
