import hashlib
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import required
from native.build import SDK
from sdk.stand_ins import BUS_ADDRESS
from slicecheck_sdk import attest, check_layout, extend, release
from slicecheck_sdk.errors import LayoutError, SourceError, UsageError
from slicecheck_sdk.evidence import KEY_TAG
from slicecheck_sdk.sources import bus, find_source, tsm
from slicecheck_sdk.system import TREE, pinned_verifier
from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.policy.draft import draft_policy
from slicecheck_verifier.testing import RealmAttester

NONCE = b"a fresh nonce"


def test_the_offsets_are_those_of_the_c_header():
    members = {"asked": bus.ASKED, "answered": bus.ANSWERED, "status": bus.STATUS, "reply": bus.REPLY}
    members |= {"reply_size": bus.REPLY_SIZE, "message": bus.MESSAGE, "message.data": bus.MESSAGE + 8}
    members |= {"layout.cache_ways": bus.LAYOUT + 8, "layout.core_count": bus.LAYOUT + 16}
    members |= {"layout.cores": bus.LAYOUT + 32, "layout.memory": bus.LAYOUT + 32 + 8 * bus.MAX_CORES}
    facts = {f"offsetof(struct slice_bus, {name})": value for name, value in members.items()}
    facts |= {f"SLICE_BUS_{name}": getattr(bus, name) for name in ("MAGIC", "VERSION", "SIZE")}
    facts |= {f"SLICE_{name}": getattr(bus, name) for name in ("MAX_TOKEN", "MAX_CORES", "MAX_MEMORY")}
    facts |= {f"SLICE_OPERATION_{name}": getattr(bus, name) for name in ("TOKEN", "EXTEND")}
    program = '#include <stddef.h>\n#include "slice_bus.h"\n'
    program += "".join(f'_Static_assert({name} == {value}, "{name}");\n' for name, value in facts.items())
    compiler = [required.program("gcc"), "-fsyntax-only", "-I", SDK, "-xc", "-"]
    done = subprocess.run(compiler, input=program, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_threads_each_get_the_token_for_their_own_nonce(guest):
    policy, nonces = guest.source.attester.policy(), [bytes([n]) * 8 for n in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        tokens = list(pool.map(lambda nonce: attest(nonce, source=find_source(guest.root)), nonces))
    assert all(appraise(token, policy, nonce=n).passed for token, n in zip(tokens, nonces, strict=True))


@pytest.mark.parametrize(
    "nonce", [release.challenge(b"n", b"k", "disk", "00" * 32), release.TAG, KEY_TAG, b"short", bytes(65)]
)
def test_a_guest_is_no_oracle(guest, nonce):
    with pytest.raises(UsageError):
        attest(nonce, source=find_source(guest.root))
    assert not guest.served


def test_a_policy_drafted_from_a_software_token_still_refuses_it(source):
    token = attest(NONCE, source=source)
    appraisal = appraise(token, draft_policy(token, source.attester.device.public), nonce=NONCE)
    assert [reason.rule for reason in appraisal.reasons] == ["software-attester"]


def test_an_extension_never_rides_on_a_carry(guest):
    guest.bus[bus.ASKED : bus.ASKED + 8] = struct.pack("<II", 0xFFFF_FFFF, 0xFFFF_FFFF)
    extend(2, b"settings", source=find_source(guest.root))
    assert guest.served == [(0, bus.TOKEN), (1, bus.EXTEND)]
    claims = appraise(attest(NONCE, source=guest.source), guest.source.attester.policy(), nonce=None).claims
    extended = hashlib.sha256(bytes(32) + hashlib.sha256(b"settings").digest()).digest()
    assert claims.guest.registers == (bytes(32), bytes(32), extended, bytes(32))


def test_a_late_answer_is_not_taken_for_the_next_request(guest):
    guest.paused = True
    with pytest.raises(SourceError, match="did not answer"):
        attest(b"given up on", source=bus.SliceBus(BUS_ADDRESS, guest.root / "dev/mem", timeout=0.05))
    policy, guest.paused = guest.source.attester.policy(), False
    assert appraise(attest(NONCE, source=find_source(guest.root)), policy, nonce=NONCE).passed


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda guest: setattr(guest, "status", 4), "could not hash or sign"),
        (lambda guest: guest.bus.write(b"junk"), "no slice bus of version 1"),
        (lambda guest: (guest.root / "dev/mem").unlink(), "cannot map"),
        (lambda guest: guest.write(f"{TREE}/bus/reg", b"short"), "cannot read the device tree"),
        (lambda guest: guest.write(f"{TREE}/bus/compatible", "slicecheck,bush\0"), "no source of evidence"),
    ],
)
def test_a_broken_bus_says_why(guest, damage, says):
    damage(guest)
    with pytest.raises(SourceError, match=says):
        attest(NONCE, source=find_source(guest.root))


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("sys/devices/system/cpu/online", "1\n", r"cores \[1\] are online"),
        ("sys/devices/system/cpu/cpu0/of_node/reg", (3).to_bytes(4), r"cores \[1, 3\] are online"),
        (f"{TREE}/memory/reg", struct.pack(">QQ", 0x8100_0000, 1 << 23), "the device tree lists"),
        ("proc/iomem", "81000000-82000fff : System RAM\n", "the kernel uses"),
        ("proc/iomem", "", "lists no memory"),
    ],
)
def test_other_cores_or_memory_are_noticed(guest, name, content, says):
    assert check_layout(root=guest.root).cores == (1, 2)
    guest.write(name, content)
    with pytest.raises(LayoutError, match=says):
        check_layout(root=guest.root)


def test_the_pin_must_be_single_and_whole(guest):
    pin = "slicecheck.verifier="
    guest.write("proc/cmdline", f'quiet {pin}"{"AB" * 32}" ro\n')
    assert pinned_verifier(guest.root) == "ab" * 32
    for line in ("quiet", f"{pin}ab", f"x{pin}{'ab' * 32}", f"{pin}{'ab' * 32} {pin}{'cd' * 32}"):
        guest.write("proc/cmdline", line)
        with pytest.raises(UsageError):
            pinned_verifier(guest.root)


@pytest.fixture
def configfs(tmp_path, monkeypatch):
    """Models the kernel's report folder: each write to `inblob` raises `generation`."""

    class Kernel:
        provider, generation, rival_writes, realm = tsm.PROVIDER, 0, 0, RealmAttester()

    def write(path, data):
        assert path.name == "inblob"
        Kernel.realm.guest[10], Kernel.generation = data, Kernel.generation + 1

    def read_report(path):
        assert path.name == "outblob"
        Kernel.generation += Kernel.rival_writes
        return Kernel.realm.token()

    (tmp_path / tsm.REPORTS).mkdir(parents=True)
    monkeypatch.setattr(Path, "write_bytes", write)
    monkeypatch.setattr(Path, "read_bytes", read_report)
    monkeypatch.setattr(Path, "read_text", lambda path: f"{getattr(Kernel, path.name)}\n")
    return Kernel


def test_configfs_gives_a_realm_token(configfs, tmp_path):
    token = attest(NONCE, source=find_source(tmp_path))
    assert appraise(token, configfs.realm.policy(), nonce=NONCE).passed


@pytest.mark.parametrize(("name", "value"), [("rival_writes", 1), ("provider", "tdx_guest")])
def test_configfs_refuses_another_writer_or_provider(configfs, tmp_path, name, value):
    setattr(configfs, name, value)
    with pytest.raises(SourceError, match=r"another program|tdx_guest"):
        attest(NONCE, source=find_source(tmp_path))
    assert not list((tmp_path / tsm.REPORTS).iterdir())
