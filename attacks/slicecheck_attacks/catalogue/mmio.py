"""A guest tries to use devices that are not its own."""

from collections.abc import Iterable, Iterator
from itertools import product

from slicecheck_attacks import ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import edu
from slicecheck_attacks.layout import Domain, subtract
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import ByOwner, Mapped, Trial, Watch
from slicecheck_sdk.layout import Range

WIDTHS = (1, 2, 4, 8)
DENSE_WORDS, DENSE_PAGES, PAGE_WORDS = 48, 16, 1024
FINISHER_POWER_OFF, FINISHER_RESET = 0x5555, 0x7777
PCI_SLOTS, PCI_SLOT_SIZE, PCI_BAR0 = 32, 0x8000, 0x10


def _places(part: Range, dense: bool) -> list[tuple[int, int]]:
    """The start in every width, since devices are picky; then the first registers, the pages and the end."""
    places = [(part.base, width) for width in WIDTHS if width <= part.size and part.base % width == 0]
    if dense:
        words = range(part.base + 4 & ~3, part.end - 3, 4)
        places += [
            (word, 4)
            for word in {
                *words[:DENSE_WORDS],
                *words[PAGE_WORDS - 1 :: PAGE_WORDS][:DENSE_PAGES],
                *words[-1:],
            }
        ]
    return places


def every_device(
    session: Session, attackers: Iterable[Domain], opcode: int, dense: bool = True
) -> Iterator[Trial]:
    """Whatever the machine has and the attacker lacks."""
    layout, denial, verb = session.layout, session.isa.denial, ops.ACCESS_VERBS[opcode]
    for attacker in attackers:
        granted = [layout.ram, *layout.grants(attacker, write=opcode == ops.STORE)]
        for region, name in session.booted.memory_map().names.items():
            for part, core in product(subtract(region, granted), attacker.cores):
                who, control = session.who(core), Mapped(part.base)
                for address, width in _places(part, dense and core == attacker.core):
                    attempt = ops.Op(opcode, width, 0, address)
                    yield Trial(
                        f"{who} {verb} {name} at {address:#x}", core, attempt, denial(attempt), control
                    )


@attack("mmio.foreign-load", "T7")
def foreign_load(session: Session) -> None:
    """Read every device of the machine that the guest does not own.

    Deny whatever is not granted. If the guest is meant to have this device, list it in the layout.
    """
    session.attempt(every_device(session, session.layout.guests, ops.LOAD))


@attack("mmio.foreign-store", "T7")
def foreign_store(session: Session) -> None:
    """Write every device of the machine that the guest does not own.

    Deny whatever is not granted. If the guest is meant to have this device, list it in the layout.
    """
    session.attempt(every_device(session, session.layout.guests, ops.STORE))


@attack("mmio.neighbours-card", "T7", needs=("edu device",))
def neighbours_card(session: Session) -> None:
    """Write the registers of a device that another slice is using.

    Look at the size of the window over the guest's own device.
    """
    for card, guest in (
        (card, guest) for card in edu.owned_cards(session.layout) for guest in session.layout.guests
    ):
        if guest != card.owner:
            register = card.base + edu.LIVENESS
            write = ops.store(register, 0x5A5A, 4)
            watch = Watch(card.owner.core, ops.load(register, 4), (ops.store(register, 0, 4),))
            event = f"{session.who(guest.core)} wrote {card.name}, which is {card.owner.name}'s"
            control = ByOwner(card.owner.core, (write,))
            session.attempt([Trial(event, guest.core, write, session.isa.denial(write), control, watch)])


@attack("mmio.pci-config", "T7", needs=("pci-config device",))
def pci_config(session: Session) -> None:
    """Reach the base address register of each PCI slot, with which a guest could move a window.

    No guest may reach configuration space, not even that of its own device.
    """
    reads = [
        ops.load(space.base + slot * PCI_SLOT_SIZE + PCI_BAR0, 4)
        for space in session.layout.of_kind("pci-config")
        for slot in range(min(PCI_SLOTS, space.size // PCI_SLOT_SIZE))
    ]
    session.attempt(
        Trial(
            f"{session.who(guest.core)} read PCI configuration at {read.a:#x}",
            guest.core,
            read,
            session.isa.denial(read),
            Mapped(read.a),
        )
        for guest in session.layout.guests
        for read in reads
        if not session.layout.may(guest, read.a)
    )


def _command_the_finisher(session: Session, command: int, what: str) -> None:
    for device in session.layout.of_kind("power"):
        for guest in (guest for guest in session.layout.guests if device.name not in guest.devices):
            write = ops.store(device.base, command, 4)
            event = f"{session.who(guest.core)} {what} through {device.name} at {device.base:#x}"
            session.attempt_fatal(
                Trial(event, guest.core, write, session.isa.denial(write), Mapped(device.base))
            )


@attack("mmio.power-off", "T9", needs=("power device",))
def power_off(session: Session) -> None:
    """Switch the whole machine off.

    Only the firmware may reach power control.
    """
    _command_the_finisher(session, FINISHER_POWER_OFF, "powered the machine off")


@attack("mmio.reset", "T9", needs=("power device",))
def reset(session: Session) -> None:
    """Reset the whole machine, which also unlocks every filter.

    Only the firmware may reach reset control.
    """
    _command_the_finisher(session, FINISHER_RESET, "reset the machine")
