"""Debian's Linux, in a slice of the reference firmware, gets its disk key from a running `slicecheck serve`.

Each test is one boot. A refusal counts only if the guest names the expected cause, halts by itself, and the
service's log agrees.
"""

import json
import re
import secrets
import time
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import required
from serving import Service, granting
from slicecheck_attacks.errors import BuildError
from slicecheck_attacks.linux import debian, host, initramfs, volume
from slicecheck_attacks.tenant import policy_for
from slicecheck_sdk import release, sealing
from slicecheck_sdk.relay import Relay
from slicecheck_sdk.transport import Http, Response

PATIENCE = 400
HALTED = "reboot: System halted"
READ_AND_HALT = 'echo "<2>the volume holds $(head -n 1 /dev/mapper/data)" >/dev/kmsg; halt -f'
# No code reads this file, so only the measurement can tell that it changed.
MOTTO = b"one byte of this is all that the host changes"


@dataclass(frozen=True)
class Guest:
    packages: Path
    key: bytes
    content: str
    initramfs: bytes


@dataclass(frozen=True)
class Outcome:
    console: str
    decisions: list[dict]
    wire: bytes

    def assert_locked(self, status, cause):
        assert f"slicecheck: data stays locked (status {status})" in self.console
        assert re.search(cause, self.console)
        assert "the volume holds" not in self.console

    def rules(self):
        (decision,) = self.decisions
        assert decision["verdict"] == "fail"
        return {reason.partition(":")[0] for reason in decision["reasons"]}


@pytest.fixture(scope="session")
def guest(qemu):
    key, content = secrets.token_bytes(32), secrets.token_hex(16)
    try:
        packages = debian.root()
        disk = volume.encrypted(content.encode().ljust(4096, b"\n"), key)
    except BuildError as error:
        required.missing(str(error))
    files = {
        "etc/motto": MOTTO,
        "etc/slicecheck/volumes": b"data /disk.img disk --line /dev/ttyS0 --timeout 120\n",
        "etc/slicecheck/data.header": disk[: volume.HEADER_SIZE],
        # The disk's own header is wiped, to show that only the measured one is used.
        "disk.img": bytes(volume.HEADER_SIZE) + disk[volume.HEADER_SIZE :],
    }
    return Guest(packages, key, content, initramfs.build(packages, files, READ_AND_HALT))


@pytest.fixture
def boot(guest, slicecheck, tmp_path):
    """The tenant approves the honest build. The host then chooses what it loads and how it relays."""

    def run(loaded=guest.initramfs, relaying=Http):
        state, policy, key = tmp_path / "state", tmp_path / "policy.toml", tmp_path / "key"
        key.write_bytes(guest.key)
        assert slicecheck("secret", "add", "disk", key, "--state", state).returncode == 0
        identity = slicecheck("identity", "--state", state).stdout.strip()
        arguments = f"console=ttyS0 quiet sysctl.kernel.sysrq=0 slicecheck.verifier={identity}"
        with host.boot() as booted:
            approved = host.request_for(booted, guest.packages, guest.initramfs, arguments)
            policy.write_text(granting(policy_for(booted, host.GUEST, approved, arguments), "disk"))
            with Service(policy, state) as service:
                host.start(booted, host.request_for(booted, guest.packages, loaded, arguments))
                console, wire = relay_until_halt(booted.machine.uart, Relay(relaying(service.ready().url)))
        log = slicecheck("audit", "--state", state, "--format", "json").stdout
        return Outcome(console, list(map(json.loads, log.splitlines())), wire)

    return run


def relay_until_halt(uart, relay):
    """The guest's console, and every byte that the host carried."""
    deadline, console, wire = time.monotonic() + PATIENCE, "", b""
    print()
    while HALTED not in console:
        uart.settimeout(max(deadline - time.monotonic(), 0.001))
        data = uart.recv(1 << 16)
        assert data, "QEMU ended"
        answers, output = relay.feed(data)
        uart.sendall(answers)
        wire += data + answers
        for text in filter(str.strip, output.decode(errors="replace").splitlines()):
            console += text + "\n"
            if text.startswith("["):
                print("   ", text)
        assert "Kernel panic" not in console, console
        assert b"(initramfs)" not in wire[-4096:], "the host was given a shell"
    return console, wire


def test_the_approved_guest_opens_its_volume(boot, guest):
    outcome = boot()
    assert f"the volume holds {guest.content}" in outcome.console
    assert [(d["verdict"], d["workload"], d["secret"]) for d in outcome.decisions] == [
        ("pass", "linux", "disk")
    ]
    assert guest.content.encode() not in guest.initramfs
    assert guest.key not in guest.initramfs + outcome.wire


def test_one_changed_byte_of_the_initramfs_is_refused(boot, guest):
    assert guest.initramfs.count(MOTTO) == 1
    outcome = boot(loaded=guest.initramfs.replace(MOTTO, MOTTO.capitalize()))
    outcome.assert_locked(1, "the verifier rejected this guest: image")
    assert outcome.rules() == {"image"}
    assert "initramfs" in outcome.decisions[0]["reasons"][0]


def test_a_relay_that_asks_with_its_own_key_gets_nothing(boot):
    replies = []

    class Thief(Http):
        def post(self, path, media_type, body, timeout):
            if not body:
                return super().post(path, media_type, body, timeout)
            mine = replace(release.Request.decode(body), key=sealing.public_point(sealing.new_key()))
            replies.append(super().post(path, media_type, mine.encode(), timeout))
            return replies[-1]

    outcome = boot(relaying=Thief)
    outcome.assert_locked(4, "the verifier did not sign this reply for this request")
    assert outcome.rules() == {"nonce"}
    assert [release.Decision.decode(release.Reply.decode(r.body).decision).jwe for r in replies] == [None]


def test_a_relay_that_swaps_the_secret_is_not_believed(boot, guest):
    """It is even given the right key, so nothing but the verifier's signature keeps the volume locked."""

    class Forger(Http):
        def post(self, path, media_type, body, timeout):
            answer = super().post(path, media_type, body, timeout)
            if not body:
                return answer
            jwe = sealing.seal(guest.key, sealing.guest_key(release.Request.decode(body).key))
            forged = replace(release.Reply.decode(answer.body), decision=release.Decision(jwe).encode())
            return Response(answer.status, forged.encode())

    outcome = boot(relaying=Forger)
    outcome.assert_locked(4, "the verifier did not sign this reply for this request")
    assert [decision["verdict"] for decision in outcome.decisions] == ["pass"]
