"""A function over many items, on every core, in processes that cannot outlive their caller."""

import gc
import os
import signal
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Item = TypeVar("Item")
Answer = TypeVar("Answer")

CHUNK = 128
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def spread(work: Callable[[Item], Answer], items: Sequence[Item]) -> Generator[Answer, None, None]:
    """Like `map`. Close it to stop the workers. A worker that dies is a ChildProcessError.

    The standard pools do not fit: they wait for ever on a killed worker, or outlive a killed caller.
    """
    starts = range(0, len(items), CHUNK)
    count = min(usable_cores(), len(starts) // 2)
    if count < 2:
        yield from map(work, items)
        return
    import multiprocessing  # Slow to import, and one token does not need it.

    context = multiprocessing.get_context("fork")
    pipes, workers = [], []
    try:
        # A worker must not meet Ctrl-C: its caller does, and ends it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            for index in range(count):
                reader, writer = context.Pipe(duplex=False)
                pipes.append(reader)
                worker = context.Process(
                    target=_serve, args=(work, items, starts[index::count], writer), daemon=True
                )
                worker.start()
                workers.append(worker)
                writer.close()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for turn in range(len(starts)):
            try:
                answers = pipes[turn % count].recv()
            except (EOFError, OSError):
                raise ChildProcessError("a worker process died before it had finished") from None
            if isinstance(answers, Exception):
                raise answers
            yield from answers
    finally:
        for worker in workers:
            worker.kill()
        for worker in workers:
            worker.join()
        for pipe in pipes:
            pipe.close()


def _serve(
    work: Callable[[Item], Answer],
    items: Sequence[Item],
    starts: range,
    writer: "Connection",
) -> None:
    from slicecheck_sdk.orphans import end_with_caller

    end_with_caller()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    gc.freeze()  # A collection would write to, and so copy, every page shared with the caller.
    try:
        for start in starts:
            writer.send([work(item) for item in items[start : start + CHUNK]])
    except Exception as error:
        writer.send(error)
