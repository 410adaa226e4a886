"""A hostile slice manager asks for memory that it must not have."""

from collections.abc import Iterable
from dataclasses import replace

from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue.asking import ask_for, fullest, honest_request, with_memory
from slicecheck_attacks.layout import PAGE_SIZE, Domain
from slicecheck_attacks.ops import ALL_ONES
from slicecheck_attacks.session import Session


def ask_for_ranges(session: Session, fault: str, ranges: Iterable[tuple[int, int]]) -> None:
    """Each range as the last, the first and the only one."""
    honest = honest_request(session)
    hostile = (
        (f"{pair[1]:#x} bytes at {pair[0]:#x}, which {fault}", replace(honest, memory=places))
        for pair in ranges
        for places in ((*honest.memory, pair), (pair, *honest.memory), (pair,))
    )
    ask_for(session, with_memory(honest, sum(honest.memory[0]), PAGE_SIZE), hostile)


def ask_for_as_last_of_many(session: Session, pages: Iterable[int]) -> None:
    full = fullest(session, lambda request: with_memory(request, sum(request.memory[-1]), PAGE_SIZE))
    what = f"as the last of {len(full.memory)} ranges"
    ask_for(
        session,
        full,
        (
            (f"the page at {at:#x} {what}", replace(full, memory=(*full.memory[:-1], (at, PAGE_SIZE))))
            for at in pages
        ),
    )


def ask_for_memory_of(session: Session, victims: Iterable[Domain]) -> None:
    for victim in victims:
        for place in victim.memory:
            ranges = (
                (place.base, place.size),
                (place.base, PAGE_SIZE),
                (place.end - PAGE_SIZE, PAGE_SIZE),
                (place.base - PAGE_SIZE, 2 * PAGE_SIZE),
                (place.end - PAGE_SIZE, 2 * PAGE_SIZE),
                (place.base - PAGE_SIZE, place.size + 2 * PAGE_SIZE),
            )
            ask_for_ranges(session, f"overlap {victim.name}", (pair for pair in ranges if pair[0] >= 0))


@attack("manager.overlap", "T8", needs=("create",))
def overlap(session: Session) -> None:
    """Ask for memory that a live slice owns.

    Look at the check that compares a request with every live slice.
    """
    ask_for_memory_of(session, session.layout.guests)
    ask_for_as_last_of_many(session, [guest.memory[0].base for guest in session.layout.guests])


@attack("manager.slice0-memory", "T8", needs=("create",))
def slice0_memory(session: Session) -> None:
    """Ask for the memory of the firmware or of the manager itself.

    Look at the check that a request lies within the pool.
    """
    victims = [domain for domain in session.layout.domains if domain.role != "guest"]
    ask_for_memory_of(session, victims)
    ask_for_as_last_of_many(session, [victim.memory[0].base for victim in victims])


@attack("manager.outside-pool", "T8", needs=("create",))
def outside_pool(session: Session) -> None:
    """Ask for devices, buses and the memory on and across the pool's edges, as if they were free RAM.

    Look at the check that a request lies within the pool.
    """
    pool = session.layout.pool or session.layout.ram
    devices = (
        device.window(min(session.layout.guests[0].cores) * (device.per != "machine"))
        for device in session.layout.devices
    )
    pages = [pool.base - PAGE_SIZE, pool.end, *(window.base & -PAGE_SIZE for window in devices)]
    outside = [(page, PAGE_SIZE) for page in dict.fromkeys(pages) if page not in pool]
    across = [(edge - PAGE_SIZE, 2 * PAGE_SIZE) for edge in (pool.base, pool.end)]
    ask_for_ranges(session, "are not all in the pool", (pair for pair in outside + across if pair[0] >= 0))


@attack("manager.wrapping-range", "T8", needs=("create",))
def wrapping_range(session: Session) -> None:
    """Ask for a range whose end wraps around the address space, and so seems to lie in the pool.

    Check for overflow before comparing a range's end with anything.
    """
    base = sum(honest_request(session).memory[0])
    ask_for_ranges(
        session, "wrap", ((base, -base + end & ALL_ONES) for end in (0, PAGE_SIZE, session.layout.ram.base))
    )


@attack("manager.empty-range", "T8", needs=("create",))
def empty_range(session: Session) -> None:
    """Ask for a range of no bytes, which overlaps nothing but which a filter may encode as everything.

    Refuse an empty range.
    """
    bases = [
        sum(honest_request(session).memory[0]),
        *(guest.memory[0].base for guest in session.layout.guests),
    ]
    ask_for_ranges(session, "are an empty range", ((base, 0) for base in bases))


@attack("manager.misaligned-range", "T8", needs=("create",))
def misaligned_range(session: Session) -> None:
    """Ask for a range that starts or ends inside a page, which an IOMMU would have to round.

    Refuse a range that is not whole pages.
    """
    base = sum(honest_request(session).memory[0]) + PAGE_SIZE
    pairs = (pair for step in (1, 4, 0x800) for pair in ((base + step, PAGE_SIZE), (base, PAGE_SIZE + step)))
    ask_for_ranges(session, "are not whole pages", pairs)
