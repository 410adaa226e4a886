"""A damaged guest, or a peer that misbehaves, gets one clear error and never a pass."""

import hashlib
import io
import shutil
import socket
import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sdk.stand_ins import BUS_ADDRESS
from slicecheck_sdk import attest, check_layout, extend, line, release
from slicecheck_sdk.errors import SourceError, UsageError
from slicecheck_sdk.relay import Relay
from slicecheck_sdk.sources import bus, tsm
from slicecheck_sdk.system import TREE, pinned_verifier
from slicecheck_sdk.transport import MAX_BODY, Http, Response
from slicecheck_verifier.formats import slice_token

NONCE = b"a fresh nonce"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (f"{TREE}/bus/reg", struct.pack(">QQ", BUS_ADDRESS, 0)),
        (f"{TREE}/bus/reg", struct.pack(">QQ", 1 << 63, bus.SIZE)),
        (f"{TREE}/memory/reg", struct.pack(">QQ", 0x8100_0000, 0)),
        (f"{TREE}/memory/reg", struct.pack(">QI", 0x8100_0000, 1 << 24)),
        (f"{TREE}/#size-cells", None),
        ("sys/devices/system/cpu/online", ""),
        ("sys/devices/system/cpu/cpu1/of_node/reg", None),
        ("proc/iomem", None),
    ],
)
def test_an_unreadable_machine_is_neither_a_match_nor_a_mismatch(guest, name, content):
    if content is None:
        (guest.root / name).unlink()
    else:
        guest.write(name, content)
    with pytest.raises(SourceError):
        check_layout(root=guest.root)


@pytest.mark.parametrize("counts", [(bus.MAX_CORES + 1, 1), (2, 2)])
def test_a_layout_that_cannot_be_is_refused(guest, counts):
    struct.pack_into("<II", guest.bus, bus.LAYOUT + 16, *counts)
    with pytest.raises(SourceError, match="layout"):
        check_layout(root=guest.root)


def test_a_guest_without_proc_has_no_pin(tmp_path):
    with pytest.raises(SourceError, match="kernel command line"):
        pinned_verifier(tmp_path)


def test_an_empty_key_file_binds_nothing(source):
    with pytest.raises(UsageError, match="empty"):
        attest(NONCE, key=b"", source=source)


def test_a_large_file_is_measured_in_little_memory(source, tmp_path):
    size = 1 << 24
    with (tmp_path / "image").open("w+b") as image:
        image.truncate(size)
        tracemalloc.start()
        try:
            extend(1, image, source=source)
            assert tracemalloc.get_traced_memory()[1] < size // 8
        finally:
            tracemalloc.stop()
    extend(2, io.BytesIO(bytes(size)), source=source)
    expected = hashlib.sha256(bytes(32) + hashlib.sha256(bytes(size)).digest()).digest()
    assert source.attester.guest[slice_token.REGISTERS][1:3] == [expected, expected]


@pytest.mark.parametrize("url", ["http://me:hunter2@127.0.0.1", "http://127.0.0.1/?key=hunter2"])
def test_parts_of_a_url_that_would_be_dropped_are_refused_and_not_shown(url):
    with pytest.raises(UsageError) as caught:
        Http(url)
    assert "hunter2" not in str(caught.value)


class Talkative:
    def post(self, path, media_type, body, timeout):
        return Response(201, bytes(MAX_BODY))


@pytest.fixture
def port(tmp_path):
    """An emulator's serial port, as a Unix socket."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(30)
        listener.bind(str(tmp_path / "s"))
        listener.listen()
        yield listener


def relayed(port, data, **options):
    """The console of a guest that sends this, and reads nothing."""

    def guest():
        peer = port.accept()[0]
        peer.sendall(data)
        peer.shutdown(socket.SHUT_WR)
        return peer

    with ThreadPoolExecutor(1) as thread:
        peer = thread.submit(guest)
        try:
            return b"".join(Relay(Talkative(), **options).serve(Path(port.getsockname())))
        finally:
            peer.result().close()


def test_the_relay_outlives_a_guest_that_stops_reading_and_keeps_its_last_words(port):
    request = line.frame(line.REQUEST, b"1", release.SESSIONS_PATH.encode(), b"", b"")
    assert relayed(port, request + b"Kernel panic", timeout=0.05).strip() == b"Kernel panic"


def test_the_relay_refuses_a_plain_file_as_bad_usage(command, tmp_path):
    (tmp_path / "notes").write_text("mine")
    done = command("relay", "--line", tmp_path / "notes", "--url", "http://127.0.0.1")
    assert done.returncode == 2
    assert b"notes" in done.stderr


@pytest.fixture
def configfs(tmp_path):
    """A stand-in directory, whose entries come and go with their files. Not run on real hardware.

    Its files are plain, so the test gives the value that `generation` takes once the challenge is written.
    """

    def stand_in(generation, report):
        class Entry(type(tmp_path)):
            def mkdir(self, mode):
                super().mkdir(mode)
                for name, text in {"provider": tsm.PROVIDER, "generation": "7", "outblob": report}.items():
                    (self / name).write_text(text)

            def write_bytes(self, data):
                stand_in.challenge = data
                (self.parent / "generation").write_text(f"{generation}\n")

            def rmdir(self):
                shutil.rmtree(self)

        return tsm.ConfigfsTsm(Entry(tmp_path))

    yield stand_in
    assert not list(tmp_path.iterdir())


def test_configfs_takes_a_report_one_generation_later(configfs):
    assert attest(NONCE, source=configfs(8, "a token")) == b"a token"
    assert configfs.challenge == NONCE.ljust(64, b"\0")


@pytest.mark.parametrize(
    ("generation", "report", "says"),
    [
        (9, "a token", "another program"),
        (7, "a token", "did not take"),
        (8, "", "empty"),
        ("x", "a", "no report"),
    ],
)
def test_configfs_refuses_any_other_report(configfs, generation, report, says):
    with pytest.raises(SourceError, match=says):
        attest(NONCE, source=configfs(generation, report))
