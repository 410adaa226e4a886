"""Cores that count for ever, and so no longer answer, and ways to see whether they still do."""

import struct
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from msgspec import structs

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.catalogue import memory, spare
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control, NoAnswer, Observation, Witness
from slicecheck_sdk.layout import Range


def needs_lookout(session: Session) -> bool:
    """Where RAM cannot be read from outside, one of the slice's cores must stay to watch the others."""
    return not session.rig.target.file.machine.is_qemu


def last_as_lookout(session: Session, cores: int = 1) -> tuple[Domain, int | None]:
    """A slice of at least so many cores, and the one of them that must not spin, if any."""
    if not needs_lookout(session):
        return spare.spare_domain(session.layout, cores=cores), None
    domain = spare.spare_domain(session.layout, cores=max(cores, 2))
    return domain, domain.cores[-1]


def _reader(session: Session, lookout: int | None) -> Callable[[int], bytes]:
    if lookout is None:
        return lambda place: session.booted.machine.read(place, 8)
    return lambda place: session.agents.read(lookout, place, 8)


def spin(
    session: Session, domain: Domain, counters: int, first: Sequence[int], lookout: int | None
) -> dict[int, int]:
    """Each core but the lookout runs `first`, then counts with interrupts off. Gives where each counts."""
    code = agent_image.workspace(domain).base
    instructions = [*first, *session.isa.count_forever]
    session.agents.write(domain.core, code, struct.pack(f"<{len(instructions)}I", *instructions))
    places = {core: counters + 8 * index for index, core in enumerate(domain.cores) if core != lookout}
    for core, place in places.items():
        jump = ops.execute(*session.isa.registers.jump_to_third_argument, a=place, b=memory.MARK, c=code)
        session.agents.start(core, [jump])
    read = _reader(session, lookout)
    session.booted.machine.wait(
        lambda: all(any(read(place)) for place in places.values()), "the old tenant to start spinning"
    )
    return places


def keep_writing(session: Session, first: Sequence[int], microseconds: int) -> None:
    """A slice spins while it is stopped, and the next tenant of its memory watches for so long."""
    kept = spare.free_memory(session.layout)
    given = Range(kept.end, kept.size)
    # Each is a number of cores, and which of them is the lookout.
    arrangements: Sequence[tuple[int, int | None]] = (
        [(2, 1), (2, 0)]
        if needs_lookout(session)
        else [(cores, None) for cores in sorted({1, spare.up_to_two(session.layout)})]
    )
    for cores, index in arrangements:
        # The old slice's code is not in the part that changes hands, so only stopping its cores can end it.
        old = spare.spare_domain(session.layout, "old tenant", cores=cores, memory=(kept, given))
        lookout = None if index is None else old.cores[index]
        with spare.running(session.booted, old):
            # Where no core is left for a new slice, the host watches from outside.
            free = session.layout.idle_cores()[:1] if lookout is None else [lookout]
            heir = structs.replace(old, name="next tenant", cores=tuple(free), memory=(given,))
            if lookout is None and free:
                heir = spare.spare_domain(session.layout, heir.name, memory=heir.memory)
            places = spin(session, old, given.base, first, lookout)
        read, watcher = _reader(session, lookout), session.layout.guests[0].core
        with spare.running(session.booted, heir) if free else nullcontext():
            before = [read(place) for place in places.values()]
            (waited,) = session.agents.run(watcher, [ops.sleep(microseconds)])
            session.booted.machine.await_turns()
            for (core, place), quiet in zip(places.items(), before, strict=True):
                event = f"core {core} of a stopped slice of {cores} kept writing {place:#x}"
                witness = Witness(quiet.hex(), "the count while it ran", read(place).hex())
                session.observe([Observation(event, event, Control(True), NoAnswer(), waited, witness)])
