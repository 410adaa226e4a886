"""A small machine for the common layer to manage, and requests for slices of it."""

import struct
from dataclasses import dataclass
from enum import IntEnum

from native.abi import ranges, words

PAGE = 0x1000
LOADER_RESERVE, MAX_TREE = 3 * PAGE, 0x1800
MANAGER, MANAGER_SIZE = 0x2000_0000, 4 * PAGE
POOL, POOL_SIZE = MANAGER + MANAGER_SIZE, 64 * PAGE
MANAGER_END, POOL_END = MANAGER + MANAGER_SIZE, POOL + POOL_SIZE
CORES, DEVICES, WAYS = 0b1111_1110, 0b0111, 0b1111_1100
FREE, CREATED, STARTING, RUNNING = range(4)

Refusal = IntEnum(
    "Refusal",
    "ACCEPTED BAD_CALL BAD_ADDRESS BAD_CORES BAD_RANGE NOT_IN_POOL OVERLAP BAD_IMAGE BAD_DEVICES BAD_WAYS "
    "TOO_MANY_FILTERS NO_SUCH_SLICE WRONG_STATE CORE_SILENT",
    start=0,
)


def pages(first, count):
    return (POOL + first * PAGE, count * PAGE)


@dataclass(frozen=True)
class Image:
    name: bytes = b"kernel"
    source: int = MANAGER
    size: int = 0x100
    offset: int = 0


@dataclass(frozen=True)
class Request:
    cores: int = 0b10
    devices: int = 0
    ways: int = 0b100
    memory: tuple = (pages(8, 8),)
    images: tuple = (Image(),)
    entry: int = 0
    tree: tuple = (MANAGER + PAGE, 0x40)
    memory_count: int | None = None
    image_count: int | None = None

    def pack(self):
        images = [
            struct.pack("<32s3Q", each.name, each.source, each.size, each.offset) for each in self.images
        ]
        return (
            words(self.cores, self.devices, self.ways, self.memory_count or len(self.memory))
            + ranges(self.memory).ljust(8 * 16, b"\0")
            + words(self.image_count or len(self.images))
            + b"".join(images).ljust(4 * 56, b"\0")
            + words(self.entry, *self.tree)
        )


def reset(driver, cores=CORES, size=POOL_SIZE, ways=WAYS, staging=(0, 0)):
    driver("set_pool", words(cores, DEVICES, ways, POOL, size, MANAGER, MANAGER_SIZE, *staging))


def add(driver, request):
    refusal, slice_id = driver("add", request.pack())
    assert refusal == Refusal.ACCEPTED
    return slice_id


def fill_memory(driver, content):
    """Maps the manager's memory and the pool. The pool holds what an earlier tenant left."""
    driver("map", MANAGER, MANAGER_SIZE + POOL_SIZE)
    driver("write", MANAGER, content + b"\xee" * POOL_SIZE)
