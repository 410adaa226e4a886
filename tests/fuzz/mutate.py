"""Changes to bytes, to lines, and to the values inside CBOR, JSON and TOML."""

import datetime
import json
import math
import tomllib
from collections.abc import Mapping
from contextlib import suppress

import cbor2

EDGES = [(1 << bits) + step for bits in (0, 7, 8, 12, 16, 31, 32, 56, 63, 64) for step in (-1, 0)]
TEXTS = ["", " ", "bogus", "é", "\0", "\n", "\x1b[2J", "../x", "*", "[", "0x", "A" * 300, "<b>&", "{0}%s"]
ANYTHING = [
    *EDGES,
    *TEXTS,
    -1,
    -(1 << 63),
    1 << 2000,
    True,
    False,
    1.0,
    math.inf,
    math.nan,
    [],
    {},
    [[]],
    None,
]
NOISE = [b"\0", b"\xff", b"\r", b"\n", b'"', b"\\", b"\xef\xbb\xbf", b"\\ud800", b"9" * 5000, b"[" * 2000]
CBOR_OPENINGS = frozenset([*range(0xA1, 0xB8), 0xD2, 0xD9])


def in_bytes(data, rng):
    at = rng.randrange(len(data) or 1)
    width = rng.choice((1, 1, 2, 4, 8, 40))
    match rng.randrange(8):
        case 0 | 1 if data:
            return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
        case 2:
            return data[:at] + rng.randbytes(width) + data[at + width :]
        case 3:
            return data[:at] + data[at + width :]
        case 4:
            return data[:at] + data[rng.randrange(len(data) or 1) :][:width] + data[at:]
        case 5:
            return data[:at] + rng.choice(NOISE) + data[at:]
        case 6:
            return data[:at]
    return data[:at] + b"\xff" * width + data[at + width :]


def in_words(data, rng, order="little"):
    """Keeps every offset, and changes one aligned field."""
    width = rng.choice((1, 2, 4, 4, 8))
    at = rng.randrange(len(data) // width or 1) * width
    value = _number(int.from_bytes(data[at : at + width], order), rng) % (1 << 8 * width)
    return data[:at] + value.to_bytes(width, order) + data[at + width :]


def in_lines(data, rng):
    lines = data.splitlines(keepends=True) or [b""]
    at = rng.randrange(len(lines))
    lines[at] = rng.choice([b"", rng.choice(lines), lines[at] * 2, *[in_bytes(lines[at], rng)] * 3])
    return b"".join(lines)


def _number(value, rng):
    step = rng.choice((1, 1, 4, 0x400, 0x1000))
    return rng.choice((value + step, value - step, value ^ 1 << rng.randrange(34), rng.choice(EDGES), 0))


def in_value(value, rng):
    """A copy with one change, most often at a leaf. CBOR that is wrapped in a byte string is opened."""
    roll = rng.random()
    if roll < 0.04:
        return rng.choice(ANYTHING)
    if isinstance(value, cbor2.CBORTag):
        if roll < 0.07:
            return rng.choice(
                [value.value, cbor2.CBORTag(rng.choice((2, 18, 24, 399, 501, 907)), value.value)]
            )
        return cbor2.CBORTag(value.tag, in_value(value.value, rng))
    if isinstance(value, Mapping):
        return _in_map(dict(value), rng)
    if isinstance(value, list | tuple):
        return _in_list(list(value), rng)
    if isinstance(value, bytes):
        return in_cbor(value, rng) if value and value[0] in CBOR_OPENINGS else in_bytes(value, rng)
    if roll < 0.15:
        return rng.choice(ANYTHING)
    if isinstance(value, str):
        return in_bytes(value.encode(errors="replace"), rng).decode(errors="replace")
    if isinstance(value, bool):
        return not value
    return _number(value, rng) if isinstance(value, int) else rng.choice(ANYTHING)


def _in_map(members, rng):
    keys, roll = list(members), rng.random()
    if not keys or roll < 0.05:
        members[rng.choice(("bogus", 0, 1, 2, 4, 5))] = rng.choice([*members.values(), 1])
    elif roll < 0.1:
        del members[rng.choice(keys)]
    elif roll < 0.14:
        members[rng.choice(keys)] = members[rng.choice(keys)]
    else:
        key = rng.choice(keys)
        members[key] = in_value(members[key], rng)
    return members


def _in_list(items, rng):
    if not items:
        return [rng.choice(ANYTHING)]
    at, roll = rng.randrange(len(items)), rng.random()
    if roll < 0.05:
        del items[at]
    elif roll < 0.1:
        items.insert(at, rng.choice(items))
    elif roll < 0.13:
        items.append(items.pop(at))
    else:
        items[at] = in_value(items[at], rng)
    return items


def _toml(value):
    match value:
        case dict():
            return "{" + ", ".join(_toml_members(value)) + "}"
        case list():
            return "[" + ", ".join(map(_toml, value)) + "]"
        case float() | datetime.date() | datetime.time():
            return str(value)
    return json.dumps(value, ensure_ascii=False)


def _toml_members(table):
    return (f"{json.dumps(str(key))} = {_toml(value)}" for key, value in dict(table).items())


def _structured(load, dump, otherwise):
    """One change in ten is to the encoding, as is any to an input that no longer decodes."""

    def mutate(data, rng):
        if rng.random() < 0.9:
            with suppress(ValueError, TypeError, RecursionError, cbor2.CBORError):
                return dump(in_value(load(data), rng))
        return otherwise(data, rng)

    return mutate


in_cbor = _structured(cbor2.loads, cbor2.dumps, in_bytes)
in_json = _structured(json.loads, lambda value: json.dumps(value, indent=0).encode(), in_lines)
in_toml = _structured(
    lambda data: tomllib.loads(data.decode()),
    lambda value: "\n".join(_toml_members(value)).encode(),
    in_lines,
)
