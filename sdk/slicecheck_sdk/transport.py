"""How a request reaches the service. Nothing here is trusted, so plain HTTP is enough."""

import json
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Protocol, TypeVar
from urllib.parse import urlsplit

from slicecheck_sdk.errors import UnreachableError, UsageError

MAX_BODY = 1 << 20
TIMEOUT, ATTEMPTS = 30.0, 3
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_TIMEOUT = 0.25, 8.0, 86400
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    body: bytes
    location: str = ""

    def expect(self, *statuses: int) -> "Response":
        if self.status in statuses:
            return self
        detail = ""
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            detail = f": {json.loads(self.body)['detail']}"[:300]
        raise UnreachableError(f"the answer was HTTP {self.status}, not a decision{detail}")


class Transport(Protocol):
    def post(self, path: str, media_type: str, body: bytes, timeout: float) -> Response:
        """Raises `UnreachableError` unless a whole response arrives in `timeout` seconds."""


class Http:
    """Follows no redirect, and uses no proxy."""

    def __init__(self, url: str) -> None:
        if "@" in url or "?" in url:  # Neither would be sent, and errors would show them on the console.
            raise UsageError("the service's URL cannot hold a user, a password or a query")
        try:
            self._url = urlsplit(url)
            self._host, self._port = self._url.hostname or "", self._url.port
            if self._url.scheme not in ("http", "https") or not self._host or " " in url:
                raise ValueError(url)
        except ValueError as error:
            raise UsageError(f"expected the service as http[s]://HOST[:PORT], not {url!r}") from error

    def post(self, path: str, media_type: str, body: bytes, timeout: float) -> Response:
        import http.client  # Slow to load, and a guest on a serial line never needs it.

        kind = http.client.HTTPSConnection if self._url.scheme == "https" else http.client.HTTPConnection
        deadline = time.monotonic() + timeout
        try:
            with closing(kind(self._host, self._port or kind.default_port, timeout=timeout)) as connection:
                connection.connect()
                # A socket's time-out starts again with each byte, so a slow sender could hold us for ever.
                alarm = threading.Timer(deadline - time.monotonic(), _hang_up, [connection.sock])
                alarm.start()
                try:
                    headers = {"Content-Type": media_type} if body else {}
                    connection.request("POST", self._url.path.rstrip("/") + path, body, headers)
                    with connection.getresponse() as reply:
                        content = reply.read(MAX_BODY + 1)
                finally:
                    alarm.cancel()
            if len(content) > MAX_BODY or reply.length or time.monotonic() >= deadline:
                raise ValueError("the response is too long, or was cut short")
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = f"no answer in {timeout:g} s" if time.monotonic() >= deadline else str(error)[:300]
            raise UnreachableError(f"cannot reach {self._url.geturl()}: {cause}") from error
        return Response(reply.status, content, reply.getheader("Location", ""))


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def transport_to(service: str | Transport) -> Transport:
    return Http(service) if isinstance(service, str) else service


def retrying(handshake: Callable[[], T], attempts: int, timeout: float) -> T:
    """Starts again while the service is unreachable. A decision or a forgery is final."""
    if attempts < 1 or not 0 < timeout <= _LONGEST_TIMEOUT:
        raise UsageError("there must be at least one attempt, and a time-out above 0 and up to a day")
    pause = _FIRST_PAUSE
    for _ in range(attempts - 1):
        with suppress(UnreachableError):
            return handshake()
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
    return handshake()
