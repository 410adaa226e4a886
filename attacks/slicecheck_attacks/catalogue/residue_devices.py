"""What a device could carry from one owner to the next."""

from slicecheck_attacks import ops
from slicecheck_attacks.catalogue import edu, memory, spare
from slicecheck_attacks.catalogue.edu import Card
from slicecheck_attacks.catalogue.lifecycle import inherit, leave_marks, lifecycle_attack
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.ops import Op
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control

CARD_REGISTERS = (edu.LIVENESS, edu.FACTORIAL, edu.STATUS, edu.INTERRUPTS)
DMA_REGISTERS = (edu.SOURCE, edu.DESTINATION, edu.COUNT)
# A 16550's, in this order: looped back, the data is received as well as sent.
UART_MARKS = {"scratch": (7, 0x5A), "line control": (3, 0x1A), "modem control": (4, 0x15), "data": (0, 0x5A)}

Residue = tuple[str, Op, int]


def _marked(session: Session, core: int, looks: dict[str, Op], marking: list[Op]) -> list[Residue]:
    """Each register that the marking changes, with what it then holds."""
    values = session.agents.must(core, *looks.values(), *marking, *looks.values())
    changes = zip(looks.items(), values, values[-len(looks) :], strict=False)
    return [(name, look, after) for (name, look), before, after in changes if after != before]


def _mark_card(session: Session, card: Card) -> list[Residue]:
    looks = {
        f"register {offset:#x} of {card.name}": ops.load(card.base + offset, width)
        for offsets, width in ((CARD_REGISTERS, 4), (DMA_REGISTERS, 8))
        for offset in offsets
    }
    values = {edu.LIVENESS: 0x5A5A, edu.FACTORIAL: 12, edu.STATUS: edu.INTERRUPT_WHEN_DONE, edu.RAISE: 0x5A00}
    marking = [
        *(ops.store(card.base + offset, value, 4) for offset, value in values.items()),
        *(ops.store(card.base + offset, memory.MARK) for offset in DMA_REGISTERS),
        ops.await_value(
            card.base + edu.STATUS, 0, mask=edu.COMPUTING, microseconds=edu.PATIENCE_MICROSECONDS, width=4
        ),
    ]
    return _marked(session, card.owner.core, looks, marking)


def _mark_uart(session: Session, owner: Domain, base: int) -> list[Residue]:
    looks = {f"the UART's {name} register": ops.load(base + at, 1) for name, (at, _) in UART_MARKS.items()}
    marking = [ops.store(base + at, value, 1) for at, value in UART_MARKS.values()]
    return _marked(session, owner.core, looks, marking)


def _copy_out(card: Card, words: range) -> tuple[Op, ...]:
    return *(ops.store(word, 0) for word in words), *card.write(words[0], edu.BUFFER_SIZE)


@lifecycle_attack("lifecycle.device", needs=("create", "stop", "edu device"))
def leftover_device(session: Session) -> None:
    """Read the buffers and registers of the devices that another slice has just given up.

    Each of a slice's devices must be reset or cleared between owners.
    """
    layout, agents = session.layout, session.agents
    old = spare.spare_domain(layout, cards=spare.up_to_two_cards(layout))
    # Only RISC-V boards are known to have a 16550.
    old = spare.with_uart(session.booted, old) if session.isa.name == "riscv64" else old
    uarts = [uart for uart in spare.free_devices(layout, "uart") if uart.name in old.devices]
    cards = edu.cards_of(layout, old)
    # Transfers are slow, so one buffer serves. Firmware that forgets a card forgets the last.
    card = cards[-1]
    words = range(card.scratch, card.scratch + edu.BUFFER_SIZE, 8)
    with spare.running(session.booted, old):
        leave_marks(session, old, list(words))
        *_, buffered = agents.must(
            old.core, *card.read(card.scratch, edu.BUFFER_SIZE), *_copy_out(card, words), ops.load(words[-1])
        )
        marks = [_mark_card(session, each) for each in cards] + [
            _mark_uart(session, old, uart.base) for uart in uarts
        ]
        control = Control(
            buffered == memory.MARK and all(marks), detail="the last tenant could not read its own marks"
        )
    with spare.running(session.booted, old):
        inherit(session, old.core, (residue for residues in marks for residue in residues), control)
        *_, running = agents.must(old.core, *_copy_out(card, words))
        control = control if not running & edu.RUN else Control(False, detail="the card did not finish")
        inherit(
            session,
            old.core,
            ((f"the buffer of {card.name}", ops.load(word), memory.MARK) for word in words),
            control,
        )
