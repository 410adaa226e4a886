"""Group commit: requests that wait for the database at the same time share one transaction."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Generic, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")
LARGEST_BATCH = 256
# A transaction costs as much as several requests, so under load it pays to wait. A lone client does not.
GATHER_SECONDS = 0.002


class Batched(Generic[Item, Answer]):
    """`await batched(item)` gives that item's answer from `job`, which runs on `executor`."""

    def __init__(self, executor: Executor, job: Callable[[list[Item]], Sequence[Answer]]) -> None:
        self._executor, self._job = executor, job
        self._waiting: list[tuple[Item, asyncio.Future[Answer]]] = []
        self._busy = False
        self._drain: asyncio.Task[None] | None = None

    def __call__(self, item: Item) -> asyncio.Future[Answer]:
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._waiting.append((item, future))
        if self._drain is None or self._drain.done():
            self._drain = loop.create_task(self._run(loop))
        return future

    async def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        while self._waiting:
            if self._busy and len(self._waiting) < LARGEST_BATCH // 4:
                await asyncio.sleep(GATHER_SECONDS)
            batch = [pair for pair in self._waiting[:LARGEST_BATCH] if not pair[1].cancelled()]
            del self._waiting[:LARGEST_BATCH]
            self._busy = len(batch) > 1
            if not batch:
                continue
            try:
                answers = await loop.run_in_executor(self._executor, self._job, [item for item, _ in batch])
            except Exception as error:
                for _, future in batch:
                    if not future.cancelled():
                        future.set_exception(error)
            else:
                for (_, future), answer in zip(batch, answers, strict=True):
                    if not future.cancelled():
                        future.set_result(answer)
