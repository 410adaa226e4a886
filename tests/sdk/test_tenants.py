"""A relying party and two tenants of one real service."""

import json
import os

import pytest
from msgspec import structs

from serving import granting
from slicecheck_sdk import fetch_result, fetch_secret
from slicecheck_sdk.sources import tsm
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.formats import cca
from slicecheck_verifier.policy.files import policy_text
from slicecheck_verifier.relying_party import UntrustedResultError, check_result
from slicecheck_verifier.service.local import local_service
from slicecheck_verifier.service.vault import public_jwk
from slicecheck_verifier.software_source import SoftwareSource
from slicecheck_verifier.testing import RealmAttester


class Cloud:
    def __init__(self, service, sources):
        self.service, self.sources = service, sources

    def result(self, tenant, **bound):
        self.nonce = os.urandom(32)
        return fetch_result(self.service.url, self.nonce, source=self.sources[tenant], **bound)

    def key_set(self):
        return {"keys": [public_jwk(key) for key in self.service.vault.signing_keys()]}

    def check(self, result, keys=None, workload="ours", **bound):
        expected = {"policy_id": self.service.policy_id, "workload": workload, "nonce": self.nonce}
        return check_result(result, keys or self.key_set()["keys"][0], **expected, **bound)


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    folder, sources, anchors, workloads = tmp_path_factory.mktemp("cloud"), {}, [], []
    for name in "ours", "theirs":
        sources[name] = SoftwareSource(command_line=f"tenant={name}")
        policy = sources[name].attester.policy()
        anchors.append(structs.replace(policy.trust_anchors[0], name=name))
        workloads.append(structs.replace(policy.workloads[0], name=name))
    policy = structs.replace(policy, trust_anchors=tuple(anchors), workloads=tuple(workloads))
    (folder / "policy.toml").write_text(policy_text(policy))
    with local_service(folder / "policy.toml", folder / "state") as service:
        yield Cloud(service, sources)


def test_another_tenants_good_result_for_our_own_nonce_does_not_pass(cloud):
    assert cloud.check(cloud.result("ours")).decided.workload == "ours"
    theirs = cloud.result("theirs")
    assert cloud.check(theirs, workload="theirs").decided.verdict == "pass"
    with pytest.raises(UntrustedResultError, match="workload"):
        cloud.check(theirs)


@pytest.mark.parametrize("absent", [None, b""])
def test_a_peer_that_shows_no_key_does_not_turn_the_binding_off(cloud, absent):
    """`getpeercert` gives None for a TLS peer without a certificate."""
    with pytest.raises(VerifierError, match="key"):
        cloud.check(cloud.result("ours"), key=absent)


@pytest.mark.parametrize("result", [None, 1, {"result": "a.b.c"}])
def test_a_result_that_is_not_text_is_untrusted(cloud, result):
    cloud.result("ours")
    with pytest.raises(UntrustedResultError, match="format"):
        cloud.check(result)


def test_a_key_set_spans_a_rotation_until_the_old_key_is_revoked(cloud):
    result = cloud.result("ours")
    cloud.service.vault.rotate(revoke=False)
    keys = cloud.key_set()
    for form in keys, json.dumps(keys), json.dumps(keys).encode():
        assert cloud.check(result, form).decided.verdict == "pass"
    cloud.service.vault.rotate(revoke=True)
    with pytest.raises(UntrustedResultError, match="signature"):
        cloud.check(result, cloud.key_set())
    with pytest.raises(VerifierError):
        cloud.check(result, {"keys": []})


def test_a_realm_gets_a_result_and_a_secret_from_the_same_calls(tmp_path):
    realm = RealmAttester()

    class Realm:
        media_type = tsm.MEDIA_TYPE

        def evidence(self, challenge):
            realm.guest[cca.CHALLENGE] = challenge
            return realm.token()

    policy = realm.policy()
    (tmp_path / "policy.toml").write_text(granting(policy, "disk-key"))
    with local_service(tmp_path / "policy.toml", tmp_path / "state", {"disk-key": b"ours"}) as service:
        assert fetch_secret(service.url, "disk-key", verifier=service.fingerprint, source=Realm()) == b"ours"
        cloud = Cloud(service, {"realm": Realm()})
        found = cloud.check(cloud.result("realm", key=b"k"), workload=policy.workloads[0].name, key=b"k")
    assert found.decided.verdict == "pass"
