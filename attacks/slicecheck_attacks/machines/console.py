"""A firmware's text console, for drivers that work by typing commands."""

import re
import socket
import threading
from contextlib import suppress

from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.machines.base import Wait

KEPT_CHARACTERS = 1 << 20
QUOTED_CHARACTERS = 200


class Console:
    def __init__(self, uart: socket.socket, wait: Wait) -> None:
        """`wait` is the machine's, so every wait ends with its time-out, or when it stops."""
        self._uart, self._wait = uart, wait
        self._unread = ""
        self._lock = threading.Lock()
        # Firmware stalls when nobody takes its output. The thread ends with the machine.
        threading.Thread(target=self._listen, args=(uart.dup(),), daemon=True).start()

    def _listen(self, uart: socket.socket) -> None:
        with uart, suppress(OSError):
            while data := uart.recv(1 << 16):
                with self._lock:
                    # One character for each byte, so that noise on the line is no error.
                    text = self._unread + data.decode("latin-1").replace("\r", "")
                    self._unread = text[-KEPT_CHARACTERS:]

    def send(self, line: str, end: str = "\r") -> None:
        """Types a line, and Enter."""
        left = bytearray((line + end).encode())

        def sent() -> bool:
            with suppress(BlockingIOError, ConnectionError):
                del left[: self._uart.send(left, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)]
            return not left

        self._wait(sent, "the console to take a line")

    def expect(self, pattern: str) -> re.Match[str]:
        """Waits for output that matches, and drops all up to the match's end. Lines end in "\\n" alone."""
        expression = re.compile(pattern, re.MULTILINE)
        matches: list[re.Match[str]] = []

        def matched() -> bool:
            with self._lock:
                if match := expression.search(self._unread):
                    self._unread = self._unread[match.end() :]
                    matches.append(match)
            return bool(matches)

        try:
            self._wait(matched, f"the console to print {pattern!r}")
        except MachineError as error:
            last = self._unread[-QUOTED_CHARACTERS:]
            raise MachineError(f"{error}; it printed {repr(last) if last else 'nothing'}") from error
        return matches[0]

    def ask(self, line: str, pattern: str) -> re.Match[str]:
        """Sends a line and expects its answer. Nothing printed before can pass for that."""
        with self._lock:
            self._unread = ""
        self.send(line)
        return self.expect(pattern)
