"""The static relocations of each ISA's psABI, as rows: what is computed, and how it is stored."""

import struct
from collections.abc import Callable
from typing import Literal, NamedTuple

from slicecheck_scan.program import IsaName

Store = Callable[[bytearray, int, int], None]
Formula = Literal["absolute", "relative", "page", "from-got", "paired", "size", "thread"]


class Kind(NamedTuple):
    formula: Formula
    store: Store
    bits: int = 0
    """How wide a signed value may be; zero for no check."""
    got: bool = False
    """Whether the symbol's slot in the GOT stands in for the symbol."""
    call: bool = False


def _data(size: int, sign: int = 0, bits: int = 0) -> Store:
    """Sets the low bits of a number, or with a sign adds to or subtracts from them."""
    number = struct.Struct("<" + {1: "B", 2: "H", 4: "I", 8: "Q"}[size])
    mask = (1 << (bits or 8 * size)) - 1

    def store(data: bytearray, offset: int, value: int) -> None:
        number.pack_into(data, offset, value & mask)

    def update(data: bytearray, offset: int, value: int) -> None:
        (old,) = number.unpack_from(data, offset)
        number.pack_into(data, offset, old & ~mask | (old + sign * value if sign else value) & mask)

    return update if sign or bits else store


def _fields(*fields: tuple[int, int, int], size: int = 4, rounding: int = 0) -> Store:
    """Each field is its lowest bit in the value, its width, and its lowest bit in the instruction."""
    word = struct.Struct("<I" if size == 4 else "<H")

    def store(data: bytearray, offset: int, value: int) -> None:
        (instruction,) = word.unpack_from(data, offset)
        for source, width, position in fields:
            mask = (1 << width) - 1
            instruction = instruction & ~(mask << position) | (value + rounding >> source & mask) << position
        word.pack_into(data, offset, instruction)

    return store


def _uleb128(sign: int) -> Store:
    def store(data: bytearray, offset: int, value: int) -> None:
        length = next(n for n in range(1, len(data) + 2) if data[offset + n - 1] < 0x80)
        if sign:
            value = sum((data[offset + n] & 0x7F) << 7 * n for n in range(length)) + sign * value
        for n in range(length):
            data[offset + n] = data[offset + n] & 0x80 | value >> 7 * n & 0x7F

    return store


def _nothing(data: bytearray, offset: int, value: int) -> None:
    """For hints to the linker."""


_HINT = Kind("absolute", _nothing)
# A thread-local variable's offset is left as it is: the thread pointer is unknown anyway.
_THREAD = Kind("thread", _nothing)
_8, _16, _32, _64 = _data(1), _data(2), _data(4), _data(8)

_X86_64 = {
    0: _HINT,
    1: Kind("absolute", _64),
    2: Kind("relative", _32, 32),
    4: Kind("relative", _32, 32, call=True),
    10: Kind("absolute", _32, 33),
    11: Kind("absolute", _32, 32),
    12: Kind("absolute", _16),
    13: Kind("relative", _16, 16),
    14: Kind("absolute", _8),
    15: Kind("relative", _8, 8),
    24: Kind("relative", _64),
    25: Kind("from-got", _64),
    26: Kind("relative", _32, 32),
    27: Kind("from-got", _64, got=True),
    29: Kind("relative", _64),
    31: Kind("from-got", _64, call=True),
    32: Kind("size", _32),
    33: Kind("size", _64),
    **dict.fromkeys((9, 41, 42, 43), Kind("relative", _32, 32, got=True)),
    **dict.fromkeys((19, 20, 22, 34, 44, 45), Kind("relative", _32, 32, got=True)),
    **dict.fromkeys((17, 18, 21, 23, 35), _THREAD),
}

