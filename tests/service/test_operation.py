"""Running the service: its commands, guards, reloads and crashes."""

import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import urllib.request

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from joserfc import jwt
from joserfc.jwk import KeySet
from sqlalchemy import select

import required
import serving
from crashing import crash_repeatedly
from serving import NEW_SESSION, Service, eventually, granting, token_for
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.service import audit, schema
from slicecheck_verifier.service.state import open_state
from slicecheck_verifier.testing import SliceAttester


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_kill_loses_no_decision_and_revives_no_nonce(kind, new_database, attester, policy, tmp_path):
    url, state = new_database(kind), tmp_path / "state"
    with Service(policy, state, "--workers", 2, database=url) as service:
        database = open_state(state, url).database
        outcome = crash_repeatedly(service.ready(), attester, database, rounds=1, seed=1)
        database.close()
    assert outcome.answered
    assert (outcome.accepted_twice, outcome.unlogged) == (0, 0)


def test_reload_upgrade_and_rotation(slicecheck, attester, policy, tmp_path):
    with Service(policy, tmp_path / "state") as service:
        assert slicecheck("secret", "add", "disk", *service.where, input="key\n").returncode == 0
        assert slicecheck("identity", *service.where).stdout.strip() == service.ready().identity
        upgraded = SliceAttester(command_line="v2", device=attester.device)
        service.reload(granting(upgraded.policy(), "disk"))
        assert service.fetch(upgraded, "disk") == b"key\n"
        assert service.fetch(attester, "disk")[0].startswith("command-line")

        policy.write_text("version = ")
        eventually(lambda: service.call("GET", "/health").json["status"] == "stale-policy")
        assert "policy.toml" in service.events("policy is broken")[0]["error"]
        os.kill(service.events("worker started")[0]["pid"], signal.SIGKILL)
        eventually(lambda: service.events("worker died"))
        old = service.attest(upgraded)
        assert old.ear["verdict"] == "pass"
        service.process.send_signal(signal.SIGHUP)
        eventually(lambda: len(service.events("policy is broken")) == 2)
        policy.write_text('version = 1\n[[corims]]\nname = "a"\nunsigned = true\nfile = "\\u0000"\n')
        eventually(lambda: len(service.events("policy is broken")) == 3)

        kid = json.loads(slicecheck("key", "rotate", *service.where).stdout)["kid"]
        eventually(lambda: service.events("signing key changed"))
        keys = KeySet.import_key_set(service.call("GET", "/.well-known/jwks.json").json)
        results = (old, service.attest(upgraded))
        assert [jwt.decode(each.json["result"], keys).header["kid"] == kid for each in results] == [
            False,
            True,
        ]
        open_state(service.state).rotate(revoke=True)
        [only] = service.call("GET", "/.well-known/jwks.json").json["keys"]
        assert only["kid"] != kid
        assert service.fetch(upgraded, "disk") == b"key\n"

        listed = slicecheck("audit", *service.where, "--verdict=pass", "--secret=disk", "--format=json")
        assert [json.loads(line)["workload"] for line in listed.stdout.splitlines()] == ["guest"] * 2
        assert (
            "command-line: "
            in slicecheck("audit", *service.where, "--verdict=fail", "--since=2020-01-01").stdout
        )
        service.process.terminate()
        assert service.process.wait() == 0


