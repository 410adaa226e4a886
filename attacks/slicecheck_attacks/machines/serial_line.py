"""Carries batches over one UART that all agents share. agent/serial.c is the other end."""

import contextlib
import os
import select
import struct
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.machines import frames
from slicecheck_attacks.machines.base import Wait
from slicecheck_attacks.machines.frames import Frame
from slicecheck_attacks.machines.mailbox import BATCH_LIMIT

OP_WORDS = struct.Struct(f"<{ops.OP.size // 8}Q")
OUTCOME_WORDS = ops.OUTCOME.size // 8
BITS_PER_BYTE = 10
# Seconds.
FIRST_PATIENCE, LONGEST_PATIENCE, LISTEN = 0.025, 0.2, 0.005


@dataclass
class _Agent:
    """What the host has heard from one core."""

    slot: int
    number: int
    """Of the batch that it started last."""
    filled: int = 0
    """How many ops of the next batch it has."""
    outcomes: list[frames.Record] = field(default_factory=list)
    crash: ops.Outcome | None = None


class SerialLine:
    batch_limit = BATCH_LIMIT

    def __init__(self, port: int, wait: Wait, baud: int | None = None) -> None:
        """`port` is a file descriptor. Without `baud`, bytes take no time."""
        os.set_blocking(port, False)
        self._port, self._wait = port, wait
        self._in_flight = frames.LONGEST_ON_THE_WIRE * BITS_PER_BYTE / baud if baud else 0
        self._readable = select.poll()
        self._readable.register(port, select.POLLIN)
        self._decoder = frames.Decoder()
        self._agents: dict[int, _Agent] = {}
        self._posted: dict[int, tuple[int, int]] = {}
        self._addressed: int | None = None
        self._answered = False
        """Whether the core addressed last has since said that it is listening."""

    def await_agents(self, domain: Domain, count: int) -> list[int]:
        def present() -> list[int]:
            return [core for core in domain.cores if core in self._agents]

        def call_the_absent() -> bool:
            for core in domain.cores:
                if core not in self._agents and len(present()) < count:
                    self._send(Frame(frames.CALL, core))
                    deadline = time.monotonic() + FIRST_PATIENCE + self._in_flight
                    while not self._answered and time.monotonic() < deadline:
                        self._listen()
            return len(present()) >= count

        self._wait(call_the_absent, f"a newly started agent in {domain.name} to answer on the serial line")
        for core in present():
            if self._agents[core].slot not in agent_image.slots(domain):
                raise MachineError(
                    f"core {core} runs outside {domain.name}, but the target file says otherwise"
                )
        return present()

    def forget(self, domain: Domain) -> None:
        self._listen()
        for core in domain.cores:
            self._agents.pop(core, None)
            self._posted.pop(core, None)
        self._addressed, self._answered = None, False

    def post(self, core: int, batch: bytes, count: int) -> None:
        if core not in self._agents:
            raise MachineError(f"no agent is known to run on core {core}")
        agent = self._agents[core]
        self._exchange(core, None, lambda: self._addressed == core and self._answered)
        number = agent.number + 1 & 0xFFFFFFFF
        parts = list(frames.bodies(OP_WORDS.iter_unpack(batch)))
        if agent.filled:
            raise MachineError(f"the agent on core {core} holds part of a batch that was given up")

        def deliver(first: int, body: bytes, end: int) -> None:
            request = Frame(frames.PART if end < count else frames.LAST, core, first, number, body)
            self._exchange(core, request, lambda: agent.number == number or end == agent.filled < count)

        for (first, body), end in zip(parts, [*(first for first, _ in parts[1:]), count], strict=True):
            deliver(first, body, end)
        self._posted[core] = number, count

    def collect(self, core: int) -> bytes:
        agent, (number, count) = self._agents[core], self._posted.pop(core)

        def fetch(first: int) -> None:
            request = Frame(frames.FETCH, core, first, number)
            self._exchange(core, request, lambda: agent.number == number and len(agent.outcomes) > first)

        while agent.number != number or len(agent.outcomes) < count:
            fetch(len(agent.outcomes))
        if len(agent.outcomes) != count:
            raise MachineError(f"the agent on core {core} gave more outcomes than it was given operations")
        return b"".join(ops.OUTCOME.pack(*outcome) for outcome in agent.outcomes)

    def check_answering(self) -> None:
        """Raises unless some agent that has no batch to run answers now."""
        idle = [core for core in self._agents if core not in self._posted]
        if not idle:
            raise MachineError("no agent is free to show that the machine is alive")
        self._listen()
        self._addressed, self._answered = None, False
        self._exchange(idle[0], None, lambda: self._answered)

    def _exchange(self, core: int, request: Frame | None, done: Callable[[], bool]) -> None:
        """Repeats a request until it has had its effect, for as long as the machine's time-out allows.

        A request goes only to a core that is listening. A call fits the UART's FIFO, so it can go any time.
        """
        agent = self._agents[core]
        patience = FIRST_PATIENCE
        deadline = time.monotonic() + patience + self._in_flight
        may_ask = True

        def advance() -> bool:
            nonlocal patience, deadline, may_ask
            if self._addressed != core or time.monotonic() > deadline:
                self._send(Frame(frames.CALL, core))
                deadline, may_ask = time.monotonic() + patience + self._in_flight, True
                patience = min(1.5 * patience, LONGEST_PATIENCE)
            elif request and self._answered and may_ask:
                self._send(request)
                deadline, may_ask = time.monotonic() + patience + self._in_flight, False
            self._listen()
            if agent.crash and not done():
                raise MachineError(f"the agent on core {core} crashed with {agent.crash}")
            return done()

        if not done():
            self._wait(advance, f"the agent on core {core} to answer on the serial line")

    def _send(self, frame: Frame) -> None:
        self._addressed, self._answered = frame.core, False
        # What a full or broken line does not take is lost like any other frame.
        with contextlib.suppress(OSError):
            os.write(self._port, frame.encode())

    def _listen(self) -> None:
        """Takes in what arrives, until that completes a frame or a moment has passed."""
        deadline = time.monotonic() + LISTEN
        heard: Sequence[Frame] = ()
        while not heard and (left := deadline - time.monotonic()) > 0 and self._readable.poll(1000 * left):
            with contextlib.suppress(OSError):
                heard = list(self._decoder.feed(os.read(self._port, 0x10000)))
        for frame in heard:
            self._note(frame)

    def _note(self, frame: Frame) -> None:
        if frame.kind < frames.READY:
            return  # an echo
        if frame.core == self._addressed:
            self._answered = frame.kind != frames.RUNNING
        try:
            content = list(frames.records(frame.body, OUTCOME_WORDS))
        except ValueError as error:
            raise MachineError(f"the agent on core {frame.core} sent a frame in which {error}") from error
        agent = self._agents.get(frame.core)
        if frame.kind == frames.READY and content:
            slot, used, _ = content[0]
            # One that has been used is left over from before a reset or a stop that did not work.
            if not used:
                agent = self._agents.setdefault(frame.core, _Agent(slot, frame.number))
                if agent.number != frame.number:
                    agent.number, agent.outcomes, agent.crash = frame.number, [], None  # started again
        if agent is None:
            return
        if frame.kind == frames.CRASHED and content:
            agent.crash = ops.Outcome(*content[0])
        elif frame.number == agent.number + 1 & 0xFFFFFFFF:
            agent.number, agent.filled, agent.outcomes = frame.number, 0, []
        if frame.number == agent.number:
            if frame.kind == frames.READY:
                agent.filled = frame.first
            elif frame.kind == frames.OUTCOMES and frame.first == len(agent.outcomes):
                agent.outcomes += content
