"""What passes over a serial line. agent/line.c and agent/serial.c are the other end."""

import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

CALL, PART, LAST, FETCH = range(1, 5)
READY, RUNNING, OUTCOMES, CRASHED = range(0x81, 0x85)
BODY_LIMIT = 256
HEADER, CHECKSUM = struct.Struct("<BBHI"), struct.Struct("<I")
LONGEST_ON_THE_WIRE = 2 * (HEADER.size + BODY_LIMIT + CHECKSUM.size + 1)
FLAG, ESCAPE, ESCAPED_FLAG, ESCAPED_ESCAPE = b"\x7e", b"\x7d", b"\x7d\x5e", b"\x7d\x5d"
MORE = 0x80

Record = Sequence[int]
"""The 64-bit words of an op or an outcome."""


class Frame(NamedTuple):
    kind: int
    core: int
    first: int = 0
    """The index of the first op or outcome meant."""
    number: int = 0
    """The batch's sequence number."""
    body: bytes = b""

    def encode(self) -> bytes:
        plain = HEADER.pack(self.kind, self.core, self.first, self.number) + self.body
        plain += CHECKSUM.pack(zlib.crc32(plain))
        return FLAG + plain.replace(ESCAPE, ESCAPED_ESCAPE).replace(FLAG, ESCAPED_FLAG) + FLAG


class Decoder:
    """Picks the intact frames out of a stream that holds other things too."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, data: bytes) -> Iterator[Frame]:
        *pieces, rest = (self._unfinished + data).split(FLAG)
        self._unfinished = rest[-LONGEST_ON_THE_WIRE:]
        for piece in pieces:
            plain = piece.replace(ESCAPED_FLAG, FLAG).replace(ESCAPED_ESCAPE, ESCAPE)
            content, checksum = plain[: -CHECKSUM.size], plain[-CHECKSUM.size :]
            if len(content) >= HEADER.size and CHECKSUM.pack(zlib.crc32(content)) == checksum:
                yield Frame._make((*HEADER.unpack_from(content), content[HEADER.size :]))


def _pack(record: Record, previous: Record) -> bytearray:
    """A byte that marks the words that differ from the previous record's, then each XOR in LEB128."""
    packed = bytearray(1)
    for index, word in enumerate(record):
        rest = word ^ previous[index] if previous else word
        while rest:
            packed[0] |= 1 << index
            packed.append(rest if rest < MORE else rest & 0xFF | MORE)
            rest >>= 7
    return packed


def bodies(records: Iterable[Record]) -> Iterator[tuple[int, bytes]]:
    """Packs records into at least one body, each with the index of its first record."""
    first, body = 0, bytearray()
    previous: Record = ()
    for index, record in enumerate(records):
        packed = _pack(record, previous)
        if len(body) + len(packed) > BODY_LIMIT:
            yield first, bytes(body)
            first, body, packed = index, bytearray(), _pack(record, ())
        body += packed
        previous = record
    yield first, bytes(body)


def records(body: bytes, words: int) -> Iterator[Record]:
    """Raises ValueError for a word that is cut short or too wide."""
    record, stream = [0] * words, iter(body)
    for changed in stream:
        for index in (index for index in range(words) if changed >> index & 1):
            for shift, byte in zip(range(0, 64, 7), stream, strict=False):
                record[index] ^= (byte & ~MORE) << shift
                if byte < MORE:
                    break
            else:
                raise ValueError("a word is cut short")
            if record[index] >> 64:
                raise ValueError("a word has more than 64 bits")
        yield tuple(record)
