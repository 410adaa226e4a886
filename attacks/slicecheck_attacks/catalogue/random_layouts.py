"""Random guests on the cores and memory that a target's platform hands out."""

import random
from collections.abc import Iterable

from msgspec import structs

from slicecheck_attacks import agent_image
from slicecheck_attacks.catalogue import spare
from slicecheck_attacks.layout import PAGE_SIZE, Domain, Layout
from slicecheck_sdk.layout import Range

MOST_GUESTS, MOST_CORES, MOST_EXTRA_RANGES = 4, 2, 1
LEAST_POOL = 0x400000


def _pages(rng: random.Random, least: int, most: int) -> int:
    return PAGE_SIZE * rng.randint(least, most)


def with_guests(layout: Layout, guests: Iterable[Domain]) -> Layout:
    return layout.with_domains([*(domain for domain in layout.domains if domain.role != "guest"), *guests])


def shuffle(layout: Layout, rng: random.Random) -> Layout:
    """Guests are often neighbours, and their ranges are often, but not always, aligned powers of two."""
    assert layout.pool
    model = layout.guests[0]
    bare = with_guests(layout, ())
    cores, ways = bare.idle_cores(), spare.free_ways(bare)
    rng.shuffle(cores)
    cursor = layout.pool.base + _pages(
        rng, 0, min(layout.pool.size - LEAST_POOL, 1 << 30) // PAGE_SIZE
    ) * rng.getrandbits(1)

    def take(least: int) -> Range:
        nonlocal cursor
        size = least + _pages(rng, 0, 16)
        cursor += rng.choice((0, 0, PAGE_SIZE, _pages(rng, 2, 16)))
        if rng.random() < 0.3:
            size = 1 << (size - 1).bit_length()
            cursor = cursor + size - 1 & -size
        cursor += size
        return Range(cursor - size, size)

    guests: list[Domain] = []
    for number in range(min(rng.randint(2, MOST_GUESTS), len(cores))):
        count = rng.randint(1, MOST_CORES) if len(cores) > MOST_GUESTS - number else 1
        guest = Domain(
            f"guest{number}",
            model.memory,
            cores=tuple(sorted(cores.pop() for _ in range(count))),
            privilege=model.privilege,
            devices=spare.devices_for_all(layout, model),
            read_only=model.read_only,
            cache_ways=ways.pop() if ways else 0,
        )
        guests.append(structs.replace(guest, memory=(take(agent_image.room(guest).size + 4 * PAGE_SIZE),)))
    for index in rng.choices(range(len(guests)), k=MOST_EXTRA_RANGES * len(guests)):
        if len(guests[index].memory) <= MOST_EXTRA_RANGES:
            guests[index] = structs.replace(guests[index], memory=(*guests[index].memory, take(PAGE_SIZE)))
    return with_guests(layout, guests)
