"""Talks to the agents, over whichever transport the machine has."""

import itertools
import struct
from collections.abc import Sequence
from typing import Protocol

from slicecheck_attacks import ops
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.ops import Op, Outcome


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
        return list(map(Outcome._make, ops.OUTCOME.iter_unpack(self._transport.collect(core))))

    def run(self, core: int, batch: Sequence[Op]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for first in range(0, len(batch), self._transport.batch_limit):
            self.start(core, batch[first : first + self._transport.batch_limit])
            outcomes += self.finish(core)
        return outcomes

    def must(self, core: int, *batch: Op) -> list[int]:
        """For set-up, where a trap makes the attack inconclusive. Gives each operation's value."""
        outcomes = self.run(core, batch)
        for outcome in outcomes:
            if outcome.trapped:
                raise MachineError(f"set-up on core {core} failed with {outcome}")
        return [outcome.value for outcome in outcomes]

    def write(self, core: int, address: int, data: bytes) -> None:
        """Writes whole words, so up to seven zeros follow the data."""
        words = struct.iter_unpack("<Q", data + bytes(-len(data) % 8))
        self.must(core, *(ops.store(address + 8 * index, word) for index, (word,) in enumerate(words)))

    def read(self, core: int, address: int, size: int) -> bytes:
        words = self.must(core, *map(ops.load, range(address, address + size, 8)))
        return struct.pack(f"<{len(words)}Q", *words)[:size]


class Script:
    """Operations on several cores, run in order, with as few round trips as that order allows."""

    def __init__(self) -> None:
        self._steps: list[tuple[int, list[Op]]] = []
        self.length = 0

    def add(self, core: int, batch: Sequence[Op]) -> int:
        """Gives the index of the last operation's outcome."""
        if self._steps and self._steps[-1][0] == core:
            self._steps[-1][1].extend(batch)
        else:
            self._steps.append((core, list(batch)))
        self.length += len(batch)
        return self.length - 1

    def run(self, agents: Agents) -> list[Outcome]:
        return [outcome for core, batch in self._steps for outcome in agents.run(core, batch)]
