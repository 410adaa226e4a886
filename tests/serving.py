"""A running `slicecheck serve`, a client for it, and a real PostgreSQL. The benchmark uses them too."""

import http.client
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from slicecheck_sdk import release, sealing
from slicecheck_verifier.appraise import challenge_for
from slicecheck_verifier.formats.slice_token import CHALLENGE
from slicecheck_verifier.policy.files import policy_text

NEW_SESSION = "/challenge-response/v1/newSession"
SLICE_TYPE = 'application/eat-collection; profile="urn:slicecheck:slice:1"'
PATIENCE = 60
# Without it, most of each start goes on compiling SQLAlchemy.
WITH_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


class Guard:
    """Signals a process, or a group, if this one dies first: no fixture is torn down after kill -9."""

    def __init__(self, name, pid):
        command = ["sh", "-c", f"read _; kill -s {name} -- {pid}"]
        self._shell = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)

    def dismiss(self):
        with self._shell:
            self._shell.kill()


def token_for(attester, nonce):
    attester.guest[CHALLENGE] = challenge_for(nonce)
    return attester.token()


def granting(policy, *secrets, **changes):
    """The policy as TOML, with these secrets for its one workload."""
    workload = msgspec.structs.replace(policy.workloads[0], secrets=secrets, **changes)
    return policy_text(msgspec.structs.replace(policy, workloads=(workload,)))


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def ear(self):
        """Our claims in the result, whose signature is not checked."""
        claims = json.loads(release.from_base64(self.json["result"].split(".")[1]))
        return claims["submods"]["slicecheck"]["ear.veraison.policy-claims"]


class Service:
    def __init__(self, policy, state, *options, database=None):
        self.policy, self.state = policy, state
        self.where = ["--state", str(state), *(["--database", database] if database else [])]
        self._options = [*map(str, options)]
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        self.start()

    def start(self):
        command = [
            Path(sys.executable).with_name("slicecheck"),
            "serve",
            "--policy",
            self.policy,
            *self.where,
        ]
        self._starts = len(self.events("listening"))
        self.process = subprocess.Popen(
            [*command, "--listen", "127.0.0.1:0", *self._options],
            stderr=self._log,
            start_new_session=True,
            env=os.environ | WITH_BYTECODE,
        )
        self._guard = Guard("KILL", f"-{self.process.pid}")

    def ready(self):
        eventually(lambda: self.events("listening")[self._starts :] or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        first = self.events("listening")[-1]
        self.url, self.identity, self.port = first["url"], first["identity"], urlsplit(first["url"]).port
        return self

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self._guard.dismiss()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._log.close()

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def events(self, name):
        return [json.loads(line) for line in self.log.split("\n")[:-1] if f'"event": "{name}' in line]

    def call(self, method, path, body=None, headers=None, source=None):
        with closing(
            http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE, source and (source, 0))
        ) as connection:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return Answer(reply.status, reply.headers, reply.read())

    def reload(self, text):
        before = self.call("GET", "/health").json["policy"]
        self.policy.write_text(text)
        eventually(lambda: self.call("GET", "/health").json["policy"] != before)

    def open(self, query=""):
        """A session's path and nonce."""
        answer = self.call("POST", NEW_SESSION + query)
        assert answer.status == 201, answer
        path = NEW_SESSION.replace("newSession", answer.headers["Location"])
        return path, release.from_base64(answer.json["nonce"])

    def submit(self, path, evidence, media_type=SLICE_TYPE):
        return self.call("POST", path, evidence, {"Content-Type": media_type})

    def attest(self, attester):
        path, nonce = self.open()
        return self.submit(path, token_for(attester, nonce))

    def offer(self):
        return release.Offer.decode(self.call("POST", release.SESSIONS_PATH).body)

    def fetch(self, attester, name):
        """The secret, or the reasons for refusing it."""
        offer, key = self.offer(), sealing.new_key()
        point = sealing.public_point(key)
        challenge = release.challenge(offer.nonce, point, name, self.identity)
        answer = self.call(
            "POST", offer.path, release.Request(name, point, token_for(attester, challenge)).encode()
        )
        decision = sealing.authenticate(answer.body, challenge, self.identity)
        assert answer.status == (200 if decision.jwe else 403)
        return sealing.unseal(decision.jwe, key) if decision.jwe else decision.reasons


def postgresql_programs():
    """The folder of Debian's newest server, if there is one."""
    found = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((path.parent for path in found), key=lambda path: float(path.parent.name), default=None)


class Server(NamedTuple):
    url: str
    pid: int
    control: object
    """Runs pg_ctl with a verb."""


@contextmanager
def postgresql(programs):
    """A new server on a private socket."""
    # The server refuses to run as root, and its own user cannot enter pytest's folders.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="slicecheck-pg-") as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        def control(verb, mode="fast"):
            run("pg_ctl", "-l", f"{folder}/log", "-m", mode, "-o", f"-k {folder} -h '' -p 5432", verb)

        run("initdb", "--no-sync", "--no-locale", "--encoding=UTF8", "--auth=trust", "--username=slicecheck")
        pid_file = Path(folder, "data/postmaster.pid")
        guard = Guard("QUIT", f"$(head -n 1 {shlex.quote(str(pid_file))})")
        try:
            control("start")
            pid = int(pid_file.read_text().split()[0])
            yield Server(f"postgresql://slicecheck@/postgres?host={folder}&port=5432", pid, control)
        finally:
            guard.dismiss()
            if pid_file.exists():
                control("stop", "immediate")  # Nothing here is worth a checkpoint.
