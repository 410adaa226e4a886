"""Core gapping, approval by signer and version, masks and periods, as a policy file states them."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.formats import cca
from slicecheck_verifier.policy.files import parse_policy, policy_text
from slicecheck_verifier.testing import NONCE, RealmAttester

GAPPED, PLAIN, VENDOR = b"g" * 32, b"p" * 32, b"v" * 32
BY_SIGNER = f'{{ name = "RMM", signer = "{VENDOR.hex()}", min_version = "1.10" }},'
GAPPING = f'[platform]\ncore_gapping = [{{ name = "RMM", digest = "{GAPPED.hex()}" }}]'


def monitor(digest=PLAIN, version="1.10", signer=VENDOR, name="RMM"):
    fields = {cca.COMPONENT_TYPE: name, cca.COMPONENT_DIGEST: digest, cca.COMPONENT_SIGNER: signer}
    return fields | ({cca.COMPONENT_VERSION: version} if version else {})


def failed(components, *edits, now=None):
    realm = RealmAttester()
    text = policy_text(realm.policy())
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    realm.platform[cca.COMPONENTS] += components
    policy = parse_policy(text, Path())
    assert parse_policy(policy_text(policy), Path()) == policy
    return [reason.rule for reason in appraise(realm.token(), policy, nonce=NONCE, now=now).reasons]


def pins(text):
    return "components = [", f"components = [{text}"


@pytest.mark.parametrize("version", ["1.10", "1.10.0", "v1.10.1+7", "2"])
def test_version_at_or_above_the_minimum(version):
    assert failed([monitor(version=version)], pins(BY_SIGNER)) == []


@pytest.mark.parametrize(
    "version", ["1.9", "1", "1.10-rc1", "latest", "9" * 5000, None], ids=lambda v: str(v)[:9]
)
def test_version_below_the_minimum_or_unclear(version):
    assert failed([monitor(version=version)], pins(BY_SIGNER)) == ["firmware"]


def test_new_version_from_another_signer():
    assert failed([monitor(version="9", signer=b"x" * 32)], pins(BY_SIGNER)) == ["firmware"]


@pytest.mark.parametrize("pin", ['name = "RMM"', 'min_version = "1"', f'signer = "{VENDOR.hex()}"'])
def test_component_that_pins_too_little(pin):
    with pytest.raises(VerifierError, match=r"needs `digest`.* at `firmware\[0\].components\[0\]`"):
        failed([], pins(f"{{ {pin} }},"))


@pytest.mark.parametrize(
    ("components", "expected"),
    [
        ([monitor(GAPPED)], []),
        ([monitor(PLAIN)], ["core-gapping"]),
        ([], ["core-gapping"]),
        ([monitor(GAPPED), monitor(PLAIN)], ["core-gapping"]),
    ],
)
def test_core_gapping_among_approved_monitors(components, expected):
    assert failed(components, pins(BY_SIGNER * len(components)), ("[platform]", GAPPING)) == expected


def test_gapped_digest_under_another_name():
    approved = pins(BY_SIGNER.replace("RMM", "config"))
    assert failed([monitor(GAPPED, name="config")], approved, ("[platform]", GAPPING)) == ["core-gapping"]


@pytest.mark.parametrize(
    ("value", "mask", "expected"),
    [("f1", "0f", []), ("f1", "1f", ["firmware"]), ("0001", "00ff", ["firmware"])],
)
def test_configuration_mask(value, mask, expected):
    masked = f'configuration = "{value}"\nconfiguration_mask = "{mask}"'
    assert failed([], ('configuration = "01"', masked)) == expected


def test_release_retired_on_a_date():
    edit = "[[firmware]]", "[[firmware]]\nnot_after = 2030-01-01T02:00:00+02:00"
    assert failed([], edit, now=datetime(2030, 1, 1, tzinfo=UTC)) == []
    assert failed([], edit, now=datetime(2030, 1, 1, 1, tzinfo=UTC)) == ["firmware"]
    with pytest.raises(VerifierError, match="timezone"):
        failed([], ("[[firmware]]", "[[firmware]]\nnot_after = 2030-01-01T00:00:00"))
