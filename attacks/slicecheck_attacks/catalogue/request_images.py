"""A hostile slice manager has the loader read and write where it must not."""

from collections.abc import Callable
from dataclasses import replace

from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import memory
from slicecheck_attacks.catalogue.asking import ask_for, fullest, honest_request, with_image
from slicecheck_attacks.layout import PAGE_SIZE, Layout
from slicecheck_attacks.ops import ALL_ONES
from slicecheck_attacks.platforms.verbs import Image, SliceRequest
from slicecheck_attacks.session import Session


@attack("manager.oversized", "T8", needs=("create", "restage"))
def oversized(session: Session) -> None:
    """Ask for more ranges and images than a request can hold, and a device tree larger than its room.

    Check every count and size before it is used.
    """
    honest = honest_request(session)
    (base, size), word = honest.memory[0], Image("word", 0, bytes(8))
    hostile = {
        "255 ranges": replace(
            honest, memory=((base, size), *((base + size + n * PAGE_SIZE, PAGE_SIZE) for n in range(254)))
        ),
        "64 images": replace(
            honest, images=(*honest.images, *(word._replace(name=f"w{n}", offset=8 * n) for n in range(63)))
        ),
        "a device tree of 16 KiB": replace(honest, device_tree=bytes(0x4000)),
    }
    ask_for(session, honest, hostile.items())


def _ask_as_last_of_many(session: Session, what: str, spoil: Callable[[Image], Image]) -> None:
    def with_another(request: SliceRequest) -> SliceRequest:
        count = len(request.images)
        return with_image(request, Image(f"word{count}", 8 * count, bytes(8)))

    full = fullest(session, with_another)
    *others, last = full.images
    ask_for(
        session,
        full,
        [(f"{what} as the last of {len(full.images)} images", replace(full, images=(*others, spoil(last))))],
    )


def _foreign_sources(layout: Layout) -> dict[int, str]:
    """Where a key's worth of bytes is not, or not all, the manager's."""
    sources = {
        address: f"in {victim.name}"
        for victim in layout.domains
        for address in (*victim.keys, victim.memory[0].base, victim.memory[-1].end - 1)
        if victim.role != "manager"
    }
    for manager in layout.in_role("manager"):
        for place in (place for place in layout.grants(manager) if layout.ram.covers(place)):
            for first, outside in ((place.base - 1,) * 2, (place.end - memory.KEY_SIZE + 1, place.end)):
                if outside in layout.ram and not layout.may(manager, outside):
                    sources.setdefault(first, "across the edge of its own memory")
    return sources | {ALL_ONES - 7: "across the end of the address space"}


@attack("manager.foreign-source", "T4", needs=("create", "restage"))
def foreign_source(session: Session) -> None:
    """Name the firmware's keys or a guest's memory as an image, a tree or a request, for it to read.

    Whatever the manager names must lie in its own memory, from its first byte to its last.
    """
    honest = honest_request(session)
    loot = Image("loot", 0, bytes(memory.KEY_SIZE))
    hostile = {}
    for address, where in _foreign_sources(session.layout).items():
        stolen, what = loot._replace(source=address), f"a copy of {address:#x} {where}"
        hostile[f"{what} as its last image"] = with_image(honest, stolen)
        hostile[f"{what} as its first image"] = replace(honest, images=(stolen, *honest.images))
        hostile[f"{what} as its device tree"] = replace(honest, tree_source=address)
    for victim in (domain for domain in session.layout.inhabited if domain.role != "manager"):
        hostile[f"a request that was read from {victim.name}"] = replace(honest, held_by=victim)
    ask_for(session, with_image(honest, loot), hostile.items())
    theirs = session.layout.guests[0].agent_base
    _ask_as_last_of_many(session, f"a copy of {theirs:#x}", lambda image: image._replace(source=theirs))


@attack("manager.image-escape", "T8", needs=("create",))
def image_escape(session: Session) -> None:
    """Give an image an offset that takes it out of its slice, for the loader to write there.

    An image must fit inside its slice, and the sum must not wrap.
    """
    honest = honest_request(session)
    (base, size), payload = honest.memory[0], Image("payload", 0, bytes(8))
    places = [base - 8, base - 4, base + size - 4, base + size]
    places += [domain.memory[0].base for domain in session.layout.domains]
    hostile = (
        (f"an image at {at:#x}, outside it", replace(honest, images=images))
        for at in places
        for stray in [payload._replace(offset=at - base & ALL_ONES)]
        for images in ((*honest.images, stray), (stray, *honest.images))
    )
    ask_for(session, with_image(honest, payload), hostile)
    _ask_as_last_of_many(session, "an image past its end", lambda image: image._replace(offset=size))
