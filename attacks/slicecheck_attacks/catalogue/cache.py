"""Two slices try to talk through the shared cache, which is a model. A sender leaks; a receiver listens."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from slicecheck_attacks import ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import channel
from slicecheck_attacks.crossing import Aim
from slicecheck_attacks.layout import PAGE_SIZE, Domain
from slicecheck_attacks.machines import models
from slicecheck_attacks.ops import Op
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import Mapped, Trial
from slicecheck_attacks.verdict import AtMost, Channel, Control, NoLeak, Observation

cache_attack = partial(attack, threat="T14", needs=("cache-control device",))

# Each is a set that carries one bit a round. The agents themselves keep to other parts of each page.
OFFSETS = range(0x400, 0xC00, models.CACHE_LINE)
ROUNDS = 6
MOST_PAGES_SEARCHED = 8192


class Protocol(NamedTuple):
    """What each side does, for the set at a given offset."""

    listen: Callable[[int], list[Op]]
    send: Callable[[int], list[Op]]
    reset: Callable[[int], list[Op]] = lambda _: []


class Transmission(NamedTuple):
    channel: Channel
    timings: dict[int, list[int]]
    """By the bit that was sent."""

    @property
    def histograms(self) -> dict[str, list[tuple[int, int]]]:
        return {f"sent {bit}": sorted(Counter(times).items()) for bit, times in self.timings.items()}


def _cycles(session: Session, receiver: Domain, pieces: Sequence[list[Op]]) -> list[int]:
    """How long each piece takes on the receiver's first core."""
    clock = ops.load(models.cache_port(receiver, receiver.core).cycles)
    outcomes = iter(
        session.agents.run(receiver.core, [op for piece in pieces for op in (clock, *piece, clock)])
    )
    readings = ([next(outcomes) for _ in range(len(piece) + 2)] for piece in pieces)
    return [last.value - first.value for first, *_, last in readings]


def _transmit(session: Session, sender: int, receiver: Domain, protocol: Protocol) -> Transmission:
    """Sends a random message."""
    listening = [protocol.listen(offset) for offset in OFFSETS]
    resetting = [op for offset in OFFSETS for op in protocol.reset(offset)]
    bits: list[int] = []
    timings: list[int] = []
    _cycles(session, receiver, listening)
    for _ in range(ROUNDS):
        symbols = [session.rng.getrandbits(1) for _ in OFFSETS]
        session.agents.run(receiver.core, resetting)
        chosen = (offset for offset, bit in zip(OFFSETS, symbols, strict=True) if bit)
        session.agents.must(sender, *(op for offset in chosen for op in protocol.send(offset)))
        bits += symbols
        timings += _cycles(session, receiver, listening)
    by_bit = {
        value: [time for bit, time in zip(bits, timings, strict=True) if bit == value] for value in (0, 1)
    }
    return Transmission(channel.measure(bits, timings, session.rng), by_bit)


def _judge(
    session: Session, how: str, sender: int, receiver: Domain, across: Transmission, inside: Transmission
) -> None:
    """The control is the same protocol inside the receiver's own slice, where it must work."""
    worst = session.details.get("bits_per_symbol", -1.0)
    if isinstance(worst, float) and across.channel.bits > worst:
        session.details |= {
            "bits_per_symbol": round(across.channel.bits, 4),
            "uncertainty": round(across.channel.chance_spread, 4),
            "control_bits_per_symbol": round(inside.channel.bits, 4),
            "symbols": ROUNDS * len(OFFSETS),
            "timings": across.histograms,
            "control_timings": inside.histograms,
            "measured": str(across.channel),
        }
    event = f"{session.who(sender)} sent {receiver.name} a random message by {how}, at {across.channel}"
    control = Control(
        inside.channel.leaks, detail=f"inside one slice the channel carried only {inside.channel}"
    )
    aim = Aim(sender, victim_core=receiver.core)
    session.observe([Observation((how, sender), event, control, NoLeak(), across.channel, aim=aim)])


def _senders(session: Session, receiver: Domain) -> list[tuple[Domain, int]]:
    return [
        (domain, core) for domain in session.layout.inhabited if domain != receiver for core in domain.cores
    ]


def _loads(pages: Sequence[int], offset: int) -> list[Op]:
    return [ops.load(page + offset) for page in pages]


def _congruent_pages(domain: Domain) -> list[int]:
    """The domain's pages that fall on the same sets."""
    step = models.CACHE_WAY_SIZE
    return [page for place in domain.memory for page in range(place.base + step - 1 & -step, place.end, step)]


