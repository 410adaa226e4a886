"""Which requests enter the slice table."""

import random
from collections import Counter

import pytest

from native import machine
from native.machine import (
    LOADER_RESERVE,
    MANAGER,
    MANAGER_END,
    MAX_TREE,
    PAGE,
    POOL,
    POOL_END,
    Image,
    Refusal,
    Request,
    add,
    pages,
    reset,
)

TOP = 1 << 64
ROOM = 8 * PAGE - LOADER_RESERVE
EIGHT_RANGES = (pages(8, 8), *(pages(first, 1) for first in range(16, 23)))
FOUR_IMAGES = tuple(Image(b"image%d" % index, offset=index * 0x100) for index in range(4))
NEIGHBOUR = Request(cores=0b1100_0000, devices=0b100, ways=0b1100_0000, memory=(pages(32, 4), pages(40, 4)))


def memory(*extra):
    return Request(memory=(pages(8, 8), *extra))


def image(entry=0, **fields):
    return Request(images=(Image(**fields),), entry=entry)


CASES = {
    Refusal.ACCEPTED: {
        "every free unit": Request(cores=0b11_1110, devices=0b11, ways=0b11_1100),
        "the pool's first and last page": memory(pages(0, 1), pages(63, 1)),
        "touching a neighbour on each side": memory(pages(31, 1), pages(36, 4), pages(44, 1)),
        "eight ranges that touch": Request(memory=EIGHT_RANGES),
        "four images that touch": Request(images=FOUR_IMAGES, entry=0x3FF),
        "the smallest slice": Request(memory=(pages(0, 4),)),
        "an image up to the loader's pages": image(offset=ROOM - 0x100, entry=ROOM - 1),
        "the manager's last bytes": image(source=MANAGER_END - 0x100),
        "the longest name": image(name=b"!" + b"~" * 30),
        "the largest tree": Request(tree=(MANAGER_END - MAX_TREE, MAX_TREE)),
    },
    Refusal.BAD_CORES: {
        "no core": Request(cores=0),
        "slice 0's core": Request(cores=0b11),
        "one core too far": Request(cores=0b1_0000_0010),
        "core 63": Request(cores=1 << 63),
    },
    Refusal.BAD_DEVICES: {"device 3": Request(devices=0b1001), "device 63": Request(devices=1 << 63)},
    Refusal.BAD_WAYS: {
        "slice 0's way": Request(ways=0b110),
        "none": Request(ways=0),
        "way 63": Request(ways=1 << 63),
    },
    Refusal.BAD_RANGE: {
        "no memory": Request(memory=()),
        "nine ranges": Request(memory=EIGHT_RANGES, memory_count=9),
        "a range count that is 1 in 32 bits": Request(memory_count=2**32 + 1),
        "an empty range": memory(pages(0, 0)),
        "a misaligned base": memory((POOL + PAGE // 2, PAGE)),
        "a misaligned size": memory((POOL, PAGE + 1)),
        "a range that wraps": memory((POOL + PAGE, TOP - PAGE)),
        "a range that ends at the top": memory((POOL, TOP - POOL)),
    },
    Refusal.NOT_IN_POOL: {
        "the manager's page": memory(pages(-1, 1)),
        "across the pool's start": memory(pages(-1, 2)),
        "across the pool's end": memory(pages(63, 2)),
        "after the pool": memory((POOL_END, PAGE)),
        "the pool plus 4 GiB": memory((POOL + 2**32, PAGE)),
    },
    Refusal.OVERLAP: {
        "its own range": memory(pages(0, 1), pages(15, 1)),
        "a neighbour's core": Request(cores=0b1000_0010),
        "a neighbour's device": Request(devices=0b101),
        "a neighbour's way": Request(ways=0b0110_0000),
        "a neighbour's first page": memory(pages(31, 2)),
        "a neighbour's last page": memory(pages(43, 2)),
        "inside a neighbour": memory(pages(33, 1)),
        "around a neighbour": memory(pages(39, 6)),
    },
    Refusal.BAD_ADDRESS: {
        "an image before the manager": image(source=MANAGER - 1),
        "an image past the manager": image(source=MANAGER_END - 0xFF),
        "an image in a neighbour": image(source=pages(32, 1)[0]),
        "an image source that wraps": image(source=TOP - 0x80),
        "a later image's source": Request(images=(Image(), Image(b"initrd", POOL, offset=PAGE))),
        "a tree before the manager": Request(tree=(MANAGER - 1, 8)),
        "a tree past the manager": Request(tree=(MANAGER_END - 7, 8)),
        "a tree that wraps": Request(tree=(TOP - 4, 8)),
    },
    Refusal.BAD_IMAGE: {
        "no image": Request(images=()),
        "five images": Request(images=FOUR_IMAGES, image_count=5),
        "an image count that is 1 in 32 bits": Request(image_count=2**32 + 1),
        "no room for the loader": Request(memory=(pages(0, 2),)),
        "room for only the loader": Request(memory=(pages(0, 3),)),
        "an empty image": Request(images=(Image(), Image(b"initrd", size=0, offset=PAGE))),
        "a byte in the loader's pages": image(offset=ROOM - 0xFF, entry=ROOM - 1),
        "an offset that wraps": image(offset=TOP - 0x80),
        "images that share a byte": Request(images=(Image(), Image(b"initrd", offset=0xFF))),
        "an entry after the image": image(entry=0x100),
        "an entry before the image": image(offset=1),
        "no name": image(name=b""),
        "an unterminated name": image(name=b"n" * 32),
        "a space in a name": image(name=b"a b"),
        "DEL in a name": image(name=b"a\x7f"),
        "a name that is not ASCII": image(name=b"a\xff"),
        "an empty tree": Request(tree=(MANAGER, 0)),
        "a tree one byte too large": Request(tree=(MANAGER, MAX_TREE + 1)),
    },
}


@pytest.mark.parametrize("expected", CASES, ids=lambda refusal: refusal.name)
def test_requests_get_their_answer_and_a_refusal_changes_nothing(driver, expected):
    for name, request in CASES[expected].items():
        reset(driver)
        add(driver, NEIGHBOUR)
        accepted = expected == Refusal.ACCEPTED
        assert driver("add", request.pack()) == [expected, 2 if accepted else 0], name
        assert driver("live") == ([1, 2] if accepted else [1]), name


def test_removal_frees_resources_but_never_an_id(driver):
    reset(driver)
    assert add(driver, Request()) == 1
    assert [driver("remove", slice_id) for slice_id in (0, 2, 1, 1)] == [[False], [False], [True], [False]]
    assert add(driver, Request()) == 2


def test_a_full_table_refuses(driver):
    reset(driver, cores=2**17 - 1, size=68 * PAGE, ways=0)
    requests = [Request(cores=1 << core, ways=0, memory=(pages(4 * core, 4),)) for core in range(17)]
    refusals = [driver("add", request.pack())[0] for request in requests]
    assert refusals == [Refusal.ACCEPTED] * 16 + [Refusal.BAD_CORES]
    assert driver("live") == list(range(1, 17))


def units(request):
    """Every core, device, way and page by name, so that the oracle does no range arithmetic."""
    masks = {"core": request.cores, "device": request.devices, "way": request.ways}
    named = [(kind, bit) for kind, mask in masks.items() for bit in range(64) if mask >> bit & 1]
    return named + [("page", at) for base, size in request.memory for at in range(base, base + size, PAGE)]


def random_request(rng):
    def mask(width, *counts):
        return sum(1 << bit for bit in rng.sample(range(width), rng.choice(counts)))

    extra = [pages(rng.randint(-2, 65), rng.randint(1, 3)) for _ in range(rng.choice((0, 0, 1, 2)))]
    first = pages(rng.randint(-2, 62), rng.randint(4, 8))
    return Request(mask(9, 1, 1, 2), mask(4, 0, 0, 1), mask(9, 1, 1, 2), (first, *extra))


@pytest.mark.parametrize("seed", range(3))
def test_a_request_is_accepted_exactly_when_all_that_it_names_is_free(driver, seed):
    rng = random.Random(seed)
    whole = Request(machine.CORES, machine.DEVICES, machine.WAYS, (pages(0, 64),))
    free, owned, answers = set(units(whole)), {}, Counter()
    reset(driver)
    for _ in range(1500):
        if owned and rng.random() < 0.08:
            slice_id = rng.choice(list(owned))
            assert driver("remove", slice_id) == [True]
            free |= owned.pop(slice_id)
        request = random_request(rng)
        wanted = units(request)
        refusal, slice_id = driver("add", request.pack())
        answers[refusal] += 1
        available = len(set(wanted)) == len(wanted) and free.issuperset(wanted)
        assert (refusal == Refusal.ACCEPTED) == available, request
        if available:
            assert slice_id == answers[Refusal.ACCEPTED]
            owned[slice_id] = set(wanted)
            free -= owned[slice_id]
            assert sorted(driver("live")) == list(owned)
    assert min(answers[Refusal.ACCEPTED], answers[Refusal.OVERLAP]) > 50
