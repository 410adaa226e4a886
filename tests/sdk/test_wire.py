import hashlib
import socket
import time
from contextlib import suppress

import pytest
from joserfc import jwe
from joserfc.jwk import ECKey

from sdk.stand_ins import repeating, serial_line
from slicecheck_sdk import Line, fetch_result, fetch_secret, line, release, sealing
from slicecheck_sdk.errors import UnreachableError
from slicecheck_sdk.relay import Relay
from slicecheck_sdk.transport import Http, Response

PIN = "ab" * 32


def test_the_challenge_is_as_documented():
    fields = b"\0\0\0\1n" + b"\0\0\0\2ky" + b"\0\0\0\4disk" + b"\0\0\0\x20" + b"\xab" * 32
    expected = b"slicecheck/secret-release/v1/tag" + hashlib.sha256(fields).digest()
    assert release.challenge(b"n", b"ky", "disk", PIN) == expected


def test_the_jwe_agrees_with_joserfc_both_ways():
    key = sealing.new_key()
    theirs = ECKey(key, key)
    assert jwe.decrypt_compact(sealing.seal(b"ours", key.public_key()), theirs).plaintext == b"ours"
    sealed = jwe.encrypt_compact(dict(release.JWE_HEADER), b"theirs", theirs)
    assert sealing.unseal(sealed, key) == b"theirs"
    with pytest.raises(release.WireError):
        sealing.unseal(sealed, sealing.new_key())


@pytest.mark.parametrize("kind", [release.Offer, release.Request, release.Reply, release.Decision])
def test_junk_is_a_wire_error(kind):
    wrong = b'{"version":1,"session":"../x","nonce":1,"key":[],"identity":null,"jwe":2}'
    for body in b"", b"\xff", b"[" * 100_000, b"[]", b'{"version":2}', b'{"version":1}', wrong:
        with pytest.raises(release.WireError):
            kind.decode(body)


class Fixed:
    def __init__(self, response):
        self.response, self.paths = response, []

    def post(self, path, media_type, body, timeout):
        self.paths.append(path)
        return self.response


@pytest.mark.parametrize("response", [Response(503, b'{"detail":"\\u001b[2J"}'), Response(201, b"<html>")])
def test_retries_are_bounded_and_errors_printable(source, response):
    service = Fixed(response)
    with pytest.raises(UnreachableError) as caught:
        fetch_secret(service, "disk", verifier=PIN, source=source, attempts=2)
    assert len(service.paths) == 2
    assert str(caught.value).isprintable()
    with pytest.raises(UnreachableError):
        fetch_result(service, b"a fresh nonce", source=source, attempts=1)


@pytest.mark.parametrize("start", [b"", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_server_that_drips_cannot_hold_a_guest(start):
    with socket.create_server(("127.0.0.1", 0)) as server:
        peers = []

        def drip():
            if not peers:
                peers.append(server.accept()[0])
                peers[0].send(start)
            time.sleep(0.02)
            with suppress(OSError):
                peers[0].send(b"x")

        with repeating(drip), pytest.raises(UnreachableError, match=r"no answer in 0\.2 s"):
            Http(f"http://127.0.0.1:{server.getsockname()[1]}").post("/", "", b"", 0.2)
        peers[0].close()


def test_a_line_ignores_noise_stale_answers_and_damage():
    body = bytes(range(256)) * 4
    relay = Relay(Fixed(Response(201, body, "session/1")))

    def answer(data):
        good = relay.feed(data)[0]
        stale = line.frame(line.RESPONSE, b"old", b"200", b"", b"stale")
        damaged = good[:100] + good[100:104].swapcase() + good[104:]
        return good and b"login: " + stale + damaged + good.replace(b"\n", b"\r\n")

    with serial_line(answer) as device:
        reply = Line(device).post(release.SESSIONS_PATH, "", b"x" * 20_000, 10)
    assert reply == Response(201, body, "session/1")


def test_a_silent_line_times_out_and_a_file_is_left_alone(tmp_path):
    with serial_line(lambda data: b"") as device, pytest.raises(UnreachableError, match="no answer"):
        Line(device).post("/", "", b"", 0.1)
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(UnreachableError, match="neither"):
        Line(tmp_path / "notes").post("/", "", b"", 0.1)
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.parametrize("path", ["/metrics", "/release/v1/session/../../x", "/release/v1/session\r\nA: b"])
def test_the_relay_carries_only_handshakes(path):
    service = Fixed(Response(200, b""))
    answer, console = Relay(service).feed(b"boot\n" + line.frame(line.REQUEST, b"1", path.encode(), b"", b""))
    assert line.unframe(line.RESPONSE, answer)[1] == b"404"
    assert console.strip() == b"boot"
    assert not service.paths
