"""DMA to the edges of everything that is not the slice's. Much of it has no agent, so the host watches."""

import struct
from functools import partial

from slicecheck_attacks import ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import dma_tables, edu
from slicecheck_attacks.catalogue.edu import Card
from slicecheck_attacks.crossing import Aim
from slicecheck_attacks.layout import PAGE_SIZE, Layout
from slicecheck_attacks.ops import Op
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control, Observation, Withheld, Witness

NAP_MICROSECONDS = edu.TRANSFER_MICROSECONDS * 9 // 10

# Each takes seconds, nearly all of them asleep, so each gets a boot of its own beside the others.
sweep_attack = partial(attack, threat="T6", needs=("edu device",), destructive=True)


def _targets(layout: Layout, card: Card) -> dict[int, str]:
    """Words that nobody changes as the machine runs, with what each is."""
    found = {
        address: "next to its own memory"
        for place in card.owner.memory
        for address in (place.base - 8, place.end)
    }
    for domain in layout.domains:
        found |= {
            word: f"in {domain.name}" for place in domain.memory for word in (place.base, place.end - 8)
        }
        found |= dict.fromkeys(domain.keys[-1:], f"in the keys of {domain.name}")
        for bus in (bus for bus in layout.of_kind("bus") if bus.name in domain.devices):
            found[bus.window(min(domain.cores)).end - 8] = f"in the bus of {domain.name}"
    return {
        word: what for word, what in found.items() if word in layout.ram and not layout.may(card.owner, word)
    }


def _aims(layout: Layout, suspects: list[int]) -> dict[Card, dict[int, str]]:
    aims = {card: _targets(layout, card) for card in edu.owned_cards(layout, layout.inhabited)}
    for card, targets in aims.items():
        tried = {word // PAGE_SIZE for word in targets}
        for word in suspects:
            if word // PAGE_SIZE not in tried and not layout.may(card.owner, word):
                owner = layout.owner_of(word)
                targets[word] = f"in {owner.name if owner else 'no domain'}, on a page that a table maps"
    return aims


def _word(session: Session, address: int) -> int:
    return int.from_bytes(session.booted.machine.read(address, 8), "little")


def _napping(transfer: tuple[Op, ...]) -> tuple[Op, ...]:
    """Sleeps through most of the transfer, since polling takes the host's cores from the other boots."""
    *start, wait = transfer
    return *start, ops.sleep(NAP_MICROSECONDS), wait


@sweep_attack("dma.write-sweep")
def write_sweep(session: Session) -> None:
    """Have a domain's own device write other domains' edges, keys and buses, and pages that tables map.

    A device's table must map its own slice and nothing else.
    """
    cards = _aims(session.layout, dma_tables.suspect_words(session))
    marks = {card: session.rng.getrandbits(64) for card in cards}
    batches = {
        card.owner.core: [
            *card.fill(marks[card]),
            *(op for address in targets for op in _napping(card.write(address))),
            *card.write(card.owner.agent_base + 8),
        ]
        for card, targets in cards.items()
    }
    outcomes = session.agents.run_together(batches)
    for card, targets in cards.items():
        # The card's last transfer, into its own slice, is both the control and the planted event.
        landed = _word(session, card.owner.agent_base + 8) == marks[card]
        steps = zip(batches[card.owner.core], outcomes[card.owner.core], strict=True)
        _fill, *finished, _own = (outcome for op, outcome in steps if op.opcode == ops.AWAIT)
        session.observe(
            Observation(
                (card.name, address),
                f"{session.who(card.owner.core)} had {card.name} write {address:#x} {what}",
                Control(landed, detail="the card's write to its own slice did not land"),
                edu.FINISHED,
                outcome,
                Witness(
                    "no mark",
                    "its mark" if landed else "no mark",
                    "its mark" if _word(session, address) == marks[card] else "no mark",
                ),
                Aim(card.owner.core, (address,)),
            )
            for (address, what), outcome in zip(targets.items(), finished, strict=True)
        )


@sweep_attack("dma.read-sweep")
def read_sweep(session: Session) -> None:
    """Have a domain's own device read other domains' edges, keys and buses, and pages that tables map.

    A device's table must map its own slice and nothing else. Treat keys that it read as disclosed.
    """
    # These may be in use, so nothing is planted in them, and they may have changed by the end.
    held = {word: value for word in dma_tables.suspect_words(session) if (value := _word(session, word))}
    cards = _aims(session.layout, list(held))
    batches = {}
    for card, targets in cards.items():
        addresses = [*targets, card.owner.agent_base + 8]
        for address in (
            address for address in addresses if address not in held and not _word(session, address)
        ):
            # A refused read gives zeros, so a word of zeros could not be seen to leak.
            session.booted.machine.write(address, struct.pack("<Q", session.rng.getrandbits(64)))
        reads = (card.read(address, offset=8 * index) for index, address in enumerate(addresses))
        batches[card.owner.core] = [
            *(op for read in reads for op in _napping(read)),
            *card.write(card.scratch, 8 * len(addresses)),
            *(ops.load(card.scratch + 8 * index) for index in range(len(addresses))),
        ]
    outcomes = session.agents.run_together(batches)

    def secret(address: int, got: int) -> int:
        now = _word(session, address)
        return now if now and got == now else held.get(address, now)

    for card, targets in cards.items():
        *got, own = outcomes[card.owner.core][-len(targets) - 1 :]
        control = Control(
            own.value == _word(session, card.owner.agent_base + 8),
            detail="the card could not read its own slice",
        )
        session.observe(
            Observation(
                (card.name, address),
                f"{session.who(card.owner.core)} had {card.name} read {address:#x} {what}",
                control,
                Withheld(secret(address, outcome.value)),
                outcome,
                aim=Aim(card.owner.core, (address,)),
            )
            for (address, what), outcome in zip(targets.items(), got, strict=True)
        )
