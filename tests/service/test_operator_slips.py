"""Easy mistakes and routine changes that must not leave the service quietly wrong."""

import pytest

from serving import Service, eventually, granting
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.policy.files import files_of
from slicecheck_verifier.service.local import fingerprint_of
from slicecheck_verifier.service.state import open_state
from slicecheck_verifier.testing import Signer, SliceAttester


def test_a_change_to_a_file_that_the_policy_names_takes_effect(tmp_path):
    attester, policy, key = SliceAttester(), tmp_path / "policy.toml", tmp_path / "machine.pem"
    pem = attester.device.public.pem()
    key.write_text(pem)
    policy.write_text(granting(attester.policy()).replace(f'"""\n{pem}"""', '{ file = "machine.pem" }'))
    with Service(policy, tmp_path / "state") as service:
        assert service.ready().attest(attester).ear["verdict"] == "pass"
        key.unlink()
        eventually(lambda: service.events("policy is broken"))
        key.write_text(Signer().public.pem())
        eventually(lambda: service.attest(attester).ear["verdict"] == "fail")


def test_every_file_that_a_policy_names_is_found(tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text(
        '[revoked]\nkeys = [{ file = "lost.pem" }]\n'
        '[[corims]]\nfile = "fleet.corim"\nsigner = { file = "keys/operator.pem" }\n'
    )
    names = "policy.toml", "lost.pem", "fleet.corim", "keys/operator.pem"
    assert set(files_of(policy)) == {tmp_path / name for name in names}
    policy.write_text("not = = TOML")
    assert files_of(policy) == [policy]


def test_a_state_folder_does_not_get_a_second_identity_in_another_database(tmp_path):
    pin, other = fingerprint_of(tmp_path / "state"), tmp_path / "other.db"
    other.touch()
    with pytest.raises(VerifierError, match="leave out --database"):
        open_state(tmp_path / "state", f"sqlite:///{other}")
    assert fingerprint_of(tmp_path / "state") == pin
