"""Talks to the agents, over whichever transport the machine has."""

import itertools
import struct
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Protocol

from slicecheck_attacks import ops
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.ops import Op, Outcome

_outcome = partial(tuple.__new__, Outcome)  # Outcome._make, at twice the speed


class Transport(Protocol):
    batch_limit: int

    def await_agents(self, domain: Domain, count: int) -> list[int]:
        """Waits until at least so many of the domain's cores run the agent, and names them."""

    def forget(self, domain: Domain) -> None:
        """The domain's agents are gone."""

    def post(self, core: int, batch: bytes, count: int) -> None: ...

    def collect(self, core: int) -> bytes:
        """Waits for the outcomes of the batch posted last."""


class Agents:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.forget = transport.forget

    def await_all(self, domain: Domain) -> None:
        self._transport.await_agents(domain, len(domain.cores))

    def await_first(self, domain: Domain) -> int:
        return self._transport.await_agents(domain, 1)[0]

    def start(self, core: int, batch: Sequence[Op]) -> None:
        """Sets one batch going without waiting for it."""
        self._transport.post(core, b"".join(itertools.starmap(ops.OP.pack, batch)), len(batch))

    def finish(self, core: int) -> list[Outcome]:
        return list(map(_outcome, ops.OUTCOME.iter_unpack(self._transport.collect(core))))

    def run(self, core: int, batch: Sequence[Op]) -> list[Outcome]:
        return self.run_together({core: batch})[core]

    def run_together(self, batches: Mapping[int, Sequence[Op]]) -> dict[int, list[Outcome]]:
        """Runs a batch on each of several cores at the same time."""
        outcomes: dict[int, list[Outcome]] = {core: [] for core in batches}
        limit = self._transport.batch_limit
        for first in range(0, max(map(len, batches.values()), default=0), limit):
            busy = [core for core, batch in batches.items() if len(batch) > first]
            for core in busy:
                self.start(core, batches[core][first : first + limit])
            for core in busy:
                outcomes[core] += self.finish(core)
        return outcomes

    def must(self, core: int, *batch: Op) -> list[int]:
        """For set-up, where a trap makes the attack inconclusive. Gives each operation's value."""
        return self.must_together({core: batch})[core]

    def must_together(self, batches: Mapping[int, Sequence[Op]]) -> dict[int, list[int]]:
        results = self.run_together(batches)
        for core, outcomes in results.items():
            for outcome in outcomes:
                if outcome.trapped:
                    raise MachineError(f"set-up on core {core} failed with {outcome}")
        return {core: [outcome.value for outcome in outcomes] for core, outcomes in results.items()}

    def write(self, core: int, address: int, data: bytes) -> None:
        """Writes whole words, so up to seven zeros follow the data."""
        words = struct.iter_unpack("<Q", data + bytes(-len(data) % 8))
        self.must(core, *(ops.store(address + 8 * index, word) for index, (word,) in enumerate(words)))

    def read(self, core: int, address: int, size: int) -> bytes:
        words = self.must(core, *map(ops.load, range(address, address + size, 8)))
        return struct.pack(f"<{len(words)}Q", *words)[:size]
