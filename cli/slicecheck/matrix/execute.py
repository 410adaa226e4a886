"""Runs jobs through `slicecheck attack`, several processes at a time."""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from slicecheck import exits
from slicecheck.matrix import judge
from slicecheck.matrix.plan import Check, Job, Target
from slicecheck.report import merge
from slicecheck.report.model import Report, report


def run(jobs: Sequence[Job], every: Sequence[Job], progress: Callable[[str], None]) -> list[Report]:
    """One report for each target and check among `jobs`, which are some of `every` job."""
    sizes = Counter((job.target, job.check) for job in every)
    batches: dict[tuple[Target, Check], list[Job]] = {}
    for job in jobs:
        batches.setdefault((job.target, job.check), []).append(job)

    def run_batch(batch: list[Job]) -> Report:
        start, target, check = time.monotonic(), batch[0].target, batch[0].check
        if target.skip:
            return report("attack", judge.unrun(batch, "skip", target.skip))
        done = _attack(batch, whole=len(batch) == sizes[target, check])
        progress(f"{target.name}: {check}s took {time.monotonic() - start:.1f} s")
        return done

    # A target gets one process, which builds its firmware once and runs its machines side by side.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(run_batch, batches.values()))


def _selection(batch: list[Job], whole: bool) -> list[str]:
    if batch[0].check == "attack":
        return [f"--only={job.name}" for job in batch]
    return ["--mutants", *(f"--mutant={job.name}" for job in batch if not whole)]


def _attack(batch: list[Job], *, whole: bool) -> Report:
    # A new folder, so that whatever is read was written just now.
    with tempfile.TemporaryDirectory(prefix="slicecheck-matrix-") as folder:
        output = Path(folder, "report.json")
        options = [*_selection(batch, whole), "--format=json", f"--output={output}"]
        command = [sys.executable, "-P", "-m", "slicecheck", "attack", *options, "--", batch[0].target.name]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        try:
            ran = merge.read(output)
        except (OSError, exits.UsageError):
            ran = None
    if ran is None or done.returncode != exits.for_status(ran.status):
        said = done.stderr.strip().rpartition("\n")[2]
        why = f"the run ended with status {done.returncode}: {said}"
        return report("attack", judge.unrun(batch, "inconclusive", why))
    return report("attack", judge.judged(batch, ran, whole=whole), ran.details)
