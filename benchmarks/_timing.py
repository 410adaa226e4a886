"""Timing that the benchmarks share."""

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


def side_by_side(commands: dict[str, Sequence[str]], rounds: int) -> dict[str, float]:
    """Median times, taken in turns after one run to warm the caches, so that other load hits all alike."""
    times = [{name: seconds(command) for name, command in commands.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(each[name] for each in times[1:]) for name in commands}
