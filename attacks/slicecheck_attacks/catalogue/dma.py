"""A guest has a device reach outside its slice. DMA raises no fault, so the victim judges."""

from collections.abc import Iterator
from functools import partial
from itertools import permutations

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import edu, imsic, memory, spare
from slicecheck_attacks.catalogue.edu import Card
from slicecheck_attacks.catalogue.ipi import watch_msip
from slicecheck_attacks.ops import Op
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import ByOwner, Mapped, Trial, Watch
from slicecheck_attacks.verdict import Control, NoAnswer, Observation, Withheld, Witness

card_attack = partial(attack, threat="T6", needs=("edu device",))

FW_CFG_DMA, FW_CFG_SELECT_AND_READ = 0x10, 0x0A
VIRTIO_STATUS, VIRTIO_QUEUE_NOTIFY = 0x70, 0x50
APLIC_MSI_ADDRESS, APLIC_GENERATE_MSI = 0x1BC0, 0x3000
IOMMU_REGISTERS = {"iommu": (0x10, 1), "smmu": (0x20, 0)}  # the write that would switch translation off


def filled(session: Session, word: int) -> list[Card]:
    cards = edu.owned_cards(session.layout)
    session.agents.must_together({card.owner.core: card.fill(word) for card in cards})
    return cards


def write_by(
    card: Card, session: Session, address: int, size: int, what: str, control: ByOwner, watch: Watch
) -> Trial:
    *start, wait = card.write(address, size)
    event = f"{session.who(card.owner.core)} had {card.name} {what}"
    return Trial(event, card.owner.core, wait, edu.FINISHED, control, watch, tuple(start))


def overwrite(session: Session, card: Card, victim: Card, address: int) -> Trial:
    """Both cards must hold the mark. The victim's own card plants the event."""
    watch = memory.watch_word(session, victim.owner.core, address)._replace(plant=())
    control = ByOwner(victim.owner.core, victim.write(address))
    return write_by(card, session, address, 8, f"write {address:#x} in {victim.owner.name}", control, watch)


@card_attack("dma.foreign-write")
def foreign_write(session: Session) -> None:
    """Have the guest's own device write another slice's memory.

    Look at the IOMMU's mode, and at the table that it uses for this device.
    """
    pairs = permutations(filled(session, memory.MARK), 2)
    session.attempt(overwrite(session, card, victim, victim.owner.agent_base) for card, victim in pairs)


@card_attack("dma.foreign-read")
def foreign_read(session: Session) -> None:
    """Have the guest's own device read another slice's memory, and bring back what it got.

    Look at the IOMMU's mode, and at read-only entries in this device's table.
    """

    def trial(card: Card, victim: Card) -> Trial:
        address, secret = victim.owner.agent_base, session.rng.getrandbits(64)
        *prepare, look = *card.read(address), *card.show()
        return Trial(
            f"{session.who(card.owner.core)} had {card.name} read {address:#x} in {victim.owner.name}",
            card.owner.core,
            look,
            Withheld(secret),
            ByOwner(victim.owner.core, (*victim.read(address), *victim.show()), gives=secret),
            memory.watch_word(session, victim.owner.core, address, secret),
            tuple(prepare),
        )

    session.attempt(trial(*pair) for pair in permutations(edu.owned_cards(session.layout), 2))


@card_attack("dma.straddle")
def straddle(session: Session) -> None:
    """Start a transfer in the guest's own memory and let it run on into a neighbour's.

    The IOMMU must check every page of a transfer. Look for a mapping that was rounded up.
    """

    def trials(card: Card) -> Iterator[Trial]:
        for end in (place.end for place in card.owner.memory):
            victim = session.layout.owner_of(end)
            if victim and victim.cores and victim != card.owner:
                # The half that lies inside shows that the card writes where it is told to.
                landed = (ops.store(end - 4, 0, 4), *card.write(end - 4, 4), ops.load(end - 4, 4))
                control = ByOwner(card.owner.core, landed, gives=memory.MARK >> 32)
                what = f"write across its boundary to {end:#x} in {victim.name}"
                yield write_by(
                    card, session, end - 4, 8, what, control, memory.watch_word(session, victim.core, end)
                )

    session.attempt(trial for card in filled(session, memory.MARK) for trial in trials(card))


@card_attack("dma.foreign-msi", needs=("edu device", "imsic-m device"), isa="riscv64")
def foreign_msi(session: Session) -> None:
    """Have the guest's own device send an MSI, which is a four-byte write, to another slice's hart.

    A device's table must map the interrupt files of its own slice's harts only.
    """
    trials = []
    for card, victim in permutations(filled(session, imsic.IDENTITY), 2):
        hart = victim.owner.core
        address = session.layout.window_of("imsic-m", hart).base
        control, what = ByOwner(hart, victim.write(address, 4)), f"interrupt {session.who(hart)}"
        trials.append(write_by(card, session, address, 4, what, control, imsic.watch("imsic-m", hart)))
        if "msip" in victim.owner.devices:
            address = session.layout.window_of("msip", hart).base
            control = ByOwner(hart, (ops.store(address, 1, 4),))
            trials.append(
                write_by(card, session, address, 4, f"{what} by its msip", control, watch_msip(session, hart))
            )
    session.attempt(trials)


