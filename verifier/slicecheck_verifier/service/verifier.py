"""What one worker does for a request: claim the session, appraise, write the decision down, then answer."""

import asyncio
import hashlib
import logging
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from typing import Any, TypeVar, get_args

from msgspec import structs
from starlette.exceptions import HTTPException

from slicecheck_sdk import release, sealing
from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.batch import Verdict, condense
from slicecheck_verifier.claims import PROTOTYPE
from slicecheck_verifier.ear import ResultSigner
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.policy.model import Policy
from slicecheck_verifier.reason import Reason
from slicecheck_verifier.service import audit, neighbours, sessions
from slicecheck_verifier.service.batching import Batched
from slicecheck_verifier.service.database import DatabaseError
from slicecheck_verifier.service.problems import RETRY_SOON, UsedNonce
from slicecheck_verifier.service.sessions import Kind, Session
from slicecheck_verifier.service.settings import POLL_SECONDS, Limits
from slicecheck_verifier.service.telemetry import Metrics, log
from slicecheck_verifier.service.vault import Vault

T = TypeVar("T")
LOGGED_REASONS, LOGGED_ANONYMOUS_REASONS, LOGGED_REASON_SIZE = 20, 1, 1000
POLLS_FOR_EACH_SWEEP = 1000


class Rules:
    """A policy with its signer. A request keeps the one that it began with, whatever is reloaded."""

    def __init__(self, policy: Policy, signing_key: bytes) -> None:
        self.policy, self.signing_key = policy, signing_key
        self.signer = ResultSigner(signing_key, policy)
        self.grants = {(workload.name, name) for workload in policy.workloads for name in workload.secrets}


def _is_anonymous(verdict: Verdict) -> bool:
    """A replay is as easy to send as junk: the host sees every token."""
    return verdict.format is None or any(reason.rule == "nonce" for reason in verdict.reasons)


def _rejected(verdict: Verdict, reason: Reason) -> Verdict:
    return structs.replace(verdict, reasons=(*verdict.reasons, reason))


