"""Signed results, read by joserfc and by Veraison's arc."""

import base64
import json
import subprocess
import sys
from pathlib import Path

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey, OKPKey
from msgspec.structs import replace

import required
from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.batch import Verdict, verdict_of
from slicecheck_verifier.ear import ResultSigner, policy_id, status, trust_vector
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.formats import slice_token as st
from slicecheck_verifier.policy.files import parse_policy, policy_text
from slicecheck_verifier.reason import Reason
from slicecheck_verifier.testing import RealmAttester, SliceAttester

KEY = ECKey.generate_key("P-256")
NONCE = b"\xfb\xff" * 8
SIGN = ("--policy", "policy.toml", "--nonce", NONCE.hex(), "--ear", "ear.jwt", "--ear-key", "key.pem")
SLICE = Verdict((), "slice", "machine", "release", "guest", "secured", is_slice=True)


@pytest.fixture
def attester(tmp_path):
    attester = SliceAttester(nonce=NONCE)
    (tmp_path / "token").write_bytes(attester.token())
    (tmp_path / "policy.toml").write_text(policy_text(attester.policy()))
    (tmp_path / "key.pem").write_bytes(KEY.as_pem(private=True))
    return attester


@pytest.fixture
def arc(tmp_path):
    program = Path(sys.executable).with_name("arc")
    if not program.is_file():
        required.missing(f"{program} is missing (./run test installs it)")

    def verify(jwk):
        (tmp_path / "public.json").write_text(json.dumps(jwk))
        command = [program, "verify", "--pkey", "public.json", "--alg", jwk["alg"], "ear.jwt"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return verify


def test_arc_accepts_what_the_command_writes(slicecheck, attester, arc, tmp_path):
    assert slicecheck("verify", "token", *SIGN, cwd=tmp_path).returncode == 0
    done = arc(KEY.as_dict(private=False, alg="ES256"))
    assert done.returncode == 0, done.stderr
    policy = attester.policy()
    for expected in ('"ear.status": "warning"', '"runtime-opaque": 32', policy_id(policy)):
        assert expected in done.stdout
    assert f'"workload": "{policy.workloads[0].name}"' in done.stdout
    assert base64.urlsafe_b64encode(NONCE).decode().rstrip("=") in done.stdout
    assert arc(ECKey.generate_key("P-256").as_dict(private=False, alg="ES256")).returncode != 0


@pytest.mark.parametrize("nonce", [None, bytes(8), bytes(range(64))])
def test_arc_accepts_realms_rejections_and_p384(arc, tmp_path, nonce):
    realm = RealmAttester()
    signer = ResultSigner(json.dumps(ECKey.generate_key("P-384").as_dict(True)).encode(), realm.policy())
    verdict = verdict_of(appraise(realm.token(), realm.policy(), nonce=nonce))
    (tmp_path / "ear.jwt").write_text(signer.sign(verdict, nonce=nonce, now=1e9))
    done = arc(signer.public_jwk())
    assert done.returncode == 0, done.stderr
    assert ("eat_nonce" in done.stdout) == (nonce is not None)
    assert ('"ear.status": "contraindicated"' in done.stdout) == (nonce == bytes(8))


def test_results_are_signed_after_the_cross_check(slicecheck, attester, tmp_path):
    attester.guest |= {st.ID: 2, st.LIVE: [1, 2], st.LIVE_AT_CREATION: [1, 2]}
    (tmp_path / "twin").write_bytes(attester.token())
    assert slicecheck("verify", "token", "twin", *SIGN, cwd=tmp_path).returncode == 1
    for subject, line in zip(("token", "twin"), (tmp_path / "ear.jwt").read_text().split(), strict=True):
        result = jwt.decode(line, KEY).claims["submods"]["slicecheck"]
        ours = result["ear.veraison.policy-claims"]
        assert (ours["subject"], ours["verdict"], ours["failed-rules"]) == (subject, "fail", ["overlap"])
        assert "workload" not in ours
        assert result["ear.status"] == "contraindicated"


@pytest.mark.parametrize(
    ("verdict", "memory", "tier"),
    [
        (SLICE, 32, "warning"),
        (replace(SLICE, is_slice=False, is_realm=True), 2, "affirming"),
        (replace(SLICE, is_slice=False, is_realm=True, software_attester=True), 2, "warning"),
        (replace(SLICE, is_slice=False, lifecycle="unknown"), None, "warning"),
        (replace(SLICE, lifecycle="debug"), 96, "contraindicated"),
        (replace(SLICE, reasons=(Reason("isolation.filter", ""),)), 96, "contraindicated"),
        (replace(SLICE, reasons=(Reason("firmware", ""),), firmware=None), None, "contraindicated"),
        (replace(SLICE, reasons=(Reason("a new rule", ""),)), 32, "contraindicated"),
        (Verdict((Reason("format", ""),)), None, "contraindicated"),
    ],
)
def test_memory_and_status(verdict, memory, tier):
    assert (trust_vector(verdict).get("runtime-opaque"), status(verdict)) == (memory, tier)


@pytest.mark.parametrize("rule", ["revoked", "nonce", "security-version", "software-attester"])
def test_discredited_evidence_affirms_neither_code_nor_memory(rule):
    vector = trust_vector(replace(SLICE, is_slice=False, is_realm=True, reasons=(Reason(rule, ""),)))
    assert "runtime-opaque" not in vector
    assert vector.get("executables") in (None, 96)


def test_code_is_approved_only_with_its_firmware_and_workload():
    assert trust_vector(SLICE)["executables"] == 3
    assert trust_vector(replace(SLICE, reasons=(Reason("workload", ""),)))["executables"] == 33
    assert "executables" not in trust_vector(replace(SLICE, is_slice=False, firmware=None))


def test_a_policys_identity_is_its_meaning(attester, tmp_path):
    def identity(*digests, comment=""):
        revoked = f"[revoked]\nmeasurements = {json.dumps([digest * 32 for digest in digests])}\n"
        return policy_id(parse_policy(comment + policy_text(attester.policy()) + revoked, tmp_path))

    assert identity("aa", "bb") == identity("BB", "aa", comment="# a note\n") != identity("aa")


@pytest.mark.parametrize(
    "key",
    [
        b"",
        b'["kty"]',
        b'{"kty": "EC"}',
        KEY.as_pem(private=False),
        KEY.as_pem(private=True, password="secret"),
        ECKey.generate_key("P-521").as_pem(private=True),
        OKPKey.generate_key().as_pem(private=True),
    ],
    ids=["empty", "list", "bare", "public", "encrypted", "P-521", "Ed25519"],
)
def test_unusable_keys(attester, key):
    with pytest.raises(VerifierError, match="private"):
        ResultSigner(key, attester.policy())


@pytest.mark.usefixtures("attester")
@pytest.mark.parametrize("victim", ["token", "key.pem", "policy.toml"])
def test_no_input_is_overwritten(slicecheck, tmp_path, victim):
    before = (tmp_path / victim).read_bytes()
    done = slicecheck("verify", "token", *SIGN, "--ear", tmp_path / victim, cwd=tmp_path)
    assert (done.returncode, (tmp_path / victim).read_bytes()) == (2, before)
