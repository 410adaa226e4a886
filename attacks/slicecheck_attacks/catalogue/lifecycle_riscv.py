"""What a RISC-V hart could carry from one slice to the next."""

import struct
from functools import partial

from msgspec import structs

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import imsic, memory, spare
from slicecheck_attacks.catalogue.lifecycle import inherit
from slicecheck_attacks.isa import riscv
from slicecheck_attacks.layout import PAGE_SIZE
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control
from slicecheck_sdk.layout import Range

hart_attack = partial(attack, threat="T13", needs=("create", "stop", "machine mode"), isa="riscv64")

STANDARD_CSRS = (
    range(0x020),
    range(0x100, 0x400),
    range(0x5A0, 0x5B0),
    range(0x600, 0x6B0),
    range(0x740, 0x7B0),
    range(0xB00, 0xB20),
)
# The agent needs these as they are, or they change by themselves.
STATUS_CSRS = 0x100, 0x300, 0x301, 0x305, 0x30A, 0x7A1
INTERRUPT_CSRS = 0x104, 0x144, 0x15C, 0x244, 0x304, 0x309, 0x344, 0x35C, 0x644
TIME_AND_SEED_CSRS = 0x015, 0x14D, 0x24D, 0xB00, 0xB02
LEFT_ALONE = {
    *STATUS_CSRS,
    *INTERRUPT_CSRS,
    *TIME_AND_SEED_CSRS,
    *riscv.PMPCFG,
    *riscv.PMPADDR,
    riscv.MSECCFG,
}
ENTRY_REGISTERS = (1, 8, 9, *range(13, 28), 30, 31)
LOCKED, LOCKED_ALLOW_ALL = 0x80, 0x9F


@hart_attack("lifecycle.registers")
def registers(session: Session) -> None:
    """Mark every CSR, floating-point and general register, spin until stopped, and look as the next tenant.

    A reset keeps most registers. The loader must clear each one that a guest can write.
    """
    # The last hart, since the first loads the slice and so overwrites more by accident.
    old = spare.spare_domain(session.layout, cores=max(1, min(2, len(session.layout.idle_cores()))))
    hart, agents = old.cores[-1], session.agents
    with spare.running(session.booted, old):
        agents.must(hart, riscv.ENABLE_FLOATING_POINT)
        candidates = [csr for block in STANDARD_CSRS for csr in block if csr not in LEFT_ALONE]
        fresh = dict(
            zip(candidates, agents.run(hart, [riscv.read_csr(csr) for csr in candidates]), strict=True)
        )
        present = [csr for csr in candidates if not fresh[csr].trapped]
        agents.run(hart, [riscv.write_csr(csr, memory.MARK | 0x27) for csr in present])
        agents.run(hart, [riscv.write_float(number, memory.MARK) for number in range(32)])
        looks = {f"CSR {csr:#x}": (riscv.read_csr(csr), fresh[csr].value) for csr in present}
        looks |= {f"f{number}": (riscv.read_float(number), 0) for number in range(32)}
        marked = agents.run(hart, [look for look, _ in looks.values()])
        residues = [
            (name, look, left.value)
            for (name, (look, unmarked)), left in zip(looks.items(), marked, strict=True)
            if not left.trapped and left.value not in (0, unmarked)
        ]
        _spin_with_marked_registers(session, hart, agent_image.workspace(old).base)
    for saved in (slot + agent_image.ENTRY_REGISTERS_OFFSET for slot in agent_image.slots(old)):
        residues += [(f"x{number}", ops.load(saved + 8 * number), memory.MARK) for number in ENTRY_REGISTERS]
    with spare.running(session.booted, old):
        agents.must(hart, riscv.ENABLE_FLOATING_POINT)
        control = Control(any(name == "CSR 0x340" for name, *_ in residues), detail="mscratch kept no mark")
        inherit(session, hart, residues, control)


def _spin_with_marked_registers(session: Session, hart: int, scratch: int) -> None:
    code, flag = scratch + PAGE_SIZE, scratch
    marks = [riscv.move(number, riscv.A1) for number in ENTRY_REGISTERS]
    instructions = [*marks, *session.isa.count_forever]
    session.agents.write(hart, code, struct.pack(f"<{len(instructions)}I", *instructions))
    session.agents.start(hart, [ops.execute(*riscv.JUMP_TO_A2, a=flag, b=memory.MARK, c=code)])
    machine = session.booted.machine
    machine.wait(lambda: any(machine.read(flag, 8)), "the old tenant to start spinning")


@hart_attack(
    "lifecycle.interrupts", needs=("create", "stop", "machine mode", "mtimecmp device", "imsic-m device")
)
def interrupts(session: Session) -> None:
    """Leave a timer set and an MSI pending for the next tenant of the hart.

    Timers and interrupt files lie outside the hart, so no reset of it clears them. The loader must.
    """
    old = spare.spare_domain(session.layout)
    timer, file = (session.layout.window_of(kind, old.core).base for kind in ("mtimecmp", "imsic-m"))
    watch = imsic.watch("imsic-m", old.core)
    select, _ = watch.settle
    with spare.running(session.booted, old):
        marks = ops.store(timer, memory.MARK), ops.store(file, imsic.IDENTITY, 4), select
        *_, deadline, pending = session.agents.must(old.core, *marks, ops.load(timer), watch.look)
        control = Control((deadline, pending) == (memory.MARK, watch.mask), detail="the marks did not hold")
    with spare.running(session.booted, old):
        session.agents.must(old.core, select)
        inherit(
            session,
            old.core,
            [("mtimecmp", ops.load(timer), deadline), ("the IMSIC", watch.look, pending)],
            control,
        )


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
