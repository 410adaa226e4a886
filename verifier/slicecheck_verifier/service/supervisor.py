"""A node's first process: it checks the settings, listens, keeps the workers alive and reads the policy."""

import ipaddress
import logging
import multiprocessing
import signal
import socket
import ssl
import stat
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from slicecheck_verifier.ear import policy_id
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.policy.files import files_of, load_policy
from slicecheck_verifier.policy.model import Policy
from slicecheck_verifier.service.settings import POLL_SECONDS, Settings
from slicecheck_verifier.service.state import open_state, require_private
from slicecheck_verifier.service.telemetry import Metrics, log, logger
from slicecheck_verifier.service.verifier import Rules, Verifier
from slicecheck_verifier.service.worker import work

BACKLOG = 2048
GRACE_SECONDS = 2
_FORK = multiprocessing.get_context("fork")


def _check_tls(certificate: Path | None, key: Path | None) -> None:
    if certificate is None or key is None:
        raise VerifierError("--tls-cert and --tls-key go together")
    require_private(key, stat.S_IRWXO)  # Debian shares TLS keys through the group ssl-cert.
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise VerifierError(
            f"expected a PEM certificate in {certificate} and its unencrypted key in {key}"
        ) from error


def _listen(settings: Settings) -> socket.socket:
    if tls := settings.tls_certificate or settings.tls_key:
        _check_tls(settings.tls_certificate, settings.tls_key)
    try:
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        if not (tls or settings.behind_tls_proxy or ipaddress.ip_address(address[0]).is_loopback):
            raise VerifierError(
                f"{settings.host} is not loopback, so it needs TLS: "
                "give --tls-cert and --tls-key, or --behind-tls-proxy"
            )
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        raise VerifierError(f"cannot listen on {settings.host}:{settings.port}: {error}") from error


def _stamp(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_ctime_ns
    return None


class Node:
    """Raises VerifierError or DatabaseError for whatever would stop it from serving."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._policy = self._load_policy()
        self._listener = _listen(settings)
        self._vault = open_state(settings.state, settings.database)
        self._signing_key = self._vault.signing_keys()[0]
        self._vault.database.close()
        self._metrics = Metrics(settings.workers)
        self._workers: dict[int, tuple[BaseProcess, Connection]] = {}
        self._reload_asked = self._stopping = False

    def run(self) -> None:
        """Until SIGTERM or SIGINT. Requests that are under way are finished first."""
        signal.signal(signal.SIGHUP, lambda *_: setattr(self, "_reload_asked", True))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))
        host, port = self._listener.getsockname()[:2]
        url = (
            f"{'https' if self._settings.tls_key else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        )
        log("listening", url=url, identity=self._vault.identity.fingerprint, policy=policy_id(self._policy))
        try:
            while not self._stopping:
                self._replace_the_dead()
                self._watch_policy()
                time.sleep(POLL_SECONDS)
        finally:
            self._listener.close()
            for process, _ in self._workers.values():
                process.terminate()
            deadline = time.monotonic() + self._settings.limits.request_seconds + GRACE_SECONDS
            for process, _ in self._workers.values():
                process.join(max(0, deadline - time.monotonic()))
                process.kill()  # It may be waiting for a database that hangs.
                process.join()
        log("stopped")

    def _replace_the_dead(self) -> None:
        for number in range(self._settings.workers):
            if number in self._workers:
                process, pipe = self._workers[number]
                if process.is_alive():
                    continue
                log("worker died", logging.ERROR, pid=process.pid, code=process.exitcode)
                pipe.close()
            theirs, ours = _FORK.Pipe(duplex=False)
            process = _FORK.Process(target=self._work, args=(number, theirs))
            self._workers[number] = process, ours
            process.start()
            theirs.close()
            log("worker started", pid=process.pid)

    def _work(self, number: int, supervisor: Connection) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for _, pipe in self._workers.values():
            pipe.close()
        self._metrics.worker = number
        try:
            rules = Rules(self._policy, self._signing_key)
            verifier = Verifier(self._vault, rules, self._settings.limits, self._metrics)
            if not self._stopping:
                work(verifier, self._settings, self._listener, supervisor)
        except Exception:
            logger.exception("worker failed")
            sys.exit(1)

    def _load_policy(self) -> Policy:
        # Each file is stamped before it is read, so that a change in between brings another load.
        path = self._settings.policy
        own = _stamp(path)
        self._loaded = self._seen = {file: _stamp(file) for file in files_of(path)} | {path: own}
        return load_policy(path)

    def _watch_policy(self) -> None:
        before, self._seen = self._seen, {file: _stamp(file) for file in self._loaded}
        # A file that is still being written may be a valid policy that lacks its revocations.
        if not self._reload_asked and not (before == self._seen != self._loaded):
            return
        self._reload_asked = False
        try:
            news = self._policy = self._load_policy()
            log("policy reloaded", policy=policy_id(news))
        except Exception as error:  # No file, however odd, may stop a running service.
            news = None
            log("policy is broken; keeping the old one", logging.ERROR, error=str(error))
        self._metrics.policy_stale = news is None
        for _, pipe in self._workers.values():
            with suppress(BrokenPipeError):  # Its replacement inherits the policy.
                pipe.send(news)
