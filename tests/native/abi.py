"""The C constants and structures, as the driver's arguments. Claims come in the form of claims.py."""

import struct
from enum import IntEnum

MAX_TOKEN, BUS_SIZE = 0x3400, 0x4000
FILTER_KINDS = {"pmp": 0, "gpt": 1, "binding": 2, "unknown": 3}
Status = IntEnum("Status", "OK BAD_OPERATION BAD_ARGUMENT NO_ROOM CRYPTO_FAILED NO_BUS TIMED_OUT", start=0)


def words(*numbers):
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def ranges(items):
    return b"".join(words(*item) for item in items)


def measurements(items):
    return b"".join(
        struct.pack("<32s32sQQ", item.get(1, "").encode(), item[2], *item.get(3, (0, 0))) for item in items
    )


def devices(items):
    return b"".join(
        struct.pack("<32sQQII", item[1].encode(), *item[2], item[3] | (5 in item) << 1, item.get(5, 0))
        for item in items
    )


def resources(owned):
    dma = [(index, *reach) for index, device in enumerate(owned[3]) for reach in device[4]]
    return [words(*owned[1]), ranges(owned[2]), devices(owned[3]), ranges(owned.get("dma", dma)), owned[4]]


def _filter_fields(state):
    if state[1] == "pmp":
        return [state[3], words(*state[4]), 5 in state, state.get(5, 0)]
    if state[1] == "gpt":
        return [state[3], ranges(state[4]), state[5]]
    return [state[3]]


def filters(states):
    return [len(states), [[FILTER_KINDS[state[1]], state[2], _filter_fields(state)] for state in states]]


def platform(claims):
    head = [claims[268], claims[263] == 0, claims[-70011]]
    return [head, measurements(claims[-70010]), resources(claims[-70012]), ranges(claims[-70013])]


def slice_claims(claims, tree):
    return [
        [claims[10], claims[-70021], words(*claims[-70022]), words(*claims[-70023])],
        [measurements(claims[-70024]), claims[-70025]],
        [measurements([claims[-70026]]), tree] if tree else [b"", b""],
        [resources(claims[-70027]), b"".join(claims[-70028]), filters(claims[-70029])],
    ]