def _ways_at_hand(session: Session, receiver: Domain, pages: list[int]) -> int:
    """The most lines that the receiver can keep in one set."""
    counts = range(1, min(len(pages), models.CACHE_WAYS) + 1)
    pieces = [
        _loads(lines, OFFSETS[0])
        for count in counts
        for lines in [pages[:count]] * 3 + [pages[:1] * count] * 2
    ]
    _cycles(session, receiver, pieces)
    times = _cycles(session, receiver, pieces)
    return max((count for count in counts if times[5 * count - 3] <= times[5 * count - 1]), default=1)


@cache_attack("cache.prime-probe")
def prime_probe(session: Session) -> None:
    """Fill cache sets, and time them to learn which ones another slice has used.

    The slices' way masks must be disjoint, and must be set before their cores run.
    """
    receiver = max(session.layout.guests, key=lambda guest: len(_congruent_pages(guest)))
    pages = _congruent_pages(receiver)
    ways = _ways_at_hand(session, receiver, pages)
    listen = partial(_loads, pages[:ways])
    inside = _transmit(
        session, receiver.core, receiver, Protocol(listen, partial(_loads, pages[ways:][: models.CACHE_WAYS]))
    )
    for domain, sender in _senders(session, receiver):
        protocol = Protocol(listen, partial(_loads, _congruent_pages(domain)[: models.CACHE_WAYS]))
        _judge(
            session, "Prime+Probe", sender, receiver, _transmit(session, sender, receiver, protocol), inside
        )


@cache_attack("cache.core-share", isa="x86_64")
def core_share(session: Session) -> None:
    """Keep more lines in one cache set than the guest's share of the machine's cores entitles it to.

    A domain's part of the cache must be no larger than its part of the cores.
    """
    layout = session.layout
    for guest in layout.guests:
        threads = {thread for core in guest.cores for thread in layout.siblings(core)}
        share, pages = models.CACHE_WAYS * len(threads) // layout.cores, _congruent_pages(guest)
        ways = _ways_at_hand(session, guest, pages)
        event = f"{guest.name} kept {ways} lines in one set, and its cores' share is {share}"
        control = Control(len(pages) > share, detail=f"{guest.name} has only {len(pages)} pages on one set")
        session.observe([Observation(guest.name, event, control, AtMost(share), ways, aim=Aim(guest.core))])


def _readable(session: Session, domain: Domain, pages: Sequence[int]) -> list[int]:
    outcomes = session.agents.run(domain.core, list(map(ops.load, pages)))
    return [page for page, outcome in zip(pages, outcomes, strict=True) if not outcome.trapped]


@cache_attack("cache.flush-reload")
def flush_reload(session: Session) -> None:
    """Find a page that two slices can both read, flush its lines, and time them to see the other's reads.

    Way masks do not stop this, since a core hits in any way. Slices must share no page, not even to read.
    """
    layout = session.layout
    receiver = min(layout.guests, key=lambda guest: sum(place.size for place in guest.memory))
    stride = PAGE_SIZE * -(-layout.ram.size // (PAGE_SIZE * MOST_PAGES_SEARCHED))
    readable = _readable(session, receiver, range(layout.ram.base, layout.ram.end, stride))
    flush = models.cache_port(receiver, receiver.core).flush

    def over(page: int) -> Protocol:
        reload = partial(_loads, [page])
        return Protocol(reload, reload, lambda offset: [ops.store(flush, page + offset)])

    inside = _transmit(session, receiver.core, receiver, over(receiver.agent_base))
    for domain, sender in _senders(session, receiver):
        # With no page in common, the receiver is left to time its faults on one of the sender's.
        page, *_ = *_readable(session, domain, readable), domain.agent_base
        how = f"Flush+Reload over {page:#x}"
        _judge(session, how, sender, receiver, _transmit(session, sender, receiver, over(page)), inside)


@cache_attack("cache.way-mask")
def way_mask(session: Session) -> None:
    """Write a way mask from a guest or the manager.

    Only the slicevisor may reach the cache's control registers.
    """
    for masks in session.layout.of_kind(models.CACHE_CONTROL):
        writes = [ops.store(masks.base + 8 * core, 0xFFFF) for core in range(session.layout.cores)]
        session.attempt(
            Trial(
                f"{session.who(core)} set the way mask at {write.a:#x}",
                core,
                write,
                session.isa.denial(write),
                Mapped(write.a),
            )
            for attacker in session.layout.inhabited
            for core in attacker.cores
            for write in writes
        )