class Verifier:
    def __init__(self, vault: Vault, rules: Rules, limits: Limits, metrics: Metrics) -> None:
        """Needs no database, so that a worker which starts during an outage can say 503."""
        self.vault, self.limits, self.metrics = vault, limits, metrics
        self.rules = rules
        self._key_is_current, self._should_prune = False, True
        self._thread = thread = ThreadPoolExecutor(1, "database")
        self.database = database = vault.database
        self._open = Batched(thread, partial(sessions.open_many, database, limits.open_sessions))
        self._claim = {
            kind: Batched(thread, partial(sessions.claim_many, database, kind)) for kind in get_args(Kind)
        }
        self._overlap = Batched(thread, partial(neighbours.overlaps, database))
        self._sealed_secret = Batched(thread, vault.sealed_secrets)
        self._record = Batched(thread, partial(audit.record_many, database))

    async def query(self, job: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, job, *arguments)

    def close(self) -> None:
        self._thread.shutdown()

    def adopt(self, policy: Policy | None) -> None:
        """None stands for a file that is broken."""
        self.metrics.policy_stale = policy is None
        if policy is not None:
            self.rules = Rules(policy, self.rules.signing_key)

    async def signing_keys(self) -> list[bytes]:
        keys = await self.query(self.vault.signing_keys)
        if keys[0] != self.rules.signing_key:
            self.rules = Rules(self.rules.policy, keys[0])
            log("signing key changed", kid=self.rules.signer.public_jwk()["kid"])
        self._key_is_current = True
        return keys

    async def keep_house(self) -> None:
        for turn in count():
            try:
                await self.signing_keys()
                await self.query(sessions.purge, self.database)
                if self._should_prune:
                    await self._prune()
                if turn % POLLS_FOR_EACH_SWEEP == 0:
                    await self.query(neighbours.purge, self.database)
            except (DatabaseError, VerifierError) as error:
                self._key_is_current, self._should_prune = False, True
                log("database failed", logging.ERROR, error=str(error))
            await asyncio.sleep(POLL_SECONDS)

    async def _prune(self) -> None:
        self._should_prune = False
        if gone := await self.query(audit.prune, self.database, self.limits.anonymous_refusals):
            self._should_prune = True
            log("anonymous refusals pruned", logging.WARNING, count=gone)

    async def open(self, kind: Kind, client: str | None, size: int, chosen: bytes | None = None) -> Session:
        if chosen is not None and await self.query(audit.is_used, self.database, chosen):
            raise HTTPException(400, "this nonce has been used: choose another")
        expires = time.time() + self.limits.session_seconds
        session = Session(
            sessions.new_id(), kind, chosen or os.urandom(size), expires, network=sessions.network_of(client)
        )
        if not await self._open(session):
            full = (
                f"the limit of {self.limits.open_sessions} open sessions, or this client's share, is reached"
            )
            raise HTTPException(429, full, RETRY_SOON)
        self.metrics.add("sessions", kind)
        return session

    async def find(self, kind: Kind, session_id: str) -> Session:
        if session := await self.query(sessions.find, self.database, kind, session_id):
            return session
        raise HTTPException(404, "there is no such session, or it has expired")

    async def _take(self, kind: Kind, session_id: str) -> Session:
        if not self._key_is_current:
            await self.signing_keys()
        if session := await self._claim[kind](session_id):
            return session
        raise UsedNonce((await self.find(kind, session_id)).result)

    async def _judge(self, rules: Rules, evidence: bytes, nonce: bytes) -> Verdict:
        verdict, tenancy = condense(appraise(evidence, rules.policy, nonce=nonce), rules.policy)
        reason = await self._overlap(tenancy) if tenancy else None
        return _rejected(verdict, reason) if reason else verdict

    async def attest(self, session_id: str, media_type: str, evidence: bytes, client: str | None) -> Session:
        session = await self._take("attest", session_id)
        rules = self.rules
        verdict = await self._judge(rules, evidence, session.nonce)
        session.result = rules.signer.sign(verdict, nonce=session.nonce, now=time.time())
        if not _is_anonymous(verdict):  # A stranger's bytes are not worth the disk.
            session.evidence_type, session.evidence = media_type, evidence
        await self._write_down(session, rules, verdict, evidence, client)
        return structs.replace(session, status=sessions.COMPLETE, evidence_type=media_type, evidence=evidence)

    async def release(
        self, session_id: str, request: release.Request, client: str | None
    ) -> tuple[bool, bytes]:
        """Whether the secret is released, and the signed reply. Raises WireError for a bad key."""
        recipient, name = sealing.guest_key(request.key), request.secret
        session = await self._take("release", session_id)
        rules, identity = self.rules, self.vault.identity
        challenge = release.challenge(session.nonce, request.key, name, identity.fingerprint)
        verdict = await self._judge(rules, request.evidence, challenge)
        jwe = None
        if verdict.format == PROTOTYPE:
            verdict = _rejected(verdict, Reason("secret", "the host chooses this format's challenge"))
        elif verdict.passed:
            if (verdict.workload, name) not in rules.grants:
                refusal = f"the policy does not name {name} for workload {verdict.workload}"
                verdict = _rejected(verdict, Reason("secret", refusal))
            elif sealed := await self._sealed_secret(name):
                jwe = sealing.seal(self.vault.open_secret(name, sealed), recipient)
            else:
                verdict = _rejected(verdict, Reason("secret", f"the service holds no secret {name}"))
        await self._write_down(session, rules, verdict, request.evidence, client, name)
        # The host reads this reply, and most reasons quote the policy.
        told = (
            str(reason)
            if reason.rule == "secret"
            else f"{reason.rule}: failed; the verifier's audit log says how"
            for reason in verdict.reasons
        )
        return jwe is not None, identity.reply(challenge, release.Decision(jwe, tuple(dict.fromkeys(told))))

    async def _write_down(
        self,
        session: Session,
        rules: Rules,
        verdict: Verdict,
        evidence: bytes,
        client: str | None,
        secret: str | None = None,
    ) -> None:
        anonymous = _is_anonymous(verdict)
        reasons = verdict.reasons[: LOGGED_ANONYMOUS_REASONS if anonymous else LOGGED_REASONS]
        entry = audit.Entry(
            time=time.time(),
            session=session.id,
            kind=session.kind,
            nonce=audit.unpadded(session.nonce),
            client=client,
            verdict="pass" if verdict.passed else "fail",
            reasons=tuple(str(reason)[:LOGGED_REASON_SIZE] for reason in reasons),
            policy=rules.signer.policy_id,
            evidence_sha256=hashlib.sha256(evidence).hexdigest(),
            format=verdict.format,
            trust_anchor=verdict.trust_anchor,
            firmware=verdict.firmware,
            workload=verdict.workload,
            secret=secret,
            anonymous=anonymous,
        )
        if not await self._record((entry, session)):
            raise UsedNonce
        self._should_prune |= anonymous
        self.metrics.add("decisions", entry.kind, entry.verdict)
        log(
            "decision",
            session=session.id,
            kind=entry.kind,
            verdict=entry.verdict,
            workload=entry.workload,
            secret=secret,
            reasons=entry.reasons,
        )
