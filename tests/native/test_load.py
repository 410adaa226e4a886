"""Zeroing, copying and measuring a slice."""

import random

import pytest

from native import abi
from native.claims import sha256
from native.machine import (
    LOADER_RESERVE,
    MANAGER,
    MANAGER_SIZE,
    MAX_TREE,
    PAGE,
    POOL,
    POOL_SIZE,
    Image,
    Request,
    add,
    fill_memory,
    pages,
    reset,
)

CONTENT = random.Random(0).randbytes(MANAGER_SIZE)
REQUEST = Request(
    memory=(pages(8, 8), pages(2, 1), pages(63, 1)),
    images=(Image(size=PAGE + 1), Image(b"n" * 31, MANAGER + 0x1003, 0x333, 5 * PAGE - 0x333)),
    tree=(MANAGER + 2 * PAGE + 1, MAX_TREE),
)
BASE, TREE_BASE = pages(8, 8)[0], sum(pages(8, 8)) - LOADER_RESERVE
COPIES = [(BASE + image.offset, image.source, image.size) for image in REQUEST.images]
COPIES.append((TREE_BASE, *REQUEST.tree))


@pytest.fixture
def slice_id(driver):
    reset(driver)
    fill_memory(driver, CONTENT)
    return add(driver, REQUEST)


def test_a_slice_holds_only_its_images_and_nothing_else_is_touched(driver, slice_id):
    expected = bytearray(b"\xee" * POOL_SIZE)
    for base, size in REQUEST.memory:
        expected[base - POOL : base - POOL + size] = bytes(size)
    for base, source, size in COPIES:
        expected[base - POOL : base - POOL + size] = CONTENT[source - MANAGER :][:size]
    driver("load", slice_id)
    assert driver("read", MANAGER, MANAGER_SIZE + POOL_SIZE) == [CONTENT + expected]


@pytest.mark.parametrize("racing", [False, True], ids=["quiet manager", "racing manager"])
def test_measurements_are_of_what_will_run(driver, slice_id, racing):
    if racing:
        driver("contest", MANAGER, MANAGER_SIZE)
    images, tree, tree_bytes = driver("load", slice_id)

    assert (driver("read", MANAGER, MANAGER_SIZE) != [CONTENT]) == racing
    names = [image.name.decode() for image in REQUEST.images] + [""]
    loaded = [
        {1: name, 2: sha256(*driver("read", base, size)), 3: (base, size)}
        for name, (base, _, size) in zip(names, COPIES, strict=True)
    ]
    assert images + tree == abi.measurements(loaded)
    assert [tree_bytes] == driver("read", TREE_BASE, MAX_TREE)
