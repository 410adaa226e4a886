"""Calls into c/driver.c.

A call is a name and its arguments: a number is eight bytes, and a byte string has its size in front.
The answer is a line of decimal numbers and x-prefixed hex strings.
"""

import select
import struct
import subprocess

HUNG_SECONDS = 120


def _wire(value):
    if isinstance(value, int):
        return struct.pack("<Q", value)
    if isinstance(value, bytes):
        return _wire(len(value)) + value
    return b"".join(map(_wire, value))


class Driver:
    def __init__(self, program, hung_seconds=HUNG_SECONDS):
        self.hung_seconds = hung_seconds
        self.process = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __call__(self, name, *arguments):
        self.process.stdin.write(_wire([name.encode().ljust(32, b"\0"), arguments]))
        self.process.stdin.flush()
        if not select.select([self.process.stdout], [], [], self.hung_seconds)[0]:
            self.process.kill()
        line = self.process.stdout.readline().decode()
        assert line.endswith("\n"), f"the driver died or hung in {name}; see the captured standard error"
        return [bytes.fromhex(word[1:]) if word[0] == "x" else int(word) for word in line.split()]

    def close(self):
        self.process.communicate(timeout=HUNG_SECONDS)
        assert self.process.returncode == 0
