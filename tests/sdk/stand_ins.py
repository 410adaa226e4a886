"""A Linux guest as a folder, and a host that carries its bytes. Both are modelled; the SDK is not."""

import mmap
import os
import select
import struct
import threading
import time
import tty
from contextlib import contextmanager

from slicecheck_sdk.sources import bus
from slicecheck_sdk.system import TREE

BUS_ADDRESS = 0x1_0000
DISK_KEY = b"\0a disk key\xff\r\n"


@contextmanager
def repeating(step):
    stop = threading.Event()

    def loop():
        while not stop.is_set():
            step()

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


class Guest:
    """dev, proc and sys, with a slicevisor behind dev/mem that signs with a software source."""

    def __init__(self, root, source):
        self.root, self.source, self.status, self.paused, self.served = root, source, 0, False, []
        cores, (memory,) = source.layout().cores, source.layout().memory
        self.write("proc/cmdline", "quiet\n")
        self.write(
            "proc/iomem",
            f"{memory.base:x}-{memory.base + 0x7FFFF:x} : Reserved\n"
            f"{memory.base + 0x80000:x}-{memory.end - 1:x} : System RAM\n",
        )
        self.write("sys/devices/system/cpu/online", f"0-{len(cores) - 1}\n")
        for number, core in enumerate(reversed(cores)):
            self.write(f"sys/devices/system/cpu/cpu{number}/of_node/reg", core.to_bytes(4))
        for name, value in {
            "#address-cells": (2).to_bytes(4),
            "#size-cells": (2).to_bytes(4),
            "compatible": b"slicecheck,slice\0",
            "memory/device_type": b"memory\0",
            "memory/reg": struct.pack(">QQ", memory.base, memory.size),
            "bus/compatible": b"slicecheck,bus\0",
            "bus/reg": struct.pack(">QQ", BUS_ADDRESS, bus.SIZE),
        }.items():
            self.write(f"{TREE}/{name}", value)
        self.write("dev/mem", bytes(BUS_ADDRESS + bus.SIZE))
        with (root / "dev/mem").open("r+b") as file:
            self.bus = mmap.mmap(file.fileno(), bus.SIZE, offset=BUS_ADDRESS)
        struct.pack_into("<II", self.bus, 0, bus.MAGIC, bus.VERSION)
        struct.pack_into(f"<16xII8x{len(cores)}Q", self.bus, bus.LAYOUT, len(cores), 1, *cores)
        struct.pack_into("<QQ", self.bus, bus.LAYOUT + 32 + 8 * bus.MAX_CORES, memory.base, memory.size)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    def serve(self):
        asked, answered = struct.unpack_from("<II", self.bus, bus.ASKED)
        if asked == answered or self.paused:
            time.sleep(0.001)
            return
        operation, index, data = struct.unpack_from("<II64s", self.bus, bus.MESSAGE)
        self.served.append((asked, operation))
        token = self.source.evidence(data) if operation == bus.TOKEN else b""
        if operation == bus.EXTEND:
            self.source.extend(index, data[:32])
        self.bus[bus.REPLY : bus.REPLY + len(token)] = token
        struct.pack_into("<II", self.bus, bus.STATUS, self.status, len(token))
        self.bus[bus.ANSWERED : bus.ANSWERED + 4] = struct.pack("<I", asked)


@contextmanager
def serial_line(answer):
    """The path of a terminal whose other end replies with `answer(bytes)`."""
    host, guest = os.openpty()
    tty.setraw(guest)

    def step():
        if select.select([host], [], [], 0.01)[0]:
            os.write(host, answer(os.read(host, 4096)))

    try:
        with repeating(step):
            yield os.ttyname(guest)
    finally:
        os.close(host)
        os.close(guest)


class Meddler:
    """A transport that lets `request(body)` and `response(Response)` change a handshake's messages."""

    def __init__(self, inner, offer=None, request=None, response=None):
        self.inner, self.offer, self.request, self.response, self.seen = inner, offer, request, response, []

    def post(self, path, media_type, body, timeout):
        if body and self.request:
            body = self.request(body)
        reply = self.inner.post(path, media_type, body, timeout)
        self.seen.append((path, body, reply))
        change = self.response if body else self.offer
        return change(reply) if change else reply
