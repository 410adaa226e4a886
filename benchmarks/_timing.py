"""Timing that the benchmarks share."""

import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

SLICECHECK = str(Path(sys.executable).with_name("slicecheck"))


def seconds(command: Sequence[str]) -> float:
    """Wall time of a whole process, which must succeed."""
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start


def processor_seconds(command: Sequence[str]) -> float:
    """CPU time of a whole process and its children."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds(command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def side_by_side(commands: dict[str, Sequence[str]], rounds: int) -> dict[str, float]:
    """Median times, taken in turns after one run to warm the caches, so that other load hits all alike."""
    times = [{name: seconds(command) for name, command in commands.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(each[name] for each in times[1:]) for name in commands}
