"""Veraison's API on two nodes, and the single use of a nonce."""

import base64
import json
import os
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cbor2
from joserfc import jwt
from joserfc.jwk import ECKey

from serving import NEW_SESSION, SLICE_TYPE, Service, token_for
from slicecheck_sdk.release import TAG, to_base64
from slicecheck_verifier.formats import slice_token
from slicecheck_verifier.service import audit
from slicecheck_verifier.testing import SliceAttester, slice_resources

DISCOVERY = "/.well-known/veraison/verification"


def logged(pair, path):
    return list(audit.entries(pair.vault.database, {"session": path.rpartition("/")[2]}))


def test_a_session_opened_on_one_node_is_answered_on_another(pair):
    path, nonce = pair.one.open()
    assert pair.two.call("GET", path).json["status"] == "waiting"
    token = token_for(pair.attester(), nonce)
    answer = pair.two.submit(path, token)
    assert answer.headers["Content-Type"] == "application/vnd.veraison.challenge-response-session+json"
    assert answer.json["evidence"] == {"type": SLICE_TYPE, "value": base64.b64encode(token).decode()}
    key = ECKey.import_key(pair.one.call("GET", DISCOVERY).json["ear-verification-key"])
    assert jwt.decode(answer.json["result"], key, ["ES256"]).claims["eat_nonce"] == to_base64(nonce)
    assert (answer.json["status"], answer.ear["verdict"]) == ("complete", "pass")
    assert [entry.verdict for entry in logged(pair, path)] == ["pass"]
    assert pair.one.call("GET", path).json == answer.json
    assert pair.one.submit(path, token).status == 409
    assert pair.one.call("DELETE", path).status == 204
    assert pair.two.submit(path, token).status == pair.two.call("GET", path).status == 404


def test_one_of_fifty_simultaneous_submissions_is_appraised(pair):
    path, nonce = pair.one.open()
    token, together = token_for(pair.attester(), nonce), threading.Barrier(50)

    def submit(node):
        together.wait()
        return node.submit(path, token).status

    with ThreadPoolExecutor(50) as pool:
        assert sorted(pool.map(submit, [pair.one, pair.two] * 25)) == [200] + [409] * 49
    assert [entry.verdict for entry in logged(pair, path)] == ["pass"]
    assert pair.two.call("GET", path).json["status"] == "complete"


def test_old_evidence_passes_in_no_new_session(pair):
    nonce = os.urandom(32)
    first, _ = pair.one.open(f"?nonce={to_base64(nonce)}")
    padded, _ = pair.two.open(f"?nonce={to_base64(nonce + bytes(8))}")
    token = token_for(pair.attester(), nonce)
    assert pair.one.submit(first, token).ear["verdict"] == "pass"
    assert pair.two.submit(padded, token).status == 409
    assert "result" not in pair.two.call("GET", padded).json
    pair.one.call("DELETE", first)
    assert pair.two.call("POST", f"{NEW_SESSION}?nonce={to_base64(nonce)}").status == 400
    assert pair.two.submit(pair.two.open()[0], token).ear["failed-rules"] == ["nonce"]


def test_nonces_in_either_alphabet(pair):
    nonce = b"\xfb\xff" * 5
    for spelling in (
        to_base64(nonce),
        base64.b64encode(nonce).decode(),
        base64.urlsafe_b64encode(nonce).decode(),
    ):
        assert pair.one.open(f"?nonce={spelling}")[1] == nonce
    assert [len(pair.one.open(query)[1]) for query in ("", "?nonceSize=8", "?nonceSize=64")] == [32, 8, 64]


