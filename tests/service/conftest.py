import itertools
from typing import NamedTuple

import psycopg
import pytest

import required
import serving
from slicecheck_verifier.service.state import open_state
from slicecheck_verifier.testing import SliceAttester

SECRET = b"correct horse\x00\xff battery\n"
_NAMES = itertools.count()


@pytest.fixture(scope="session")
def postgresql():
    programs = serving.postgresql_programs() or required.missing("no PostgreSQL (Debian package postgresql)")
    with serving.postgresql(programs) as server:
        yield server


@pytest.fixture(scope="session")
def new_database(request):
    """Gives the `--database` of an empty database of either kind."""

    def make(kind):
        if kind == "sqlite":
            return None
        url, name = request.getfixturevalue("postgresql").url, f"test{next(_NAMES)}"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return url.replace("/postgres?", f"/{name}?")

    return make


@pytest.fixture
def attester():
    return SliceAttester()


@pytest.fixture
def policy(attester, tmp_path):
    path = tmp_path / "policy.toml"
    path.write_text(serving.granting(attester.policy(), "disk"))
    return path


class Pair(NamedTuple):
    one: serving.Service
    two: serving.Service
    vault: object
    machine: object
    secret: bytes

    def attester(self, *arguments, **options):
        """A guest in a new boot of the trusted machine."""
        return SliceAttester(*arguments, device=self.machine, **options)


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def pair(request, new_database, tmp_path_factory):
    """Two nodes that start at the same moment on one empty database. The first has two workers."""
    folder, url, attester = tmp_path_factory.mktemp("pair"), new_database(request.param), SliceAttester()
    policy, state = folder / "policy.toml", folder / "state"
    policy.write_text(serving.granting(attester.policy(), "disk", "absent"))
    with (
        serving.Service(policy, state, "--workers", 2, database=url) as one,
        serving.Service(policy, state, database=url) as two,
    ):
        one.ready(), two.ready()
        vault = open_state(state, url)
        vault.add_secret("disk", SECRET)
        vault.add_secret("foreign", b"another tenant's")
        yield Pair(one, two, vault, attester.device, SECRET)
        vault.database.close()
