"""The demo's secret: the real service and the SDK, on tokens from the real firmware.

The demo's slices run no Python, so the SDK runs beside the emulator. The slice asks its bus for each token.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

from msgspec import structs

from slicecheck.report.model import Result, Status
from slicecheck_attacks.errors import HarnessError
from slicecheck_attacks.tenant import Tenant
from slicecheck_sdk import fetch_secret
from slicecheck_sdk.errors import RejectedError, SdkError, SourceError
from slicecheck_sdk.layout import Resources
from slicecheck_sdk.sources import bus
from slicecheck_verifier.policy.files import policy_text
from slicecheck_verifier.policy.model import Policy
from slicecheck_verifier.service.state import open_state

SECRET = "disk-key"
_SLICECHECK = [sys.executable, "-P", "-c", "from slicecheck.main import main; main()"]


@dataclass(frozen=True)
class Service:
    url: str
    identity: str
    policy: str


@contextmanager
def serving(policy: Policy, secrets: Mapping[str, bytes]) -> Iterator[Service]:
    """`slicecheck serve` on a free loopback port, with these secrets for every workload of the policy."""
    workloads = tuple(structs.replace(workload, secrets=tuple(secrets)) for workload in policy.workloads)
    with TemporaryDirectory(prefix="slicecheck-") as folder:
        state, policy_file = Path(folder, "state"), Path(folder, "policy.toml")
        policy_file.write_text(policy_text(structs.replace(policy, workloads=workloads)), encoding="utf-8")
        vault = open_state(state)
        for name, value in secrets.items():
            vault.add_secret(name, value, replace=False)
        vault.database.close()
        # A demo must stay out of the user's own database.
        environment = {name: value for name, value in os.environ.items() if name != "SLICECHECK_DATABASE"}
        options = [f"--policy={policy_file}", f"--state={state}", "--listen=127.0.0.1:0"]
        command = [*_SLICECHECK, "serve", *options]
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
            assert server.stderr
            drain = Thread(target=server.stderr.read)
            try:
                service = _announced(server.stderr)
                drain.start()
                yield service
            finally:
                server.terminate()
                if drain.is_alive():
                    drain.join()


def _announced(log: Iterator[str]) -> Service:
    line = ""
    for line in log:
        if '"event": "listening"' in line:
            fields = json.loads(line)
            return Service(fields["url"], fields["identity"], fields["policy"])
    raise HarnessError(f"the service did not start: {line.strip()}")


@dataclass(frozen=True)
class _EmulatedSlice:
    tenant: Tenant
    media_type = bus.MEDIA_TYPE

    def evidence(self, challenge: bytes) -> bytes:
        self.tenant.nonce = challenge
        return self.tenant.token()

    def extend(self, register: int, digest: bytes) -> None:
        raise SourceError("the demo extends no register")

    def layout(self) -> Resources:
        raise SourceError("the demo reads no layout")


def run(subject: str, genuine: Tenant, impostor: Tenant) -> Iterator[Result]:
    key = os.urandom(32)
    with serving(genuine.policy, {SECRET: key}) as service:
        released, refused = (_fetch(service, tenant) for tenant in (genuine, impostor))
    if released == key:
        message = f"the service released a disk key to slice {genuine.domain.name}, sealed to a fresh key"
        yield Result("secret", subject, "pass", message)
    elif isinstance(released, bytes):
        yield Result("secret", subject, "fail", "the service released the wrong bytes")
    else:
        status: Status = "fail" if isinstance(released, RejectedError) else "inconclusive"
        yield Result("secret", subject, status, str(released))

    if isinstance(refused, bytes):
        yield Result("secret refused", subject, "fail", "the slice with a changed image got a secret")
    elif isinstance(refused, RejectedError) and any(why.startswith("image") for why in refused.reasons):
        yield Result("secret refused", subject, "pass", "the slice with a changed image gets no key")
    else:
        yield Result("secret refused", subject, "inconclusive", str(refused))


def _fetch(service: Service, tenant: Tenant) -> bytes | SdkError:
    try:
        return fetch_secret(service.url, SECRET, verifier=service.identity, source=_EmulatedSlice(tenant))
    except SdkError as error:
        return error
