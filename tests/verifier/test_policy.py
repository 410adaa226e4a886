"""Policy files: what is refused, with its place, and what users may write."""

import re
from pathlib import Path

import pytest

from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.policy.files import load_policy, parse_policy, policy_text
from slicecheck_verifier.testing import NONCE, SliceAttester

ATTESTER = SliceAttester()
POLICY = ATTESTER.policy()
TEXT = policy_text(POLICY)
INLINE_KEY = f'"""\n{ATTESTER.device.public.pem()}"""'

MISTAKES = {
    "empty": ("", "missing key `version`"),
    "only a version": ("version = 1", "pins no trust_anchors"),
    "later version": (TEXT.replace("version = 1", "version = 2", 1), "at `version`"),
    "not TOML": ("version = 1\n[[", "document"),
    "no-break space": ("version =\xa01", "(at line 1, column 10), found '\\xa0'"),
    "misspelt key": (TEXT.replace("min_cores", "min_core"), "unknown key `min_core` at `workloads[0]`"),
    "no workload": (TEXT.partition("[[workloads]]")[0], "pins no workloads"),
    "empty workload": (TEXT + '[[workloads]]\nname = "any"', "for a realm at `workloads[1]`"),
    "empty release": (TEXT + '[[firmware]]\nname = "any"\ncomponents = []', "at `firmware[1]`"),
    "short revocation": (TEXT + '[revoked]\nmeasurements = ["abcd"]', "found 2 at `revoked.measurements[0]`"),
    "fifth register": (TEXT.replace("registers.3", "registers.4"), "workloads[0].registers"),
    "unknown device": (TEXT.replace('["msip"', '["uart"'), "'uart', which platform.devices lacks"),
    "empty range": (TEXT.replace("0xfc00000", "0"), "at `platform.memory[0]`"),
    "missing key file": (TEXT.replace(INLINE_KEY, '{ file = "gone.pem" }'), "gone.pem: No such file"),
    "not a key": (TEXT.replace(INLINE_KEY, '"machine.pem"'), "at `trust_anchors[0].key`"),
    "deep nesting": ("version = " + "[" * 5000, "nested too deeply"),
}


@pytest.mark.parametrize(("text", "message"), MISTAKES.values(), ids=MISTAKES)
def test_mistake(tmp_path, text, message):
    with pytest.raises(VerifierError, match=re.escape(message)):
        parse_policy(text, tmp_path)


def test_policy_saved_on_windows_with_a_key_beside_it(tmp_path):
    (tmp_path / "machine.pem").write_text(ATTESTER.device.public.pem(), "utf-8-sig", newline="\r\n")
    text = TEXT.replace(INLINE_KEY, '{ file = "machine.pem" }')
    text = re.sub('"[0-9a-f]{64}"', lambda match: match[0].upper(), text)
    (tmp_path / "policy.toml").write_text(text, "utf-8-sig", newline="\r\n")
    assert load_policy(tmp_path / "policy.toml") == POLICY


def test_revocations_in_a_file_take_effect(tmp_path):
    revoked = f"""[revoked]
    keys = ["{ATTESTER.attestation.public.point.hex()}"]
    instance_ids = ["{ATTESTER.device.public.instance_id.hex()}"]
    measurements = ["{POLICY.workloads[0].images[0].digest.hex()}"]"""
    policy = parse_policy(TEXT + revoked, tmp_path)
    assert [reason.rule for reason in appraise(ATTESTER.token(), policy, nonce=NONCE).reasons] == [
        "revoked"
    ] * 3
    assert parse_policy(policy_text(policy), tmp_path) == policy


def test_command_line_that_tries_to_write_the_policy(tmp_path):
    policy = SliceAttester(command_line='"""\n[revoked]\\\x1b[2J\x7f\u202e\U0001f600').policy()
    assert parse_policy(policy_text(policy), tmp_path) == policy
    assert policy_text(policy).replace("\n", "").isprintable()


def test_the_manuals_example_is_a_policy(tmp_path):
    page = (Path(__file__).parents[2] / "docs/policy.md").read_text()
    (tmp_path / "machine.pem").write_text(ATTESTER.device.public.pem())
    policy = parse_policy("\n".join(re.findall("```toml\n(.*?)```", page, re.DOTALL)), tmp_path)
    assert [workload.name for workload in policy.workloads] == ["web", "realm"]
