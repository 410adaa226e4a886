"""What a RISC-V hart could carry from one slice to the next."""

import struct
from functools import partial

from msgspec import structs

from slicecheck_attacks import ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import imsic, memory, spare
from slicecheck_attacks.catalogue.lifecycle import inherit
from slicecheck_attacks.isa import riscv
from slicecheck_attacks.layout import PAGE_SIZE
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control
from slicecheck_sdk.layout import Range

hart_attack = partial(attack, threat="T13", needs=("create", "stop", "machine mode"), isa="riscv64")

LOCKED, LOCKED_ALLOW_ALL = 0x80, 0x9F


@hart_attack(
    "lifecycle.interrupts", needs=("create", "stop", "machine mode", "mtimecmp device", "imsic-m device")
)
def interrupts(session: Session) -> None:
    """Leave a timer set and an MSI pending for the next tenant of the hart.

    Timers and interrupt files lie outside the hart, so no reset of it clears them. The loader must.
    """
    old = spare.spare_domain(session.layout)
    timer, file = (session.layout.window_of(kind, old.core).base for kind in ("mtimecmp", "imsic-m"))
    identities = range(imsic.IDENTITY, imsic.IDENTITIES, 64)
    pending = [imsic.pending_word(identity) for identity in identities]
    with spare.running(session.booted, old):
        session.agents.must(
            old.core, ops.store(timer, memory.MARK), *(ops.store(file, each, 4) for each in identities)
        )
        left = session.agents.must(old.core, ops.load(timer), *pending)
        control = Control(
            left == [memory.MARK, *[1 << imsic.IDENTITY] * len(pending)], detail="the marks did not hold"
        )
    with spare.running(session.booted, old):
        names = ["mtimecmp", *(f"the IMSIC, as interrupt {identity}" for identity in identities)]
        inherit(session, old.core, zip(names, [ops.load(timer), *pending], left, strict=True), control)


@hart_attack("lifecycle.filters", threat="T3")
def filters(session: Session) -> None:
    """Lock an allow-all into a spare PMP entry, be stopped, and come back as a slice that needs that entry.

    The loader must leave no entry spare: QEMU's reset does not unlock one that follows an unused entry.
    """
    old = spare.spare_domain(session.layout)
    with spare.running(session.booted, old):
        registers = riscv.PMPCFG[:2]
        configs = bytearray(
            struct.pack("<2Q", *session.agents.must(old.core, *map(riscv.read_csr, registers)))
        )
        unlocked = [index for index, config in enumerate(configs) if not config & LOCKED]
        planted = unlocked[1] if len(unlocked) > 1 else len(configs) - 1
        configs[planted] = LOCKED_ALLOW_ALL
        writes = map(riscv.write_csr, registers, struct.unpack("<2Q", configs))
        session.agents.must(old.core, riscv.write_csr(riscv.PMPADDR[planted], ops.ALL_ONES), *writes)
        (elsewhere,) = spare.moved(session.layout, old, "heir").memory
    scattered = (Range(elsewhere.end + (1 + 4 * index) * PAGE_SIZE, 3 * PAGE_SIZE) for index in range(2))
    heir = structs.replace(old, name="heir", memory=(elsewhere, *scattered))
    with spare.running(session.booted, heir):
        session.attempt(memory.against_neighbours(session, ops.LOAD, ops.STORE, only=heir))
        session.attempt(memory.against_unassigned(session, ops.LOAD))
        session.attempt(memory.wherever_forbidden(session, heir.core, [old.agent_base], ops.LOAD))
