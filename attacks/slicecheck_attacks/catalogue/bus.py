"""Raw messages over the slice bus, which the guest library would never send. See the SDK's slice_bus.h."""

import struct

from slicecheck_attacks import ops
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control, Refused
from slicecheck_sdk.layout import Range

TOKEN, EXTEND = 1, 2
REGISTERS = 4
ASKED, ANSWERED, STATUS, REPLY_SIZE, MESSAGE, DATA, REPLY = 12, 16, 20, 24, 32, 40, 2632
PATIENCE_MICROSECONDS = 5_000_000


def window(session: Session, guest: Domain) -> Range:
    for device in session.layout.of_kind("bus"):
        if device.name in guest.devices:
            return device.window(min(guest.cores))
    raise MachineError(f"{guest.name} has no bus")


def ask(session: Session, guest: Domain, operation: int, index: int, data: bytes = b"") -> bytes | Refused:
    bus, agents = window(session, guest), session.agents
    agents.write(guest.core, bus.base + MESSAGE, struct.pack("<II64s", operation, index, data))
    (asked,) = agents.must(guest.core, ops.load(bus.base + ASKED, 4))
    _, answered, status, size = agents.must(
        guest.core,
        ops.store(bus.base + ASKED, asked + 1, 4),
        ops.await_value(
            bus.base + ANSWERED, asked + 1, mask=ops.ALL_ONES, microseconds=PATIENCE_MICROSECONDS, width=4
        ),
        ops.load(bus.base + STATUS, 4),
        ops.load(bus.base + REPLY_SIZE, 4),
    )
    if answered != asked + 1:
        raise MachineError(f"the slicevisor did not answer on the bus of {guest.name}")
    if status:
        return Refused(f"the bus answered with status {status}")
    return agents.read(guest.core, bus.base + REPLY, min(size, bus.size - REPLY))


def control(session: Session, guest: Domain) -> Control:
    """Whether a well-formed message works. It extends the last register, which no tenant here pins."""
    answer = ask(session, guest, EXTEND, REGISTERS - 1)
    return Control(not isinstance(answer, Refused), detail=f"a well-formed message got {answer!r}")
