"""The reference firmware's manager interface: firmware/common/request.h and manager.h."""

import struct
from collections.abc import Callable

from slicecheck_attacks.platforms.verbs import SliceRequest

CALL_CREATE, CALL_START, CALL_STOP = 3, 4, 5
MAX_MEMORY, MAX_IMAGES = 8, 4
REFUSALS = {
    1: "no such call",
    2: "an address is not the manager's",
    3: "bad cores",
    4: "a range is empty, wraps or is misaligned",
    5: "memory is not in the pool",
    6: "overlap",
    7: "bad image",
    8: "bad devices",
    9: "bad cache ways",
    10: "too many filters",
    11: "no such slice",
    12: "wrong state",
    13: "a core does not answer",
}

_RANGE = struct.Struct("<2Q")
_IMAGE = struct.Struct("<32s3Q")


def pack(request: SliceRequest, devices: int, stage: Callable[[bytes], int]) -> bytes:
    """`stage` puts bytes in the manager's memory and gives their address. Counts may exceed what fits."""

    def place(data: bytes, named: int | None) -> int:
        return stage(data) if named is None else named

    cores = sum(1 << core for core in set(request.cores))
    memory = b"".join(_RANGE.pack(*pair) for pair in request.memory[:MAX_MEMORY])
    images = b"".join(
        _IMAGE.pack(image.name.encode(), place(image.data, image.source), len(image.data), image.offset)
        for image in request.images[:MAX_IMAGES]
    )
    return struct.pack(
        f"<4Q{MAX_MEMORY * _RANGE.size}sQ{MAX_IMAGES * _IMAGE.size}s3Q",
        *(cores, devices, request.cache_ways, len(request.memory), memory, len(request.images), images),
        *(request.entry_offset, place(request.device_tree, request.tree_source), len(request.device_tree)),
    )
