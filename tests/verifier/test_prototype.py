"""The Core Slicing prototype's report: the published sample, and soundly signed ones made here."""

import json
import re
import textwrap
from hashlib import sha384

import pytest

from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.errors import MalformedError
from slicecheck_verifier.formats import read_evidence
from slicecheck_verifier.keys import P384, read_key
from slicecheck_verifier.policy.files import parse_policy
from slicecheck_verifier.testing import IMAGE, RealmAttester, Signer, SliceAttester, prototype_log

WORD = b"a-fresh-nonce"
DEVICE = Signer(P384)
LOG = prototype_log(DEVICE, WORD)
KERNEL, OTHER = sha384(IMAGE).hexdigest(), "ab" * 32


def policy(key=DEVICE.public, platform='lifecycles = ["unknown"]', workload="", tables="", anchor=""):
    text = f"""version = 1
        [[trust_anchors]]\nname = "board"\nkey = "{key.point.hex()}"\n{anchor}
        [platform]\n{platform}
        [[workloads]]\nname = "linux"\nkernel = "{KERNEL}"\n{workload}
        {tables}"""
    return parse_policy(text, None)


def rules(log, under, nonce=WORD):
    return {reason.rule for reason in appraise(log, under, nonce=nonce).reasons}


def test_the_sample_is_rebuilt_byte_for_byte_and_its_signature_holds(vectors):
    folder = vectors / "slice-osdi23"
    root = read_evidence((folder / "console.txt").read_bytes()).root
    assert root.message == (folder / "report.bin").read_bytes()
    assert root.signature == (folder / "signature.bin").read_bytes()
    blob = (folder / "key.orig.libecc.bin").read_bytes()
    header = "const char key_public_key[] = { " + "".join(f"0x{byte:02x}, " for byte in blob) + "};\n"
    assert read_key(header.encode()).verifies(root.message, root.signature)


def test_the_sample_through_the_commands(slicecheck, vectors, tmp_path):
    log, key = (vectors / "slice-osdi23" / name for name in ("console.txt", "key.orig.libecc.bin"))
    claims = json.loads(slicecheck("inspect", log, "--format", "json").stdout)["results"][0]["details"][
        "claims"
    ]
    assert (claims["guest"]["cores"], claims["guest"]["memory"]) == (2, 512 << 20)
    assert any("confined" in line for line in claims["cannot_attest"])
    made = slicecheck("policy", "init", log, "--key", key)
    assert made.returncode == 0
    assert "discloses the private key" in made.stderr
    assert parse_policy(made.stdout, tmp_path).revoked.keys == {read_key(key.read_bytes())}
    (tmp_path / "policy.toml").write_text(made.stdout)
    done = slicecheck("verify", log, "--policy", tmp_path / "policy.toml", "--nonce", b"test-data".hex())
    assert done.returncode == 1
    assert "a nonce of one, which discloses the private key" in done.stdout


def test_a_sound_report_through_the_commands(slicecheck, tmp_path):
    (tmp_path / "log").write_bytes(LOG)
    (tmp_path / "key").write_text(DEVICE.public.pem())
    made = slicecheck("policy", "init", "log", "--key", "key", cwd=tmp_path)
    assert (made.returncode, made.stderr) == (0, "")
    (tmp_path / "policy").write_text(made.stdout)
    done = slicecheck("verify", "log", "--policy", "policy", "--nonce", WORD.hex(), cwd=tmp_path)
    assert done.returncode == 0
    assert "cannot attest" in done.stdout


def test_what_it_can_attest_is_checked():
    assert rules(LOG, policy(workload="min_cores = 2\nmin_memory = 0x20000000")) == set()
    assert rules(LOG, policy(workload="min_cores = 3\nmin_memory = 0x20000001")) == {"cores", "memory"}
    assert rules(LOG, policy(Signer(P384).public)) == {"signature"}
    assert rules(LOG, policy(tables=f'[revoked]\nmeasurements = ["{KERNEL}"]')) == {"revoked"}
    assert rules(LOG, policy(tables=f'[revoked]\nkeys = ["{DEVICE.public.point.hex()}"]')) == {"revoked"}
    another = policy(tables=f'[[workloads]]\nname = "b"\nkernel = "{"00" * 48}"', workload="min_cores = 9")
    assert not appraise(LOG, another, nonce=WORD).passed


