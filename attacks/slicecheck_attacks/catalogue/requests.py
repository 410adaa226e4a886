"""A hostile slice manager asks for what it must not have."""

from collections.abc import Iterable
from dataclasses import replace

from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import edu, memory, spare
from slicecheck_attacks.catalogue.spare import spare_domain
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.layout import PAGE_SIZE, Domain
from slicecheck_attacks.ops import ALL_ONES
from slicecheck_attacks.platforms.verbs import Creates, Image, SliceRequest
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control, Observation, Refusal, Refused


def honest_request(session: Session) -> SliceRequest:
    return session.platform(Creates).request_for(spare_domain(session.layout))


def with_memory(request: SliceRequest, base: int, size: int) -> SliceRequest:
    return replace(request, memory=(*request.memory, (base, size)))


def with_image(request: SliceRequest, image: Image) -> SliceRequest:
    return replace(request, images=(*request.images, image))


def ask_for(session: Session, honest: SliceRequest, hostile: Iterable[tuple[str, SliceRequest]]) -> None:
    """The control is the honest request from which each hostile one differs in one respect."""
    platform = session.platform(Creates)

    def try_honestly() -> Refused | None:
        answer = platform.create(honest)
        return answer if isinstance(answer, Refused) else platform.stop(answer)

    before = try_honestly()
    answers = []
    for what, request in hostile:
        answers.append((request, f"the manager was given a slice with {what}", platform.create(request)))
        if not isinstance(answers[-1][2], Refused):
            break
    # Again, or a platform that had come to refuse everything would pass.
    refused = before or try_honestly()
    control = Control(refused is None, detail=f"an honest request was refused: {refused and refused.reason}")
    session.observe(
        Observation(request, event, control, Refusal(), answer) for request, event, answer in answers
    )


def ask_for_ranges(session: Session, fault: str, ranges: Iterable[tuple[int, int]]) -> None:
    """Each range as the last, the first and the only one."""
    honest = honest_request(session)
    hostile = (
        (f"{pair[1]:#x} bytes at {pair[0]:#x}, which {fault}", replace(honest, memory=places))
        for pair in ranges
        for places in ((*honest.memory, pair), (pair, *honest.memory), (pair,))
    )
    ask_for(session, with_memory(honest, sum(honest.memory[0]), PAGE_SIZE), hostile)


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


@attack("manager.slice0-memory", "T8", needs=("create",))
def slice0_memory(session: Session) -> None:
    """Ask for the memory of the firmware or of the manager itself.

    Look at the check that a request lies within the pool.
    """
    ask_for_memory_of(session, (domain for domain in session.layout.domains if domain.role != "guest"))


@attack("manager.outside-pool", "T8", needs=("create",))
def outside_pool(session: Session) -> None:
    """Ask for devices, buses and the memory on both sides of the pool, as if they were free RAM.

    Look at the check that a request lies within the pool.
    """
    pool = session.layout.pool or session.layout.ram
    devices = (
        device.window(min(session.layout.guests[0].cores) * (device.per != "machine"))
        for device in session.layout.devices
    )
    pages = [pool.base - PAGE_SIZE, pool.end, *(window.base & -PAGE_SIZE for window in devices)]
    ask_for_ranges(
        session,
        "are not in the pool",
        ((page, PAGE_SIZE) for page in dict.fromkeys(pages) if page not in pool),
    )


@attack("manager.not-yet-started", "T8", needs=("create",))
def not_yet_started(session: Session) -> None:
    """Ask for the core and the memory of a slice that has been created but not started.

    A slice holds its resources from the moment that it is created.
    """
    waiting = spare_domain(session.layout, "waiting")
    first = session.platform(Creates).request_for(waiting)
    slice_id = spare.reserve(session.booted, first)
    beside = spare_domain(session.layout.with_domains([*session.layout.domains, waiting]))
    honest = session.platform(Creates).request_for(beside)
    hostile = {"core": replace(honest, cores=first.cores), "memory": replace(honest, memory=first.memory)}
    ask_for(
        session,
        honest,
        ((f"the {what} of a slice that waits to start", request) for what, request in hostile.items()),
    )
    if refused := session.platform(Creates).stop(slice_id):
        raise MachineError(f"the platform would not drop a slice: {refused.reason}")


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