def test_bad_requests_are_refused_and_spend_nothing(pair):
    node = pair.one
    path, nonce = node.open()
    queries = [f"nonceSize={size}" for size in (0, 7, 65, 255, "x", "")]
    queries += [
        "nonce=",
        "nonce=!",
        "nonce=%C3%A9",
        f"nonce={to_base64(TAG + bytes(32))}",
        "nonce=a&nonceSize=8",
    ]
    answers = [(400, node.call("POST", f"{NEW_SESSION}?{query}")) for query in queries]
    answers += [
        (406, node.call("POST", NEW_SESSION, headers={"Accept": "text/html"})),
        (400, node.submit(path, b"")),
        (413, node.call("POST", path, headers={"Content-Type": SLICE_TYPE, "Content-Length": str(1 << 30)})),
        (413, node.submit(path, iter([bytes(513 * 1024)]))),
        (431, node.call("GET", path, headers={"Long": "x" * 33_000})),
        (400, node.call("GET", path + "%00")),
        (404, node.call("GET", path[:-36] + str(uuid.uuid4()))),
        (400, node.submit(path, b"[1, 2]", "application/cmw+json")),
        (400, node.submit(path, b"\xff", "application/cmw+cbor")),
        (415, node.submit(path, b'["image/png", "AA"]', "application/cmw")),
        (404, node.call("GET", "/admin")),
        (405, node.call("PUT", path)),
        (415, node.submit(path, b"x", "image/png")),
    ]
    for status, answer in answers:
        assert answer.status == answer.json["status"] == status
        assert answer.headers["Content-Type"] == "application/problem+json"
    assert SLICE_TYPE in answers[-1][1].headers["Accept"]
    assert node.submit(path, token_for(pair.attester(), nonce)).ear["verdict"] == "pass"


def test_wrapped_evidence_and_plain_json_discovery(pair):
    for form, wrap in {
        "json": lambda token: json.dumps([SLICE_TYPE, to_base64(token)]).encode(),
        "cbor": lambda token: cbor2.dumps([SLICE_TYPE, token, 4]),
    }.items():
        path, nonce = pair.one.open()
        answer = pair.one.submit(path, wrap(token_for(pair.attester(), nonce)), f"application/cmw+{form}")
        assert (answer.ear["verdict"], answer.json["evidence"]["type"]) == ("pass", SLICE_TYPE)
        assert uuid.UUID(path[-36:]).version == 7
    assert pair.one.call("GET", DISCOVERY, headers={"Accept": "application/json"}).status == 200


def test_rejections_are_signed_results(pair):
    assert pair.one.submit(pair.one.open()[0], b"\0\xff junk").ear["failed-rules"] == ["format"]
    assert pair.one.attest(SliceAttester()).ear["verdict"] == "fail"
    assert pair.one.attest(pair.attester(command_line="init=/bin/sh\x1b")).ear["failed-rules"] == [
        "command-line"
    ]


def test_overlap_is_seen_across_nodes(pair):
    first = pair.attester()

    def neighbour(slice_id, live, **resources):
        other = pair.attester(slice_resources(**resources))
        other.platform, other.attestation = first.platform, first.attestation
        other.guest |= {slice_token.ID: slice_id, slice_token.LIVE: live, slice_token.LIVE_AT_CREATION: live}
        return other

    assert pair.one.attest(first).ear["verdict"] == "pass"
    successor = neighbour(2, [2])
    assert pair.two.attest(successor).ear["verdict"] == "pass"
    assert pair.one.attest(neighbour(3, [2, 3])).ear["failed-rules"] == ["overlap"]
    assert pair.two.fetch(successor, "disk")[0].startswith("overlap")


def test_metrics_count_every_worker(pair):
    def passes():
        lines = pair.one.call("GET", "/metrics").body.decode().splitlines()
        return next(float(line.split()[1]) for line in lines if 'kind="attest",verdict="pass"' in line)

    before, attester = passes(), pair.attester()
    for _ in range(10):
        pair.one.attest(attester)
    assert passes() == before + 10
    assert all("event" in json.loads(line) for line in pair.one.log.splitlines())


def test_the_service_keeps_to_its_openapi_document(new_database, attester, policy, tmp_path):
    # PostgreSQL is the stricter of the two about text.
    with Service(policy, tmp_path / "state", database=new_database("postgresql")) as service:
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{service.ready().url}/openapi.json",
        ]
        # Made-up ids would get nothing but 404.
        answered, nonce = service.open()
        service.submit(answered, token_for(attester, nonce))
        (tmp_path / "schemathesis.toml").write_text(
            "".join(
                f'[[operations]]\ninclude-name = "{method} {path[:-36]}{{id}}"\n'
                f'parameters = {{ "path.id" = "{path[-36:]}" }}\n'
                for method, path in (("GET", answered), ("POST", service.open()[0]))
            )
        )
        # Those left out assume that whatever fits a schema is accepted, and that requests need credentials.
        command += ["--checks=all", "--exclude-checks=positive_data_acceptance,ignored_auth"]
        command += [
            "--phases=coverage,fuzzing",
            "--max-examples=5",
            "--seed=1",
            "--suppress-health-check=all",
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert len(service.events("decision")) == 2, done.stdout
    assert done.returncode == 0, done.stdout + done.stderr
