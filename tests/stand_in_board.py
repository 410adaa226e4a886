"""QEMU behind a pty, standing in for a board. Run as a script, this is the board's reset command."""

import contextlib
import json
import os
import random
import select
import signal
import subprocess
import sys
import threading
import tty
from pathlib import Path


class Cable:
    """Joins two ptys. `to_board` and `to_host` may change the bytes that pass."""

    def __init__(self):
        (self._host, host), (self._board, board) = self._ptys = os.openpty(), os.openpty()
        self.host_port, self.board_port = os.ttyname(host), os.ttyname(board)
        for fd in (host, board):
            tty.setraw(fd)
        for fd in (self._host, self._board):
            os.set_blocking(fd, False)
        self.to_board = self.to_host = bytes
        self._unplugged = threading.Event()
        self._thread = threading.Thread(target=self._relay)
        self._thread.start()

    def _relay(self):
        while not self._unplugged.is_set():
            for source in select.select([self._host, self._board], [], [], 0.05)[0]:
                data = os.read(source, 4096)
                with contextlib.suppress(BlockingIOError):
                    if source == self._host:
                        os.write(self._board, self.to_board(data))
                    else:
                        os.write(self._host, self.to_host(data))

    def close(self):
        self._unplugged.set()
        self._thread.join()
        for fd in (fd for pair in self._ptys for fd in pair):
            os.close(fd)


class Noise:
    """Flips, drops or adds to one byte in so many."""

    def __init__(self, seed, one_in):
        self._random, self._one_in, self.faults = random.Random(seed), one_in, 0

    def __call__(self, data):
        return b"".join(map(self._pass, data))

    def _pass(self, byte):
        if self._random.randrange(self._one_in):
            return bytes([byte])
        self.faults += 1
        flipped = bytes([byte ^ 1 << self._random.randrange(8)])
        return self._random.choice(
            [b"", flipped, self._random.randbytes(20), b"\r\nlogin: ~}" + bytes([byte])]
        )


def power_off(folder):
    pid_file = folder / "qemu.pid"
    if pid_file.exists():
        with contextlib.suppress(ProcessLookupError):
            process = os.pidfd_open(int(pid_file.read_text()))
            signal.pidfd_send_signal(process, signal.SIGTERM)
            select.select([process], [], [])
            os.close(process)
        pid_file.unlink()


def reset(folder, contents, arguments):
    power_off(folder)
    command = json.loads((folder / "qemu.json").read_text())
    for image in contents.iterdir():
        kept = folder / image.name
        kept.write_bytes(image.read_bytes())
        command += ["-device", f"loader,force-raw=on,addr={image.stem},file={kept}"]
    # Even a test run that is killed leaves no QEMU for long.
    qemu = subprocess.Popen(["timeout", "300", *command, *arguments], start_new_session=True)
    (folder / "qemu.pid").write_text(str(qemu.pid))


if __name__ == "__main__":
    reset(Path.cwd(), Path(sys.argv[1]), sys.argv[2:])
