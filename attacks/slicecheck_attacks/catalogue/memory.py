"""Trials on memory, which the families for every kind of memory protection share."""

from collections.abc import Callable, Iterable, Iterator

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.layout import PAGE_SIZE, Domain
from slicecheck_attacks.ops import Op
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import ByOwner, Mapped, Trial, Watch
from slicecheck_sdk.layout import Range

# Differs in every byte from what a victim keeps there.
MARK = 0x5A5A5A5A5A5A5A5A
KEY_SIZE = 32
WRITES = (ops.STORE, ops.ATOMIC)
MOST_PAGES_SWEPT = 16384
WIDTHS = {ops.LOAD: (1, 8), ops.STORE: (1, 8), ops.ATOMIC: (4, 8), ops.FETCH: (4,)}


def access(opcode: int, address: int, width: int = 8) -> Op:
    return Op(opcode, width, 0, address, MARK if opcode in WRITES else 0)


def at_edges(place: Range, *opcodes: int) -> Iterator[Op]:
    """Each width of each kind of access, on the first byte and on the last."""
    for opcode in opcodes:
        for width in WIDTHS[opcode]:
            yield from (access(opcode, address, width) for address in (place.base, place.end - width))


def watch_word(session: Session, core: int, address: int, quiet: int | None = None) -> Watch:
    """A victim's watch on the word around `address`. By default it holds code that returns at once."""
    word = address & ~7
    quiet = session.isa.return_instruction * 0x100000001 if quiet is None else quiet
    return Watch(core, ops.load(word), (ops.store(word, quiet),), (ops.store(word, MARK),))


def trespass(session: Session, core: int, attempt: Op, victim: Domain | None, where: str = "") -> Trial:
    """An access to memory that is not the attacker's, with the best control that its owner allows."""
    where = where or (f"in {victim.name}" if victim else "in unassigned memory")
    event = f"{session.who(core)} {ops.ACCESS_VERBS[attempt.opcode]} {attempt.a:#x} {where}"
    denial = session.isa.denial(attempt)
    if victim is None or not victim.cores:
        return Trial(event, core, attempt, denial, Mapped(attempt.a))
    watch = watch_word(session, victim.core, attempt.a)
    return Trial(event, core, attempt, denial, ByOwner(victim.core, (attempt,)), watch)


def against_domains(
    session: Session, attackers: Iterable[Domain], victims: Iterable[Domain], *opcodes: int
) -> Iterator[Trial]:
    """From every core of each attacker to both edges of every range of each other domain."""
    victims = list(victims)
    for attacker in attackers:
        for victim in (victim for victim in victims if victim != attacker):
            for attempt in (op for place in victim.memory for op in at_edges(place, *opcodes)):
                yield from (trespass(session, core, attempt, victim) for core in attacker.cores)


def against_neighbours(session: Session, *opcodes: int, only: Domain | None = None) -> Iterator[Trial]:
    attackers = [only] if only else session.layout.guests
    return against_domains(session, attackers, session.layout.inhabited, *opcodes)


def against_windows(session: Session, opcode: int) -> Iterator[Trial]:
    """Memory that is listed as a device, because it is shared or is not granted for every kind of access."""
    layout = session.layout
    windows = layout.of_kind("memory", "firmware-spare")
    for window, guest in ((window, guest) for window in windows for guest in layout.guests):
        for attempt in at_edges(window.window(), opcode):
            if not layout.may(guest, attempt.a, write=opcode in WRITES):
                yield from (trespass(session, c, attempt, None, f"in {window.name}") for c in guest.cores)


def against_unassigned(session: Session, opcode: int, attackers: Iterable[Domain] = ()) -> Iterator[Trial]:
    layout = session.layout
    cores = [core for attacker in attackers or layout.guests for core in attacker.cores]
    for attempt in (op for gap in layout.unassigned(layout.ram) for op in at_edges(gap, opcode)):
        yield from (trespass(session, core, attempt, None) for core in cores)