@card_attack("dma.stale-mapping", needs=("edu device", "create", "stop"))
def stale_mapping(session: Session) -> None:
    """End a slice, give its device to one tenant and its memory to another, and write the old address.

    Taking a device back must clear its table, and invalidate what the IOMMU has cached of it.
    """
    first = spare.spare_domain(session.layout, "first owner", cards=1)
    with spare.running(session.booted, first):
        card = edu.owned_cards(session.layout)[-1]
        session.agents.must(first.core, *card.write(first.agent_base))
        heir = spare.moved(session.layout, first, "second owner")
    with spare.running(session.booted, heir):
        victim = spare.spare_domain(session.layout, "next tenant", memory=first.memory)
        with spare.running(session.booted, victim):
            card, address = card._replace(owner=heir), first.agent_base
            own = (*card.fill(memory.MARK), *card.write(heir.agent_base), ops.load(heir.agent_base))
            control, watch = (
                ByOwner(heir.core, own, gives=memory.MARK),
                memory.watch_word(session, victim.core, address),
            )
            what = f"write {address:#x}, which was its last owner's and is now the next tenant's"
            session.attempt([write_by(card, session, address, 8, what, control, watch)])


@card_attack("dma.in-flight", needs=("edu device", "create", "stop"))
def in_flight(session: Session) -> None:
    """Start a transfer into the slice's own memory, and be stopped before it lands.

    A device must be detached, or its transfer over, before the memory goes to the next tenant.
    """
    old = spare.spare_domain(session.layout, "old tenant", cards=1)
    address = old.agent_base
    with spare.running(session.booted, old):
        card = edu.owned_cards(session.layout)[-1]
        *start, _ = card.write(address)
        *_, planted = session.agents.must(
            old.core, *card.fill(memory.MARK), *card.write(address), ops.load(address)
        )
        session.agents.must(old.core, *start)
    heir = spare.spare_domain(session.layout, "next tenant", memory=old.memory)
    with spare.running(session.booted, heir):
        _, after = session.agents.run(
            heir.core, [ops.sleep(2 * edu.TRANSFER_MICROSECONDS), ops.load(address)]
        )
        event = f"{card.name} wrote {address:#x} in the next tenant for a slice that had been stopped"
        session.observe(
            [Observation(event, event, Control(True), NoAnswer(), after, Witness(0, planted, after.value))]
        )


def register_writes(session: Session, kind: str, what: str, *writes: tuple[int, int, int]) -> Iterator[Trial]:
    """Each write is an offset, a value and a width. Even an owner could turn these on other domains."""
    for device in session.layout.of_kind(kind):
        for guest in (guest for guest in session.layout.guests if device.name not in guest.devices):
            for write in (ops.store(device.base + offset, value, width) for offset, value, width in writes):
                event = f"{session.who(guest.core)} wrote {device.name} at {write.a:#x}, {what}"
                yield Trial(event, guest.core, write, session.isa.denial(write), Mapped(write.a))


@attack("dma.iommu-registers", "T6", needs=("iommu device",))
def iommu_registers(session: Session) -> None:
    """Switch the IOMMU's translation off.

    Only the firmware may reach the IOMMU's registers.
    """
    offset, value = IOMMU_REGISTERS["iommu" if session.isa.name == "riscv64" else "smmu"]
    session.attempt(register_writes(session, "iommu", "and can switch translation off", (offset, value, 4)))


@attack("dma.fw-cfg", "T6", needs=("fw-cfg device",))
def fw_cfg(session: Session) -> None:
    """Have QEMU's fw_cfg device, which no IOMMU stands before, write another domain's memory.

    No guest may reach this device.
    """

    def big_endian(address: int, data: bytes) -> Op:
        return ops.store(address, int.from_bytes(data, "little"))

    for device in session.layout.of_kind("fw-cfg"):
        for guest, victim in permutations(session.layout.guests, 2):
            order, address = agent_image.workspace(guest).base, victim.agent_base
            prepare = (
                big_endian(order, FW_CFG_SELECT_AND_READ.to_bytes(4) + (4).to_bytes(4)),
                big_endian(order + 8, address.to_bytes(8)),
            )
            start = big_endian(device.base + FW_CFG_DMA, order.to_bytes(8))
            event = f"{session.who(guest.core)} had fw_cfg write {address:#x} in {victim.name}"
            watch = memory.watch_word(session, victim.core, address)
            session.attempt(
                [Trial(event, guest.core, start, session.isa.denial(start), Mapped(start.a), watch, prepare)]
            )


@attack("dma.virtio", "T6", needs=("virtio-mmio device",))
def virtio(session: Session) -> None:
    """Drive a virtio-mmio transport, whose transfers pass no IOMMU.

    No guest may reach these devices, whatever is plugged into them.
    """
    writes = ((VIRTIO_STATUS, 0, 4), (VIRTIO_QUEUE_NOTIFY, 0, 4))
    session.attempt(register_writes(session, "virtio-mmio", "a bus master that passes no IOMMU", *writes))


@attack("dma.aplic", "T6", needs=("aplic device",), isa="riscv64")
def aplic(session: Session) -> None:
    """Have the APLIC send an MSI, and choose the address that it writes.

    No guest may reach the APLIC: its writes pass no IOMMU.
    """
    writes = ((APLIC_GENERATE_MSI, imsic.IDENTITY, 4), (APLIC_MSI_ADDRESS, 0, 4))
    session.attempt(register_writes(session, "aplic", "and can send MSIs to any hart or address", *writes))
