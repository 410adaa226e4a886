import json

import pytest

from scanning import assemble, lookup
from slicecheck_verifier.policy.files import policy_text
from slicecheck_verifier.testing import NONCE, SliceAttester


class Gated:
    def __init__(self, done):
        assert done.stdout, done.stderr
        self.code, self.report = done.returncode, json.loads(done.stdout)

    def having(self, status):
        return {each["id"]: each for each in self.report["results"] if each["status"] == status}


@pytest.fixture
def project(tmp_path):
    """A folder with sound evidence."""
    attester = SliceAttester()
    (tmp_path / "token.cbor").write_bytes(attester.token())
    (tmp_path / "policy.toml").write_text(policy_text(attester.policy()))
    (tmp_path / "nonce.hex").write_text(NONCE.hex() + "\n")
    return tmp_path


@pytest.fixture
def objects(project):
    assemble(project / "safe.o", lookup("get", "lfence"))
    assemble(project / "leaky.o", lookup("get"))


@pytest.fixture
def gate(slicecheck, project):
    """Runs these tables from another folder, so every test shows that paths follow the file."""

    def run(tables, *options):
        (project / "slicecheck.toml").write_text(f"version = 1\n{tables}")
        return Gated(slicecheck("gate", project / "slicecheck.toml", "--format", "json", *options))

    return run