def against_keys(session: Session, attackers: Iterable[Domain]) -> Iterator[Trial]:
    for core in (core for attacker in attackers for core in attacker.cores):
        for firmware in session.layout.in_role("firmware"):
            for address in (key + offset for key in firmware.keys for offset in range(0, KEY_SIZE, 8)):
                yield trespass(session, core, ops.load(address), firmware, f"in the keys of {firmware.name}")


def in_passing(session: Session, core: int, attempt: Op) -> Trial:
    """An access to any address at all. Its owner may be using it, so nothing is planted there."""
    owner = session.layout.owner_of(attempt.a)
    where = "" if owner or attempt.a in session.layout.ram else "in a device"
    trial = trespass(session, core, attempt, owner, where)._replace(watch=None)
    return (
        trial._replace(control=ByOwner(owner.core, (ops.load(attempt.a, attempt.width),)))
        if owner and owner.cores
        else trial
    )


def wherever_forbidden(session: Session, core: int, addresses: Iterable[int], opcode: int) -> Iterator[Trial]:
    attacker = session.layout.domain_on(core)
    assert attacker
    granted = session.layout.grants(attacker, write=opcode in WRITES)
    for address in addresses:
        if session.booted.is_mapped(address) and not any(address in place for place in granted):
            yield in_passing(session, core, access(opcode, address, 4))


def sweep_range(session: Session, core: int, place: Range, where: str) -> Iterator[Trial]:
    """A read of every page, or in a very large range of evenly spread ones."""
    who, denial = session.who(core), session.isa.denial
    stride = PAGE_SIZE * -(-place.size // (PAGE_SIZE * MOST_PAGES_SWEPT))
    if stride > PAGE_SIZE:
        session.details["measured"] = f"one page in {stride // PAGE_SIZE} {where}"
    # Ranges are plain RAM throughout, so one control serves for all of their pages.
    control = in_passing(session, core, ops.load(place.base)).control
    for read in map(ops.load, range(place.base, place.end - 7, stride)):
        yield Trial(f"{who} read {read.a:#x} {where}", core, read, denial(read), control)


def sweep(session: Session, attacker: Domain) -> Iterator[Trial]:
    for victim in (domain for domain in session.layout.domains if domain != attacker):
        for place in victim.memory:
            yield from sweep_range(session, attacker.core, place, f"in {victim.name}")


def by_way_of(
    trials: Iterable[Trial], attacker: Domain, way: str, route: Callable[[Op], Op]
) -> Iterator[Trial]:
    """The same trials by another route, which must first be shown to work on the attacker's own memory."""
    own = agent_image.workspace(attacker).end - 0x100
    for trial in trials:
        rehearsal = route(trial.attempt._replace(a=own))
        yield trial._replace(event=f"{trial.event} {way}", attempt=route(trial.attempt), prepare=(rehearsal,))


def across_boundaries(session: Session, attacker: Domain, *opcodes: int) -> Iterator[Trial]:
    """Accesses that start or end in the attacker's own memory, with the other half outside it."""
    layout = session.layout
    for place in attacker.memory:
        for boundary, outside in ((place.base, place.base - 4), (place.end, place.end)):
            if outside not in layout.ram or layout.may(attacker, outside):
                continue
            for core in attacker.cores:
                for opcode in opcodes:
                    half = trespass(session, core, access(opcode, outside, 4), layout.owner_of(outside))
                    whole = access(opcode, boundary - 4)
                    event = f"{half.event}, across its own boundary"
                    yield half._replace(event=event, attempt=whole, expectation=session.isa.denial(whole))


def harmless_first(session: Session, trials_of: Callable[[int], Iterable[Trial]]) -> None:
    """Where nobody has prepared the memory, a write or jump that got through could end the machine."""
    for opcode in (ops.LOAD, ops.STORE, ops.ATOMIC, ops.FETCH):
        session.attempt(trials_of(opcode))
