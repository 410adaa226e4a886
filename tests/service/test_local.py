"""The service inside the caller's process, with the SDK as its client."""

import threading

import pytest

from serving import granting
from slicecheck_sdk.client import fetch_result
from slicecheck_sdk.errors import RejectedError, UnreachableError
from slicecheck_sdk.secrets import fetch_secret
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.relying_party import check_result
from slicecheck_verifier.service.local import fingerprint_of, local_service
from slicecheck_verifier.service.vault import public_jwk
from slicecheck_verifier.software_source import SoftwareSource

NONCE = b"a relying party's nonce"


@pytest.fixture
def guest(tmp_path):
    source = SoftwareSource()
    (tmp_path / "policy.toml").write_text(granting(source.attester.policy(), "disk"))
    return source


def test_a_guest_that_pinned_it_beforehand_gets_only_its_own_secret(tmp_path, guest):
    pin = fingerprint_of(tmp_path / "state")
    with local_service(
        tmp_path / "policy.toml", tmp_path / "state", {"disk": b"a", "other": b"b"}
    ) as service:
        assert service.fingerprint == pin
        assert fetch_secret(service.url, "disk", verifier=pin, source=guest) == b"a"
        with pytest.raises(RejectedError):
            fetch_secret(service.url, "other", verifier=pin, source=guest)
        logged = [(entry.secret, entry.verdict) for entry in service.decisions()]
    assert logged == [("disk", "pass"), ("other", "fail")]


def test_a_relying_party_accepts_its_result(tmp_path, guest):
    with local_service(tmp_path / "policy.toml", tmp_path / "state") as service:
        result = fetch_result(service.url, NONCE, source=guest)
        key = public_jwk(service.vault.signing_keys()[0])
    checked = check_result(result, key, policy_id=service.policy_id, workload="guest", nonce=NONCE)
    assert checked.decided.verdict == "pass"


def test_nothing_outlives_the_block(tmp_path, guest):
    before = set(threading.enumerate())
    with pytest.raises(KeyError), local_service(tmp_path / "policy.toml", tmp_path / "state") as service:
        raise KeyError
    assert set(threading.enumerate()) <= before
    with pytest.raises(UnreachableError):
        fetch_result(service.url, NONCE, source=guest, attempts=1)


def test_a_stored_secret_is_never_replaced(tmp_path, guest):
    places = tmp_path / "policy.toml", tmp_path / "state"
    with local_service(*places, {"disk": b"first"}):
        pass
    with pytest.raises(VerifierError, match="exists"), local_service(*places, {"disk": b"second"}):
        pass
    with local_service(*places) as service:
        assert fetch_secret(service.url, "disk", verifier=service.fingerprint, source=guest) == b"first"


def test_a_database_that_is_up_to_date_does_not_load_the_migration_tool(slicecheck, tmp_path):
    def imports():
        return slicecheck(
            "identity", "--state", tmp_path / "state", env={"PYTHONPROFILEIMPORTTIME": 1}
        ).stderr

    assert ["alembic" in imports() for _ in range(2)] == [True, False]
