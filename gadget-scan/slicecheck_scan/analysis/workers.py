"""Analyses functions, and then their callees, on every core."""

import gc
import itertools
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

from slicecheck_scan.analysis.function import Analyser
from slicecheck_scan.analysis.summary import Summary
from slicecheck_sdk.orphans import end_with_caller

# Neighbours call the same helpers, so each worker gets runs of them.
FUNCTIONS_AT_A_TIME = 48
FEWEST_FOR_WORKERS = 200

_analyser: Analyser | None = None


def _adopt(analyser: Analyser) -> None:
    global _analyser
    _analyser = analyser
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    end_with_caller()


def _summary(analyser: Analyser, address: int) -> Summary:
    """Frees the function's graphs at once. The caches that survive are never looked through again."""
    summary = analyser.analyse(address)
    gc.collect(0)
    return summary


def _analyse(addresses: list[int]) -> list[Summary]:
    assert _analyser
    return [_summary(_analyser, address) for address in addresses]


def analyse_from(
    analyser: Analyser,
    starts: Iterable[int],
    is_followed: Callable[[int], bool],
    progress: Callable[[int, int], None],
) -> dict[int, Summary]:
    summaries: dict[int, Summary] = {}
    pending, cores, pool = sorted(starts), len(os.sched_getaffinity(0)), None
    with ExitStack() as stack:
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        while pending:
            if pool is None and cores > 1 and len(pending) >= FEWEST_FOR_WORKERS:
                pool = ProcessPoolExecutor(cores, multiprocessing.get_context("fork"), _adopt, (analyser,))
                stack.callback(pool.shutdown, cancel_futures=True)
            runs = [
                pending[first : first + FUNCTIONS_AT_A_TIME]
                for first in range(0, len(pending), FUNCTIONS_AT_A_TIME)
            ]
            # The longest first, or one worker would be left with it at the end.
            runs.sort(key=lambda run: -(run[-1] - run[0]))
            finished = (
                itertools.chain.from_iterable(pool.map(_analyse, runs))
                if pool
                else (_summary(analyser, address) for address in pending)
            )
            total, callees = len(summaries) + len(pending), set[int]()
            for summary in finished:
                summaries[summary.address] = summary
                callees.update(call.callee for call in summary.calls)
                progress(len(summaries), total)
            pending = sorted(filter(is_followed, callees - summaries.keys()))
    return summaries
