"""Runs the commands in docs/upgrades.md as they stand, and checks which tokens pass after each."""

import hashlib
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec.structs import replace

import required
from slicecheck_sdk.layout import Range, Resources
from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.formats import slice_token as st
from slicecheck_verifier.policy.files import load_policy, tables_text
from slicecheck_verifier.testing import NONCE, RealmAttester, Signer, SliceAttester

PAGE = (Path(__file__).parents[2] / "docs/upgrades.md").read_text()
EXPIRY = datetime.now(UTC).replace(microsecond=0) + timedelta(days=30)


def write_builds_and_tokens(folder):
    """The token fNgM shows firmware N running guest M. Nobody ever approves firmware 3."""
    device = Signer()
    (folder / "machine.pem").write_text(device.public.pem())
    (folder / "tokens").mkdir()
    for firmware, guest in itertools.product((1, 2, 3), (1, 2)):
        attester = SliceAttester(
            Resources((1,), (Range(0x8100_0000, 1 << 24),)), command_line="", device=device
        )
        for name, claim in (
            (f"slicevisor-{firmware}", attester.platform[st.FIRMWARE][0]),
            (f"guest-{guest}", attester.guest[st.IMAGES][0]),
        ):
            (folder / f"{name}.bin").write_text(name)
            claim[st.DIGEST] = hashlib.sha256(name.encode()).digest()
        attester.platform[st.FIRMWARE][0][st.NAME] = "slicevisor"
        attester.platform[st.SECURITY_VERSION] = firmware
        (folder / f"tokens/f{firmware}g{guest}").write_bytes(attester.token())


def test_the_manuals_upgrade(slicecheck, tmp_path):
    if not shutil.which("openssl"):
        required.missing("the openssl command is missing (Debian package openssl)")
    write_builds_and_tokens(tmp_path)
    keys, publish, trust, add_guest, by_digest, by_signer, retire = re.findall(
        "```sh\n(.*?)```", PAGE, re.DOTALL
    )
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "EXPIRY": EXPIRY.isoformat(),
    }

    def after(script):
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, check=True)
        options = "--policy", "policy.toml", "--nonce", NONCE.hex(), "--format", "json"
        results = json.loads(slicecheck("verify", "tokens", *options, cwd=tmp_path).stdout)["results"]
        return {Path(result["subject"]).name: result for result in results}

    def passing(results):
        return " ".join(sorted(name for name, result in results.items() if result["status"] == "pass"))

    assert passing(after(keys + publish + trust + "cp fleet.corim old.corim")) == "f1g1"
    assert passing(after(add_guest + "cp policy.toml unpinned.toml")) == "f1g1 f1g2"
    assert passing(after(by_digest)) == "f1g1 f1g2 f2g1 f2g2"
    results = after("cp unpinned.toml policy.toml\n" + by_signer)
    assert passing(results) == "f1g1 f1g2 f2g1 f2g2"
    assert [results["f2g1"]["details"][key] for key in ("firmware", "workload")] == ["cloud/2.0", "web-1"]

    results = after(retire)
    assert passing(results) == "f2g1 f2g2"
    assert results["f1g2"]["details"]["reasons"] == ["security-version: expected at least 2, found 1"]
    held, token = load_policy(tmp_path / "policy.toml"), (tmp_path / "tokens/f2g2").read_bytes()
    assert appraise(token, held, nonce=NONCE, now=EXPIRY).passed
    assert not appraise(token, held, nonce=NONCE, now=EXPIRY + timedelta(seconds=1)).passed
    assert passing(after("cp old.corim fleet.corim")) == ""


@pytest.fixture
def realm_fleet(tmp_path):
    policy = RealmAttester().policy()
    (tmp_path / "fleet.toml").write_text(
        tables_text({"version": 1, "trust_anchors": policy.trust_anchors, "firmware": policy.firmware})
    )
    key, pem = ec.generate_private_key(ec.SECP384R1()), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "key").write_bytes(private)
    (tmp_path / "pub").write_bytes(
        key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    )
    return policy


PUBLISH = "publish fleet.toml --signing-key key --issuer me --not-after 2999-01-01 --output out"


def test_cca_fleet_survives_publishing(slicecheck, tmp_path, realm_fleet):
    assert slicecheck(*PUBLISH.split(), "--not-before", "2020-01-01", cwd=tmp_path).returncode == 0
    source = '[[corims]]\nname = "c"\nfile = "out"\nsigner.file = "pub"'
    (tmp_path / "p").write_text(tables_text({"version": 1, "workloads": realm_fleet.workloads}) + source)
    read = load_policy(tmp_path / "p")
    period = {"not_before": datetime(2020, 1, 1, tzinfo=UTC), "not_after": datetime(2999, 1, 1, tzinfo=UTC)}
    assert read.trust_anchors == (replace(realm_fleet.trust_anchors[0], name="c/machine", **period),)
    assert read.firmware == (replace(realm_fleet.firmware[0], name="c/firmware", **period),)


@pytest.mark.usefixtures("realm_fleet")
@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--signing-key pub", "private key"),
        ("--not-after 2020-01-01", "has passed"),
        ("--not-after 01/02/2999", "such as 2030-06-30"),
        ("--not-before 2999-02-01", "before it starts"),
        ("--output key", "not replaced"),
    ],
)
def test_publishing_mistake_writes_nothing(slicecheck, tmp_path, option, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = slicecheck(*PUBLISH.split(), *option.split(), cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (2, True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
