"""Requests over a byte stream, such as a serial line, that the host relays.

A frame is one line of text, so a console can share the stream: a mark, a space, base64url fields joined by
dots, a space, and the CRC-32 of that middle part as 8 hex digits. Anything else on the stream is ignored.

    @slicecheck1>  id, path, media type, body
    @slicecheck1<  the same id, status, Location header, body
"""

import binascii
import errno
import os
import re
import select
import socket
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from slicecheck_sdk.errors import UnreachableError
from slicecheck_sdk.release import from_base64, to_base64
from slicecheck_sdk.transport import MAX_BODY, Response

REQUEST, RESPONSE = b"@slicecheck1>", b"@slicecheck1<"
MAX_LINE, CHUNK, FIELDS = 2 * MAX_BODY, 1 << 16, 4


def frame(mark: bytes, *fields: bytes) -> bytes:
    text = ".".join(map(to_base64, fields)).encode()
    return b"\n%s %s %08x\n" % (mark, text, binascii.crc32(text))


def unframe(mark: bytes, line: bytes) -> list[bytes] | None:
    """None unless the line ends in an undamaged frame with this mark."""
    found = re.search(re.escape(mark) + rb" ([\w.-]*) ([0-9a-f]{8})\s*$", line)
    if found and int(found[2], 16) == binascii.crc32(found[1]) and found[1].count(b".") == FIELDS - 1:
        with suppress(ValueError):
            return [from_base64(field) for field in found[1].decode().split(".")]
    return None


class Lines:
    """Cuts a stream into lines, and drops the start of any that is too long for a frame."""

    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        self._rest += data
        if b"\n" not in data:
            del self._rest[:-MAX_LINE]
            return []
        *lines, self._rest = self._rest.split(b"\n")
        return list(map(bytes, lines))

    @property
    def unfinished(self) -> bytes:
        return bytes(self._rest)


@contextmanager
def opened(path: Path) -> Iterator[int]:
    """A non-blocking descriptor for a Unix socket, or for a terminal, which is raw until the end."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as connection:
            connection.setblocking(False)
            connection.connect(str(path))
            yield connection.fileno()
        return
    if path.exists() and not path.is_char_device():
        raise OSError(errno.ENOTTY, "neither a serial device nor a socket", str(path))
    descriptor = os.open(path, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
    try:
        settings = termios.tcgetattr(descriptor) if os.isatty(descriptor) else None
        if settings:
            tty.setraw(descriptor, termios.TCSANOW)
        try:
            yield descriptor
        finally:
            with suppress(termios.error):
                if settings:
                    termios.tcsetattr(descriptor, termios.TCSANOW, settings)
    finally:
        os.close(descriptor)


def send(descriptor: int, data: bytes, deadline: float) -> None:
    while data:
        if not select.select([], [descriptor], [], _left(deadline))[1]:
            raise TimeoutError("the other end of the line has stopped reading")
        with suppress(BlockingIOError):
            data = data[os.write(descriptor, data) :]


def receive(descriptor: int, deadline: float | None = None) -> bytes:
    """Empty once the other end has closed."""
    while select.select([descriptor], [], [], None if deadline is None else _left(deadline))[0]:
        with suppress(BlockingIOError):
            return os.read(descriptor, CHUNK)
    raise TimeoutError


def _left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError("the line is too slow")
    return left


class Line:
    """The guest's end. One program uses it at a time."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path)

    def post(self, path: str, media_type: str, body: bytes, timeout: float) -> Response:
        deadline, name, lines = time.monotonic() + timeout, os.urandom(6), Lines()
        try:
            with opened(self._path) as descriptor:
                send(descriptor, frame(REQUEST, name, path.encode(), media_type.encode(), body), deadline)
                while data := receive(descriptor, deadline):
                    for line in lines.feed(data):
                        match unframe(RESPONSE, line):
                            case [answers, status, location, content] if answers == name:
                                return Response(int(status), content, location.decode())
            raise OSError("the other end closed it")
        except (OSError, ValueError) as error:
            cause = f"no answer in {timeout:g} s" if isinstance(error, TimeoutError) else str(error)
            raise UnreachableError(f"cannot reach the relay on {self._path}: {cause}") from error
