"""The host's end of `line.py`. It sees no secret, and nobody needs to trust it."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from slicecheck_sdk import client, line, release
from slicecheck_sdk.errors import UnreachableError
from slicecheck_sdk.transport import TIMEOUT, Response, Transport, transport_to

# The host does not trust the guest either: it gets the handshakes, and no other page of the service.
_HANDSHAKES = re.compile(
    rf"({release.SESSIONS_PATH}|{client.API}/session)(/{release.SESSION_ID.pattern})?"
    rf"|{client.API}/newSession\?nonce(Size)?=[\w%-]+",
    re.ASCII,
)


class Relay:
    def __init__(self, service: str | Transport, timeout: float = TIMEOUT) -> None:
        self._service, self._timeout, self._lines = transport_to(service), timeout, line.Lines()

    def feed(self, data: bytes) -> tuple[bytes, bytes]:
        """Takes bytes from the guest. Returns the bytes to send back, and its whole lines of other output."""
        answers, console = b"", []
        for text in self._lines.feed(data):
            if fields := line.unframe(line.REQUEST, text):
                name, path, media_type, body = fields
                reply = self._forward(path.decode("latin-1"), media_type.decode("latin-1"), body)
                status = str(reply.status).encode()
                answers += line.frame(line.RESPONSE, name, status, reply.location.encode(), reply.body)
            else:
                console.append(text + b"\n")
        return answers, b"".join(console)

    def serve(self, path: Path) -> Iterator[bytes]:
        """Relays a serial device or a Unix socket until it closes, and yields the guest's other output."""
        with line.opened(path) as descriptor:
            while data := line.receive(descriptor):
                answers, console = self.feed(data)
                # A guest that gave up on an answer will ask again, and needs the relay to be there still.
                with suppress(TimeoutError, BrokenPipeError):
                    line.send(descriptor, answers, time.monotonic() + self._timeout)
                yield console
        yield self._lines.unfinished

    def _forward(self, path: str, media_type: str, body: bytes) -> Response:
        if not _HANDSHAKES.fullmatch(path) or not media_type.isprintable():
            return _problem(404, "the relay carries only attestation handshakes")
        try:
            return self._service.post(path, media_type, body, self._timeout)
        except UnreachableError as error:
            return _problem(502, f"the relay {error}")


def _problem(status: int, detail: str) -> Response:
    return Response(status, json.dumps({"status": status, "detail": detail}).encode())
