"""The guest's command, in an environment with no dependencies."""

import os

import pytest

from slicecheck_sdk import release
from slicecheck_sdk.evidence import challenge_of
from slicecheck_verifier.appraise import appraise

NONCE = "00ff" * 8


def test_it_attests_extends_and_checks(command, guest):
    policy = guest.source.attester.policy()

    def failed_rules():
        token = command("attest", "--nonce", NONCE, "--root", guest.root).stdout
        return [reason.rule for reason in appraise(token, policy, nonce=bytes.fromhex(NONCE)).reasons]

    assert failed_rules() == []
    assert command("extend", 1, "-", "--root", guest.root, input=b"settings").returncode == 0
    assert failed_rules()[0].startswith("registers")
    assert b"cores 1, 2; memory 0x81000000-0x81ffffff" in command("check", "--root", guest.root).stdout
    guest.write("sys/devices/system/cpu/online", "0\n")
    assert command("check", "--root", guest.root).returncode == 1


def test_it_binds_the_exact_bytes_of_a_key_file(command, guest, tmp_path):
    (tmp_path / "key").write_bytes(key := b"\xef\xbb\xbfa key\r\n")
    token = command("attest", "--nonce", NONCE, "--key", tmp_path / "key", "--root", guest.root).stdout
    bound = challenge_of(bytes.fromhex(NONCE), key)
    assert appraise(token, guest.source.attester.policy(), nonce=bound).passed


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (("attest", "--nonce", "xyz"), "hex digits"),
        (("attest", "--nonce", release.TAG.hex()), "reserved tag"),
        (("attest", "--nonce", NONCE, "--key", "/dev/zero"), "larger than the limit of 1 MiB"),
        (("extend", 4, "-"), "0 to 3"),
        (("extend", 0, "no-such-file"), "no-such-file"),
        (("result", "--nonce", NONCE, "--url", "verifier:8080"), "http[s]://"),
        (("result", "--nonce", NONCE, "--line", "none", "--timeout", "nan"), "time-out"),
        (("secret", "disk", "--line", "none"), "slicecheck.verifier="),
        (("secret", "disk", "--line", "none", "--verifier", "ab" * 32), "python3-cryptography"),
    ],
)
def test_bad_usage_gets_one_line(command, guest, args, says):
    done = command(*args, "--root", guest.root)
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (2, b"", 1)
    assert says in done.stderr.decode()


def test_a_secret_never_goes_to_a_console(command, guest):
    host, console = os.openpty()
    done = command("secret", "disk", "--line", "none", "--root", guest.root, stdout=console)
    os.close(host)
    os.close(console)
    assert done.returncode == 2
    assert b"the host can read" in done.stderr


def test_no_source_is_not_a_rejection(command, tmp_path):
    done = command("attest", "--nonce", NONCE, "--root", tmp_path)
    assert done.returncode == 3
    assert b"no source of evidence" in done.stderr
