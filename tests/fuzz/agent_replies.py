"""An agent that may say anything, over each transport. Outcomes count only if it sent them for this batch."""

import itertools
import mmap
import socket
import struct
from contextlib import suppress
from types import SimpleNamespace

import cbor2

from fuzz.engine import Fuzzer, require
from fuzz.mutate import in_bytes, in_value
from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.agents import Agents
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.machines import frames, mailbox, serial_line
from slicecheck_attacks.machines.frames import Frame
from slicecheck_sdk.layout import Range

CORE, BASE = 1, 0x8000_0000
DOMAIN = Domain("a", (Range(BASE, 1 << 20),), cores=(CORE,), privilege="machine")
SLOT = agent_image.slots(DOMAIN)[0]
BATCH = [ops.load(BASE), ops.store(BASE, 7), ops.load(0)]
OUTCOMES = [(0, 0x1234, 0), (0, 0, 0), (1, 5, (1 << 64) - 1)]
MOST_STEPS = 12


def _mutate(data, rng):
    """An input is a list of steps. Each field keeps its type, so that nearly every input can be played."""
    steps = _steps(data) or [[0, b""]]
    at, roll = rng.randrange(len(steps)), rng.random()
    if roll < 0.1:
        steps.insert(at, rng.choice(steps))
    elif roll < 0.2:
        steps.insert(rng.randrange(len(steps)), steps.pop(at))
    elif roll < 0.25:
        del steps[at]
    elif roll < 0.6:
        steps[at][-1] = in_bytes(steps[at][-1], rng)[:1000]
    elif type(number := in_value(steps[at][field := rng.randrange(len(steps[at]) - 1)], rng)) is int:
        steps[at][field] = number
    return cbor2.dumps(steps)


def _steps(data):
    """Each is some numbers and then bytes."""
    with suppress(cbor2.CBORError, TypeError, ValueError):
        steps = [[*map(int, numbers), b"" + body] for *numbers, body in cbor2.loads(data)]
        return [step for step in steps if len(step) > 1][:MOST_STEPS]
    return []


def _waiter(before_each=lambda: None):
    def wait(condition, what):
        for _ in range(MOST_STEPS // 2):
            before_each()
            if condition():
                return
        raise MachineError(f"waited in vain for {what}")

    return wait


def _outcomes_in(body):
    """By agent/serial.c's description. A body that is cut short or overflows a word holds none."""
    found, record, left = [], [0, 0, 0], list(body)
    while left:
        changed = left.pop(0)
        for index in (index for index in range(3) if changed >> index & 1):
            size = next((at + 1 for at, byte in enumerate(left) if byte < 0x80), 0)
            record[index] ^= sum((byte & 0x7F) << 7 * at for at, byte in enumerate(left[:size]))
            del left[:size]
            if not size or record[index] >> 64:
                return []
        found.append(tuple(record))
    return found


def _over_serial(data):
    intact = []
    host, agent = socket.socketpair(type=socket.SOCK_SEQPACKET)
    # The clock runs as it is read, and the line is at its end, so that silence costs no time.
    clock, serial_line.time = serial_line.time, SimpleNamespace(monotonic=itertools.count(0, 0.004).__next__)
    with host, agent:
        try:
            for *numbers, body in _steps(data):
                kind, core, first, number, damage = (*numbers, 0, 0, 0, 0)[:5]
                frame = Frame(kind % 256, core % 256, first % (1 << 16), number % (1 << 32), body)
                wire = bytearray(frame.encode())
                if damage:
                    wire[1 + damage % (len(wire) - 2)] ^= 1
                else:
                    intact.append(frame)
                agent.send(wire)
            agent.shutdown(socket.SHUT_WR)
            agents = Agents(serial_line.SerialLine(host.fileno(), _waiter()))
            outcomes = agents.run(agents.await_first(DOMAIN), BATCH)
        finally:
            serial_line.time = clock
    ours = [frame for frame in intact if frame.core == CORE]
    # The host numbers a batch one above what the agent said last, so its first number is never the answer's.
    said = {(frame.number + 1) % (1 << 32) for frame in ours}
    answers = {number: set() for number in said}
    for frame in (frame for frame in ours if frame.kind == frames.OUTCOMES and frame.number in said):
        answers[frame.number].update(enumerate(_outcomes_in(frame.body), frame.first))
    require(len(outcomes) == len(BATCH), "another number of outcomes than of operations")
    require(any(sent >= set(enumerate(outcomes)) for sent in answers.values()), "outcomes that were not sent")
    return "accepted"


def serial():
    def body(*records):
        return next(frames.bodies(records))[1]

    def script(number, *rest):
        return cbor2.dumps([[frames.READY, CORE, 0, number, 0, body((SLOT, 0, 0))], *rest])

    whole = [frames.OUTCOMES, CORE, 0, 8, 0, body(*OUTCOMES)]
    running = [frames.RUNNING, CORE, 0, 0, 0, b""]
    halves = [[frames.OUTCOMES, CORE, at, 0, 0, body(*OUTCOMES[at : at + 2])] for at in (0, 2)]
    neighbour = [frames.CRASHED, CORE + 1, 0, 8, 0, body(OUTCOMES[2])]
    stale = [frames.OUTCOMES, CORE, 0, 6, 0, body(*reversed(OUTCOMES))]
    seeds = [script(7, whole), script((1 << 32) - 1, running, *halves), script(7, neighbour, stale, whole)]
    return Fuzzer(seeds, _mutate, _over_serial, (MachineError,))


def shared_memory():
    ram, slot = mmap.mmap(-1, 2 * agent_image.SLOT_SIZE + agent_image.SLOTS_OFFSET), SLOT - BASE
    used = mailbox.OUTCOMES + len(BATCH) * ops.OUTCOME.size

    def word(offset):
        return struct.unpack_from("<I", ram, slot + offset)[0]

    def check(data):
        ram[slot : slot + used] = bytes(used)
        steps = iter(_steps(data))

        def write_two():
            for offset, *_, content in itertools.islice(steps, 2):
                at = slot + offset % used
                ram[at : at + len(content[:used])] = content[:used]

        agents = Agents(mailbox.Mailbox(ram, BASE, _waiter(write_two)))
        core = agents.await_first(DOMAIN)
        require(core == CORE, "an agent on a stranger's core")
        asked = (word(mailbox.ASKED) + 1) % (1 << 32)
        outcomes = agents.run(core, BATCH)
        require(
            (word(mailbox.STATE), word(mailbox.ANSWERED)) == (mailbox.READY, asked), "no answer was given"
        )
        sent = list(struct.iter_unpack("<3Q", ram[slot + mailbox.OUTCOMES : slot + used]))
        require(outcomes == sent, "outcomes that were not sent")
        return "accepted"

    def script(number):
        hello = [mailbox.STATE, struct.pack("<3I", mailbox.READY, 0, CORE + 1)]
        outcomes = [mailbox.OUTCOMES, b"".join(ops.OUTCOME.pack(*outcome) for outcome in OUTCOMES)]
        answered = [mailbox.ANSWERED, struct.pack("<I", (number + 1) % (1 << 32))]
        return cbor2.dumps([hello, [mailbox.ASKED, struct.pack("<2I", number, number)], outcomes, answered])

    return Fuzzer([script(0), script((1 << 32) - 1)], _mutate, check, (MachineError,))