@pytest.mark.parametrize(
    "wish",
    [
        {"platform": ""},
        {"platform": 'lifecycles = ["unknown"]\nmin_security_version = 0'},
        {"platform": 'lifecycles = ["unknown"]\nmemory = [{ base = 0, size = 4096 }]'},
        {"platform": 'lifecycles = ["unknown"]\ndevices = [{ name = "a", base = 0, size = 4 }]'},
        {"anchor": f'instance_id = "01{OTHER}"'},
        {"workload": 'command_line = ""'},
        {"workload": "devices = []"},
        {"workload": "min_private_cache_ways = 1"},
        {"workload": f'registers.0 = "{OTHER}"'},
        {"workload": f'personalisation = "{OTHER * 2}"'},
        {"tables": f'[[firmware]]\nname = "a"\ncomponents = [{{ name = "a", digest = "{OTHER}" }}]'},
        {"tables": f'[revoked]\ninstance_ids = ["01{OTHER}"]'},
    ],
    ids=lambda wish: re.findall(r"(\w+)\S* =", str(wish))[-1] if "=" in str(wish) else "default lifecycle",
)
def test_a_rule_that_needs_a_claim_which_it_lacks_fails(wish):
    (reason,) = appraise(LOG, policy(**wish), nonce=WORD).reasons
    assert "no such claim" in reason.message


@pytest.mark.parametrize("kind", [SliceAttester, RealmAttester])
def test_a_policy_for_the_prototype_passes_no_other_format(kind):
    attester = kind(nonce=WORD)
    lenient = policy(attester.device.public, 'lifecycles = ["secured"]\nallow_software_attester = true')
    assert {"firmware", "kernel"} <= rules(attester.token(), lenient)


@pytest.mark.parametrize(
    "save",
    [
        lambda log: log.replace(b"\n", b"\r\n"),
        lambda log: log.replace(b"\n", b"\r\0"),
        lambda log: b"\xff\0boot\nsignature: ok\ndata: 00\n>> slice attest\n" + log + b"digest: none\n>> ",
        lambda log: b"".join(b"[   12.5] \x1b[32m" + line + b"\x1b[0m\n" for line in log.splitlines()),
        lambda log: "\n".join(textwrap.fill(line, 79) for line in log.decode().splitlines()).encode(),
        lambda log: re.sub(rb"[0-9a-f]{96,}", lambda digits: digits[0].upper(), log),
        lambda log: b"Linux says something\n" * 50_000 + log,
    ],
)
def test_logs_as_terminals_save_them(save):
    assert rules(save(LOG), policy()) == set()


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (LOG + prototype_log(DEVICE, b"another"), "found 2"),
        (LOG[:-10], "`data:` and then 128 hex digits"),
        (LOG[20:], "`signature:`"),
        (LOG.replace(b"hart_count = 2", b"hart_count = 4"), "printed hart_count differs"),
    ],
    ids=["two reports", "cut at the end", "cut at the start", "edited"],
)
def test_spoiled_logs(log, cause):
    with pytest.raises(MalformedError, match=cause):
        read_evidence(log)


def test_every_printed_digit_counts():
    under = policy()
    for value in re.finditer(rb"\b[0-9a-f]+\n", LOG):
        for at in range(value.start(), value.end() - 1):
            changed = LOG[:at] + (b"1" if LOG[at : at + 1] == b"0" else b"0") + LOG[at + 1 :]
            assert rules(changed, under) & {"format", "signature"}, at


def test_the_nonce_is_the_typed_word_alone():
    assert rules(prototype_log(DEVICE, WORD + b"\0left over"), policy()) == set()
    assert rules(prototype_log(DEVICE, b"new-word\0" + WORD), policy()) == {"nonce"}
    cut = prototype_log(DEVICE, b"x" * 64)
    assert (rules(cut, policy(), b"x" * 55), rules(cut, policy(), b"x" * 64)) == (set(), {"nonce"})
