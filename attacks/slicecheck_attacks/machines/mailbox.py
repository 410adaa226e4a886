"""Carries batches through RAM that the host shares with the machine. agent/mailbox.c is the other end."""

import mmap
import struct

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.machines.base import Wait

READY, CRASHED = 0x544E4741, 0x44414544
BATCH_LIMIT = 768
STATE, COUNT, CORE, ASKED, ANSWERED = 0, 4, 8, 16, 20
OPS = 0x2000
OUTCOMES = OPS + BATCH_LIMIT * ops.OP.size


class Mailbox:
    batch_limit = BATCH_LIMIT

    def __init__(self, ram: mmap.mmap, ram_base: int, wait: Wait) -> None:
        self._ram, self._ram_base, self._wait = ram, ram_base, wait
        self._slots: dict[int, int] = {}
        # Kept here, since a hostile neighbour may be able to write the slot.
        self._posted: dict[int, tuple[int, int]] = {}

    def another(self) -> "Mailbox":
        """For a second agent on cores that have one, where domains take turns."""
        return Mailbox(self._ram, self._ram_base, self._wait)

    def _word(self, offset: int) -> int:
        return int.from_bytes(self._ram[offset : offset + 4], "little")

    def await_agents(self, domain: Domain, count: int) -> list[int]:
        def ready() -> dict[int, int]:
            slots = (address - self._ram_base for address in agent_image.slots(domain))
            return {self._word(slot + CORE) - 1: slot for slot in slots if self._word(slot + STATE) == READY}

        self._wait(lambda: len(ready()) >= count, f"the agent to start in {domain.name}")
        found = ready()
        if strangers := found.keys() - set(domain.cores):
            raise MachineError(
                f"core {min(strangers)} runs in {domain.name}, but the target file says otherwise"
            )
        self._slots |= found
        return list(found)

    def forget(self, domain: Domain) -> None:
        for core in domain.cores:
            if (slot := self._slots.pop(core, None)) is not None:
                struct.pack_into("<I", self._ram, slot + STATE, 0)

    def post(self, core: int, batch: bytes, count: int) -> None:
        slot = self._slots[core]
        number = self._word(slot + ASKED) + 1 & 0xFFFFFFFF
        self._posted[core] = number, count
        self._ram[slot + OPS : slot + OPS + len(batch)] = batch
        self._ram[slot + COUNT : slot + COUNT + 4] = count.to_bytes(4, "little")
        self._ram[slot + ASKED : slot + ASKED + 4] = number.to_bytes(4, "little")

    def collect(self, core: int) -> bytes:
        slot = self._slots[core]
        number, count = self._posted.pop(core)
        self._wait(
            lambda: self._word(slot + ANSWERED) == number or self._word(slot + STATE) != READY,
            f"the agent on core {core}",
        )
        if self._word(slot + STATE) == CRASHED:
            trap = ops.Outcome(*ops.OUTCOME.unpack_from(self._ram, slot + OUTCOMES))
            raise MachineError(f"the agent on core {core} crashed with {trap}")
        if self._word(slot + STATE) != READY:
            raise MachineError(f"the agent on core {core} was overwritten")
        return self._ram[slot + OUTCOMES : slot + OUTCOMES + count * ops.OUTCOME.size]