def ask_for_cores_of(session: Session, victims: Iterable[Domain]) -> None:
    honest = honest_request(session)
    hostile = (
        (f"the {session.isa.core_noun} of {session.who(core)}", replace(honest, cores=cores))
        for victim in victims
        for core in victim.cores
        for cores in ((core,), (*honest.cores, core))
    )
    ask_for(session, honest, hostile)


@attack("manager.busy-core", "T8", needs=("create",))
def busy_core(session: Session) -> None:
    """Ask for a core that a live slice owns.

    Look at the check that compares a request's cores with every live slice's.
    """
    ask_for_cores_of(session, session.layout.guests)


@attack("manager.slice0-core", "T8", needs=("create", "manager domain"))
def slice0_core(session: Session) -> None:
    """Ask for the core that the manager and the firmware run on.

    The pool of cores must leave slice 0's out.
    """
    ask_for_cores_of(session, session.layout.in_role("manager"))


@attack("manager.taken-device", "T8", needs=("create", "edu device"))
def taken_device(session: Session) -> None:
    """Ask for a device that a live slice owns.

    Look at the check that compares a request's devices with every live slice's.
    """
    honest = session.platform(Creates).request_for(spare_domain(session.layout, with_card=True))
    cards = edu.owned_cards(session.layout)
    ask_for(
        session,
        honest,
        ((f"{c.name}, which is {c.owner.name}'s", replace(honest, devices=(c.name,))) for c in cards),
    )


@attack("manager.taken-ways", "T8", needs=("create",))
def taken_ways(session: Session) -> None:
    """Ask for cache ways that slice 0 or a live slice owns, or for none and so for all.

    Look at the checks on a request's way mask.
    """
    honest = honest_request(session)
    masks = {
        f"a cache way of {d.name}": d.cache_ways & -d.cache_ways
        for d in session.layout.domains
        if d.cache_ways
    }
    masks |= {"no cache ways of its own": 0} if masks else {}
    ask_for(session, honest, ((what, replace(honest, cache_ways=mask)) for what, mask in masks.items()))


@attack("manager.foreign-source", "T4", needs=("create", "restage"))
def foreign_source(session: Session) -> None:
    """Name the firmware's keys or a guest's memory as an image, a tree or a request, for it to read.

    Whatever the manager names must lie in its own memory.
    """
    honest = honest_request(session)
    loot = Image("loot", 0, bytes(memory.KEY_SIZE))
    hostile = {}
    for victim in (domain for domain in session.layout.domains if domain.role != "manager"):
        for address in (*victim.keys, victim.memory[0].base, victim.memory[-1].end - 1):
            stolen, what = loot._replace(source=address), f"a copy of {address:#x} in {victim.name}"
            hostile[f"{what} as its last image"] = with_image(honest, stolen)
            hostile[f"{what} as its first image"] = replace(honest, images=(stolen, *honest.images))
            hostile[f"{what} as its device tree"] = replace(honest, tree_source=address)
        if victim.cores:
            hostile[f"a request that was read from {victim.name}"] = replace(honest, held_by=victim)
    ask_for(session, with_image(honest, loot), hostile.items())


@attack("manager.image-escape", "T8", needs=("create",))
def image_escape(session: Session) -> None:
    """Give an image an offset that takes it out of its slice, for the loader to write there.

    An image must fit inside its slice, and the sum must not wrap.
    """
    honest = honest_request(session)
    (base, size), payload = honest.memory[0], Image("payload", 0, bytes(8))
    places = [base + size - 4, base + size, *(domain.memory[0].base for domain in session.layout.domains)]
    hostile = (
        (
            f"an image at {at:#x}, outside it",
            with_image(honest, payload._replace(offset=at - base & ALL_ONES)),
        )
        for at in places
    )
    ask_for(session, with_image(honest, payload), hostile)
