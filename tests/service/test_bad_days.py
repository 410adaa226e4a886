"""Floods, outages and lost replies."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from sqlalchemy import inspect

import serving
from harness import processes_with
from serving import NEW_SESSION, Service, eventually, granting, token_for
from slicecheck_sdk import fetch_result, release, sealing
from slicecheck_sdk.errors import UnreachableError
from slicecheck_sdk.transport import Http
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.service import audit, sessions
from slicecheck_verifier.service.database import Database, parse_url
from slicecheck_verifier.service.local import local_service
from slicecheck_verifier.service.state import open_state
from slicecheck_verifier.software_source import SoftwareSource
from slicecheck_verifier.testing import SliceAttester

BOTH = pytest.mark.parametrize("kind", ["sqlite", "postgresql"])


@BOTH
def test_junk_and_replays_push_only_each_other_out_of_the_log(kind, new_database, attester, policy, tmp_path):
    url = new_database(kind)
    with Service(policy, tmp_path / "state", "--max-anonymous", 2, database=url) as service:
        path, nonce = service.ready().open()
        token = token_for(attester, nonce)
        service.submit(path, token)
        service.attest(SliceAttester(command_line="single", device=attester.device))
        for evidence in (b"junk", token) * 4:
            assert service.submit(service.open()[0], evidence).ear["verdict"] == "fail"
        eventually(lambda: sum(event["count"] for event in service.events("anonymous refusals pruned")) >= 6)
        database = open_state(service.state, url).database
        kept = [
            (each.anonymous, *(r.partition(":")[0] for r in each.reasons)) for each in audit.entries(database)
        ]
        database.close()
        assert kept == [(False,), (False, "command-line"), (True, "format"), (True, "nonce")]
        assert service.call("POST", f"{NEW_SESSION}?nonce={release.to_base64(nonce)}").status == 400


@BOTH
def test_one_client_cannot_take_every_session(kind, new_database, tmp_path):
    database = open_state(tmp_path, new_database(kind)).database

    def admitted(client, count):
        network = sessions.network_of(client)
        wanted = [
            sessions.Session(sessions.new_id(), "attest", b"n", 1e12, network=network) for _ in range(count)
        ]
        return sum(sessions.open_many(database, 200, wanted))

    assert admitted("2001:db8::1", 200) == 100
    assert admitted("2001:db8::2", 1) == 0
    assert admitted("192.0.2.1", 9) == 2
    assert admitted("::ffff:192.0.2.1", 1) == 0
    assert sum(admitted(f"198.51.100.{last}", 2) for last in range(60)) == 98
    database.close()


def test_an_outage_releases_nothing_and_ends_by_itself(postgresql, attester, policy, tmp_path):
    with serving.postgresql(serving.postgresql_programs()) as own:
        vault = open_state(tmp_path / "state", own.url)
        vault.add_secret("disk", b"key")
        vault.database.close()
        with Service(policy, tmp_path / "state", database=own.url) as service:
            offer, point = service.ready().offer(), sealing.public_point(sealing.new_key())
            token = token_for(attester, release.challenge(offer.nonce, point, "disk", service.identity))
            body = release.Request("disk", point, token).encode()
            own.control("stop")
            answers = [service.call("POST", offer.path, body), service.call("POST", NEW_SESSION)]
            os.kill(service.events("worker started")[0]["pid"], signal.SIGKILL)
            eventually(lambda: service.events("worker died"))
            answers += [service.call("POST", offer.path, body), service.call("GET", "/health")]
            assert {(answer.status, answer.json["detail"]) for answer in answers} == {
                (503, "the database is not available")
            }
            own.control("start")
            assert service.call("POST", offer.path, body).status == 200
            assert service.fetch(attester, "disk") == b"key"


def test_a_killed_test_run_leaves_no_service_and_no_database(postgresql, policy, tmp_path):
    program = """if True:
        import serving, sys
        with serving.postgresql(serving.postgresql_programs()) as own, serving.Service(*sys.argv[1:]) as one:
            print(own.url.split("host=")[1].partition("&")[0], one.ready().url, flush=True)
            input()
    """
    command, folder = (
        [sys.executable, "-c", program, policy, tmp_path / "state"],
        Path(serving.__file__).parent,
    )
    with subprocess.Popen(
        command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as run:
        data = run.stdout.readline().split()[0]
        assert processes_with(data)
        run.kill()
    eventually(lambda: not processes_with(data) and not processes_with(str(policy)))
    shutil.rmtree(data, ignore_errors=True)


def test_workers_end_with_a_killed_service(policy, tmp_path):
    with Service(policy, tmp_path / "state", "--workers", 2) as service:
        service.ready().open()
        service.process.kill()
        eventually(lambda: not processes_with(str(policy)))


def test_a_full_disk_releases_nothing_that_is_not_logged(attester, policy, tmp_path):
    vault = open_state(tmp_path / "state")
    vault.add_secret("disk", b"key")
    vault.database.close()
    with Service(policy, tmp_path / "state") as service:
        offer, point = service.ready().offer(), sealing.public_point(sealing.new_key())
        token = token_for(attester, release.challenge(offer.nonce, point, "disk", service.identity))
        worker, unlimited = service.events("worker started")[0]["pid"], resource.RLIM_INFINITY
        resource.prlimit(worker, resource.RLIMIT_FSIZE, (1, unlimited))
        assert service.call("POST", offer.path, release.Request("disk", point, token).encode()).status == 503
        resource.prlimit(worker, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        assert service.fetch(attester, "disk") == b"key"
        assert [entry.verdict for entry in audit.entries(vault.database)] == ["pass"]
        vault.database.close()


def test_an_empty_database_does_not_give_a_master_key_a_new_identity(new_database, tmp_path):
    url, empty = new_database("postgresql"), new_database("postgresql")
    pin = open_state(tmp_path, url).identity.fingerprint
    with pytest.raises(VerifierError, match="the database is empty"):
        open_state(tmp_path, empty)
    database = Database(parse_url(empty))
    with database.transaction() as connection:
        assert inspect(connection).get_table_names() == []
    database.close()
    # As a first start leaves it, if it is killed just before its last step.
    (tmp_path / "master.key").rename(tmp_path / "master.new")
    assert open_state(tmp_path, url).identity.fingerprint == pin


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_a_lost_message_costs_only_a_retry(lost, tmp_path):
    source, policy, losses = SoftwareSource(), tmp_path / "policy.toml", [lost]
    policy.write_text(granting(source.attester.policy()))

    class Lossy(Http):
        def post(self, path, media_type, body, timeout):
            if body and losses:
                if losses.pop() == "reply":
                    super().post(path, media_type, body, timeout)
                raise UnreachableError("lost")
            return super().post(path, media_type, body, timeout)

    with local_service(policy, tmp_path / "state") as service:
        assert fetch_result(Lossy(service.url), b"a fresh nonce", source=source, attempts=2).count(".") == 2
        assert [entry.verdict for entry in service.decisions()] == ["pass"]