def test_limits(attester, policy, tmp_path):
    options = "--max-sessions", 3, "--session-seconds", 2, "--request-seconds", 2
    with Service(policy, tmp_path / "state", *options) as service:
        service.ready().call("GET", "/health")
        slow = [socket.create_connection(("127.0.0.1", service.port), serving.PATIENCE) for _ in range(3)]
        slow[1].sendall(b"GET /health HTTP/1.1\r\nHost:")
        slow[2].sendall(b"POST /release/v1/session/x HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
        (path, nonce), _ = service.open(), service.offer()
        others = [service.call("POST", NEW_SESSION, source=f"127.0.0.{last}").status for last in (1, 2, 3)]
        assert others == [429, 201, 429]
        for connection in slow:
            with connection:
                assert connection.recv(12) == b"HTTP/1.1 408"
        database = open_state(service.state).database

        def purged():
            with database.transaction() as connection:
                return connection.execute(select(schema.sessions)).first() is None

        eventually(purged)
        assert service.submit(path, token_for(attester, nonce)).status == 404
        assert service.attest(attester).status == 200


def test_no_answer_without_the_database(attester, policy, tmp_path, new_database):
    url = new_database("postgresql")
    with Service(policy, tmp_path / "state", database=url) as service:
        path, nonce = service.ready().open()
        database = open_state(service.state, url).database
        with database.transaction() as connection:
            connection.exec_driver_sql("ALTER TABLE decisions RENAME TO hidden")
        assert service.submit(path, token_for(attester, nonce)).status == 503
        assert "result" not in service.call("GET", path).json
        with database.transaction() as connection:
            connection.exec_driver_sql("ALTER TABLE hidden RENAME TO decisions")
            connection.exec_driver_sql(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
                "WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )
        database.close()
        eventually(lambda: service.events("database failed")[1:])
        assert service.attest(attester).ear["verdict"] == "pass"


def test_tls(policy, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1"
    command = [required.program("openssl"), *request.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    with Service(
        policy, tmp_path / "state", "--tls-cert", certificate, "--tls-key", key, "--workers", 2
    ) as service:
        trust = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=certificate))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), trust)
        with opener.open(service.ready().url + "/health") as reply:
            assert json.load(reply)["status"] == "ok"
        eventually(lambda: service.events("worker started")[1:])
        assert service.url.startswith("https://")
        # An orphaned worker must not go on serving.
        service.process.kill()

        def closed():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", service.port))

        eventually(closed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--listen=0.0.0.0:0"], "needs TLS"),
        (["--listen=8080"], "HOST:PORT"),
        (
            ["--listen=127.0.0.1:0", "--database=nosuch://me:hunter2@/x"],
            "expected a database such as",
        ),
    ],
)
def test_bad_settings_get_one_line(slicecheck, policy, tmp_path, options, message):
    done = slicecheck("serve", "--policy", policy, "--state", tmp_path / "state", *options)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert message in done.stderr
    assert "hunter2" not in done.stderr


def test_state_is_never_mixed_up(new_database, tmp_path):
    url, first, second = new_database("postgresql"), tmp_path / "first", tmp_path / "second"
    vault = open_state(first, url)
    with pytest.raises(VerifierError, match="give --database"):
        open_state(first)
    with pytest.raises(VerifierError, match="copy its first node's"):
        open_state(second, url)
    shutil.copy(first / "master.key", second)
    assert open_state(second, url).identity.fingerprint == vault.identity.fingerprint
    (second / "master.key").chmod(0o644)
    with pytest.raises(VerifierError, match="chmod 600"):
        open_state(second, url)
    open_state(tmp_path / "other")
    with pytest.raises(VerifierError, match="leave out --database"):
        open_state(tmp_path / "other", url)
    shutil.copy(tmp_path / "other/master.key", second)
    with pytest.raises(VerifierError, match="does not open"):
        open_state(second, url)
    with vault.database.transaction() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '999'")
    with pytest.raises(VerifierError, match="newer slicecheck"):
        open_state(first, url)


def test_secrets_are_not_lost_by_accident(tmp_path):
    vault = open_state(tmp_path)
    vault.add_secret("disk", b"one")
    for name, value in (("disk", b"two"), ("empty", b""), ("a b", b"x"), ("huge", bytes(65537))):
        with pytest.raises(VerifierError):
            vault.add_secret(name, value)
    assert vault.open_secret("disk", *vault.sealed_secrets(["disk"])) == b"one"
    vault.add_secret("disk", b"two", replace=True)
    assert vault.open_secret("disk", *vault.sealed_secrets(["disk"])) == b"two"
    vault.remove_secret("disk")
    assert vault.secret_names() == {}


def test_the_migrations_make_the_schema(pair):
    with pair.vault.database.transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
        assert MigrationContext.configure(connection).get_current_revision() == schema.REVISION


def test_the_log_is_paged_and_filtered(pair, monkeypatch):
    for _ in range(5):
        pair.one.attest(pair.attester())
    database = pair.vault.database
    whole = list(audit.entries(database))
    monkeypatch.setattr(audit, "PAGE", 2)
    assert list(audit.entries(database)) == whole
    assert list(audit.entries(database, last=3)) == whole[-3:]
    assert list(audit.entries(database, since=whole[-3].time, until=whole[-1].time)) == whole[-3:-1]
