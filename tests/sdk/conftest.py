import copy
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

import slicecheck_sdk
from sdk.stand_ins import DISK_KEY, Guest, repeating
from serving import Service, granting
from slicecheck_verifier.service.state import open_state
from slicecheck_verifier.software_source import SoftwareSource


@pytest.fixture
def source(approved):
    """The approved guest, with claims that a test may change."""
    source = copy.copy(approved)
    source.attester = copy.copy(approved.attester)
    source.attester.guest = copy.deepcopy(approved.attester.guest)
    return source


@pytest.fixture
def guest(tmp_path, source):
    guest = Guest(tmp_path / "guest", source)
    with repeating(guest.serve):
        yield guest


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """An environment that holds the SDK and nothing else."""
    home = tmp_path_factory.mktemp("bare")
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    shutil.copytree(Path(slicecheck_sdk.__file__).parent, packages / "slicecheck_sdk")
    return home / "bin/python"


@pytest.fixture(scope="session")
def command(bare_python):
    """Runs the guest's command, by default with the standard library alone."""

    def run(*args, python=bare_python, stdout=subprocess.PIPE, input=b""):
        line = [python, "-I", "-m", "slicecheck_sdk", *map(str, args)]
        done = subprocess.run(line, input=input, stdout=stdout, stderr=subprocess.PIPE, timeout=60)
        assert b"Traceback" not in done.stderr, done.stderr.decode()
        return done

    return run


@pytest.fixture(scope="session")
def approved():
    return SoftwareSource()


@pytest.fixture(scope="session")
def service(approved, tmp_path_factory):
    """The real `slicecheck serve`, whose policy approves the `source` fixture."""
    folder, secrets = tmp_path_factory.mktemp("service"), {"disk-key": DISK_KEY, "other-key": b"other"}
    (folder / "policy.toml").write_text(granting(approved.attester.policy(), *secrets))
    vault = open_state(folder / "state")
    for name, value in secrets.items():
        vault.add_secret(name, value)
    vault.database.close()
    with Service(folder / "policy.toml", folder / "state") as running:
        yield running.ready()
