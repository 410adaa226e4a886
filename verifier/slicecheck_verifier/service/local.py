"""The service inside this process, on loopback: for demonstrations and for users' own tests."""

import socket
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import uvicorn
import uvloop

from slicecheck_verifier.policy.files import load_policy
from slicecheck_verifier.service import audit
from slicecheck_verifier.service.app import application
from slicecheck_verifier.service.settings import Settings
from slicecheck_verifier.service.state import open_state
from slicecheck_verifier.service.telemetry import Metrics
from slicecheck_verifier.service.vault import Vault
from slicecheck_verifier.service.verifier import Rules, Verifier
from slicecheck_verifier.service.worker import configuration, serve


class LocalService(NamedTuple):
    url: str
    fingerprint: str
    policy_id: str
    vault: Vault

    def decisions(self) -> list[audit.Entry]:
        """The audit log, oldest first."""
        return list(audit.entries(self.vault.database))


def fingerprint_of(state: Path) -> str:
    """The identity that a service on `state` will have. A guest pins it, so a policy may need it first."""
    vault = open_state(state)
    vault.database.close()
    return vault.identity.fingerprint


@contextmanager
def local_service(
    policy: Path, state: Path, secrets: Mapping[str, bytes] | None = None
) -> Iterator[LocalService]:
    """One worker of `slicecheck serve`, in a thread. It reads the policy once, and adds `secrets`."""
    settings, rules = Settings(policy, state), load_policy(policy)
    with ExitStack() as stack:
        vault = open_state(state)
        stack.callback(vault.database.close)
        for name, value in (secrets or {}).items():
            vault.add_secret(name, value)
        verifier = Verifier(vault, Rules(rules, vault.signing_keys()[0]), settings.limits, Metrics(1))
        stack.callback(verifier.close)
        listener = stack.enter_context(socket.create_server((settings.host, 0)))
        url = f"http://{settings.host}:{listener.getsockname()[1]}"
        server = uvicorn.Server(configuration(application(verifier), settings))
        thread = stack.enter_context(ThreadPoolExecutor(1, "service"))
        stack.callback(thread.submit(uvloop.run, serve(verifier, server, listener)).result)
        stack.callback(setattr, server, "should_exit", True)
        yield LocalService(url, vault.identity.fingerprint, verifier.rules.signer.policy_id, vault)
