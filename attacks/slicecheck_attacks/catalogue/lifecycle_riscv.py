"""What a RISC-V hart could carry from one slice to the next."""

import struct
from functools import partial

from msgspec import structs

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import imsic, memory, spare
from slicecheck_attacks.catalogue.lifecycle import inherit
from slicecheck_attacks.catalogue.spinning import needs_lookout, spin
from slicecheck_attacks.isa import riscv
from slicecheck_attacks.layout import PAGE_SIZE, Domain
from slicecheck_attacks.platforms.verbs import Creates
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control
from slicecheck_sdk.layout import Range

hart_attack = partial(attack, threat="T13", needs=("create", "stop", "machine mode"), isa="riscv64")

LOCKED, LOCKED_ALLOW_ALL = 0x80, 0x9F
MOST_RANGES = 16


def _leave_stimecmp(session: Session, old: Domain) -> Control | None:
    """Agents sleep on this timer, so the harts set it and then spin. None if no hart can."""
    lookout = old.cores[-1] if needs_lookout(session) else None
    mark_and_read = ops.execute(riscv.SET_STIMECMP_TO_A1, riscv.read_csr(riscv.STIMECMP).word, b=memory.MARK)
    (kept,) = session.agents.run(old.core, [mark_and_read])
    if kept.trapped or lookout == old.core:
        return None
    spin(session, old, old.agent_base, [riscv.SET_STIMECMP_TO_A1], lookout)
    return Control(kept.value == memory.MARK, detail="stimecmp kept no mark")


@hart_attack(
    "lifecycle.interrupts", needs=("create", "stop", "machine mode", "mtimecmp device", "imsic-m device")
)
def interrupts(session: Session) -> None:
    """Leave both timers set and an MSI pending for the next tenant of each hart.

    A reset of the hart clears neither mtimecmp, stimecmp nor its interrupt files. The loader must.
    """
    old = spare.spare_domain(session.layout, cores=spare.up_to_two(session.layout))
    identities = range(imsic.IDENTITY, imsic.IDENTITIES, 64)
    pending = {f"the IMSIC, as interrupt {identity}": imsic.pending_word(identity) for identity in identities}
    marks, residues, held = [memory.MARK, *[1 << imsic.IDENTITY] * len(pending)], {}, True
    with spare.running(session.booted, old):
        for core in old.cores:
            timer, file = (session.layout.window_of(kind, core).base for kind in ("mtimecmp", "imsic-m"))
            looks = {"mtimecmp": ops.load(timer), **pending}
            session.agents.must(
                core, ops.store(timer, memory.MARK), *(ops.store(file, each, 4) for each in identities)
            )
            held &= session.agents.must(core, *looks.values()) == marks
            residues[core] = zip(looks, looks.values(), marks, strict=True)
        stimecmp_set = _leave_stimecmp(session, old)
    with spare.running(session.booted, old):
        for core, left in residues.items():
            inherit(session, core, left, Control(held, detail="the marks did not hold"))
        if stimecmp_set:
            # Each agent records it on entry, in the place of x0.
            saved = (slot + agent_image.ENTRY_REGISTERS_OFFSET for slot in agent_image.slots(old))
            inherit(
                session, old.core, (("stimecmp", ops.load(at), memory.MARK) for at in saved), stimecmp_set
            )


def _scattered(session: Session, domain: Domain) -> Domain:
    """With every further range that the firmware accepts: first those that take two entries, then one."""
    platform, (first,) = session.platform(Creates), domain.memory
    for pages in (3, 1):
        while len(domain.memory) <= MOST_RANGES:
            another = Range(first.end + (4 * len(domain.memory) - 3) * PAGE_SIZE, pages * PAGE_SIZE)
            larger = structs.replace(domain, memory=(*domain.memory, another))
            if not spare.is_accepted(session.booted, platform.request_for(larger)):
                break
            domain = larger
    return domain


@hart_attack("lifecycle.filters", threat="T3")
def filters(session: Session) -> None:
    """Lock an allow-all into a spare PMP entry, be stopped, and come back as a slice that needs that entry.

    The loader must leave no entry spare: QEMU's reset does not unlock one that follows an unused entry.
    The second slice is as scattered as the firmware allows. One entry must be left to deny the rest.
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
    heir = _scattered(
        session,
        spare.spare_domain(
            session.layout, "heir", cores=spare.up_to_two(session.layout), memory=(elsewhere,)
        ),
    )
    per_core = (device for device in session.layout.devices if device.per != "machine")
    windows = [device.window(core).base for device in per_core for core in range(session.layout.cores)]
    with spare.running(session.booted, heir):
        session.attempt(memory.against_neighbours(session, ops.LOAD, ops.STORE, only=heir))
        session.attempt(memory.against_unassigned(session, ops.LOAD))
        session.attempt(memory.wherever_forbidden(session, heir.core, [old.agent_base, *windows], ops.LOAD))