_ADRP = _fields((12, 2, 29), (14, 19, 5))
_IMM19 = _fields((2, 19, 5))
_LO12 = [_fields((scale, 12 - scale, 10)) for scale in range(5)]
_AARCH64 = {
    0: _HINT,
    256: _HINT,
    257: Kind("absolute", _64),
    258: Kind("absolute", _32, 33),
    259: Kind("absolute", _16),
    260: Kind("relative", _64),
    261: Kind("relative", _32, 32),
    262: Kind("relative", _16, 16),
    **{263 + n: Kind("absolute", _fields((16 * (n // 2), 16, 5))) for n in range(7)},
    273: Kind("relative", _IMM19, 21),
    274: Kind("relative", _fields((0, 2, 29), (2, 19, 5)), 21),
    275: Kind("page", _ADRP, 33),
    276: Kind("page", _ADRP),
    **{n: Kind("absolute", _LO12[scale]) for n, scale in {277: 0, 278: 0, 284: 1, 285: 2, 286: 3}.items()},
    299: Kind("absolute", _LO12[4]),
    279: Kind("relative", _fields((2, 14, 5)), 16, call=True),
    280: Kind("relative", _IMM19, 21, call=True),
    **dict.fromkeys((282, 283), Kind("relative", _fields((2, 26, 0)), 28, call=True)),
    309: Kind("relative", _IMM19, 21, got=True),
    311: Kind("page", _ADRP, 33, got=True),
    312: Kind("absolute", _LO12[3], got=True),
    313: Kind("from-got", _fields((3, 12, 10)), 16, got=True),
    314: Kind("relative", _32, 32, call=True),
    315: Kind("relative", _32, 32, got=True),
    **dict.fromkeys(range(512, 574), _THREAD),
}

_HI20 = _fields((12, 20, 12), rounding=0x800)
_LO12_I = _fields((0, 12, 20))
_LO12_S = _fields((0, 5, 7), (5, 7, 25))
_C_BRANCH = _fields((5, 1, 2), (1, 2, 3), (6, 2, 5), (3, 2, 10), (8, 1, 12), size=2)
_C_JUMP = _fields(
    (5, 1, 2), (1, 3, 3), (7, 1, 6), (6, 1, 7), (10, 1, 8), (8, 2, 9), (4, 1, 11), (11, 1, 12), size=2
)


def _auipc_jalr(data: bytearray, offset: int, value: int) -> None:
    _HI20(data, offset, value)
    _LO12_I(data, offset + 4, value)


_RISCV64 = {
    **dict.fromkeys((0, 43, 51), _HINT),
    1: Kind("absolute", _32),
    2: Kind("absolute", _64),
    16: Kind("relative", _fields((11, 1, 7), (1, 4, 8), (5, 6, 25), (12, 1, 31)), 13, call=True),
    17: Kind("relative", _fields((12, 8, 12), (11, 1, 20), (1, 10, 21), (20, 1, 31)), 21, call=True),
    **dict.fromkeys((18, 19), Kind("relative", _auipc_jalr, 32, call=True)),
    **dict.fromkeys((20, 21, 22, 62), Kind("relative", _HI20, 32, got=True)),
    23: Kind("relative", _HI20, 32),
    **dict.fromkeys((24, 63, 64), Kind("paired", _LO12_I)),
    25: Kind("paired", _LO12_S),
    26: Kind("absolute", _HI20, 32),
    27: Kind("absolute", _LO12_I),
    28: Kind("absolute", _LO12_S),
    **dict.fromkeys((8, 9, 29, 30, 31, 32, 65), _THREAD),
    **{33 + n: Kind("absolute", _data(1 << n, +1)) for n in range(4)},
    **{37 + n: Kind("absolute", _data(1 << n, -1)) for n in range(4)},
    41: Kind("relative", _32, 32, got=True),
    44: Kind("relative", _C_BRANCH, 9, call=True),
    45: Kind("relative", _C_JUMP, 12, call=True),
    52: Kind("absolute", _data(1, -1, bits=6)),
    53: Kind("absolute", _data(1, bits=6)),
    **{54 + n: Kind("absolute", _data(1 << n)) for n in range(3)},
    57: Kind("relative", _32, 32),
    59: Kind("relative", _32, 32, call=True),
    60: Kind("absolute", _uleb128(0)),
    61: Kind("absolute", _uleb128(-1)),
}

KINDS: dict[IsaName, dict[int, Kind]] = {"x86-64": _X86_64, "aarch64": _AARCH64, "riscv64": _RISCV64}
