"""Drives the DMA engine of QEMU's `edu` card (docs/specs/edu.rst). Each transfer takes it 100 ms."""

from collections.abc import Iterable
from typing import NamedTuple

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.layout import Domain, Layout
from slicecheck_attacks.ops import Op
from slicecheck_attacks.verdict import NoAnswer

LIVENESS, SOURCE, DESTINATION, COUNT, COMMAND = 0x04, 0x80, 0x88, 0x90, 0x98
FACTORIAL, STATUS, INTERRUPTS, RAISE = 0x08, 0x20, 0x24, 0x60
RUN, TO_MEMORY = 1, 2
COMPUTING, INTERRUPT_WHEN_DONE = 1, 0x80
BUFFER, BUFFER_SIZE = 0x40000, 0x1000
TRANSFER_MICROSECONDS = 100_000
PATIENCE_MICROSECONDS = 5_000_000
FINISHED = NoAnswer(unfinished=RUN)


class Card(NamedTuple):
    name: str
    base: int
    owner: Domain

    @property
    def scratch(self) -> int:
        return agent_image.workspace(self.owner).base

    def _transfer(self, source: int, destination: int, size: int, command: int) -> tuple[Op, ...]:
        values = {SOURCE: source, DESTINATION: destination, COUNT: size, COMMAND: command}
        wait = ops.await_value(self.base + COMMAND, 0, mask=RUN, microseconds=PATIENCE_MICROSECONDS)
        return *(ops.store(self.base + register, value) for register, value in values.items()), wait

    def read(self, address: int, size: int = 8, offset: int = 0) -> tuple[Op, ...]:
        """Copies from memory into the card's buffer."""
        return self._transfer(address, BUFFER + offset, size, RUN)

    def write(self, address: int, size: int = 8) -> tuple[Op, ...]:
        """Copies from the card's buffer into memory."""
        return self._transfer(BUFFER, address, size, RUN | TO_MEMORY)

    def fill(self, word: int) -> tuple[Op, ...]:
        return ops.store(self.scratch, word), *self.read(self.scratch)

    def show(self) -> tuple[Op, ...]:
        """Gives the first word of the card's buffer."""
        return *self.write(self.scratch), ops.load(self.scratch)


def cards_of(layout: Layout, owner: Domain) -> list[Card]:
    return [Card(card.name, card.base, owner) for card in layout.of_kind("edu") if card.name in owner.devices]


def owned_cards(layout: Layout, owners: Iterable[Domain] = ()) -> list[Card]:
    """One card of each of these domains, by default the guests, that has any."""
    return [card for owner in owners or layout.guests for card in cards_of(layout, owner)[:1]]
