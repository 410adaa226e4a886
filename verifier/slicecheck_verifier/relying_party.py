"""One call for a relying party: may this signed result be acted on?"""

import json
import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from types import EllipsisType
from typing import Any

import msgspec
from joserfc import jws
from joserfc.errors import JoseError
from joserfc.jwk import ECKey
from msgspec import Struct, field

from slicecheck_sdk.errors import UsageError
from slicecheck_sdk.evidence import CHALLENGE_SIZE, challenge_of
from slicecheck_sdk.release import from_base64
from slicecheck_verifier.ear import ALGORITHMS, CLAIMS_VERSION, PROFILE
from slicecheck_verifier.errors import VerifierError

MAX_AGE, CLOCK_SKEW = 300, 30
MAX_SIZE = 1 << 16
_JOSE_ERRORS = (JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError)


class UntrustedResultError(Exception):
    """`check` is one of signature, format, age, verdict, status, policy, workload and nonce."""

    def __init__(self, check: str, why: str) -> None:
        super().__init__(f"{check}: {why}")
        self.check = check


class Decided(Struct, frozen=True, rename="kebab"):
    version: int
    verdict: str
    failed_rules: tuple[str, ...]
    workload: str | None = None
    firmware: str | None = None
    trust_anchor: str | None = None


class Result(Struct, frozen=True):
    status: str = field(name="ear.status")
    vector: dict[str, int] = field(name="ear.trustworthiness-vector")
    policy_id: str = field(name="ear.appraisal-policy-id")
    decided: Decided = field(name="ear.veraison.policy-claims")


class _Modules(Struct):
    slicecheck: Result


class _Claims(Struct):
    eat_profile: str
    iat: int
    submods: _Modules
    eat_nonce: str | None = None


def check_result(
    result: str,
    verifier_key: bytes | str | Mapping[str, Any],
    *,
    policy_id: str,
    workload: str,
    nonce: bytes,
    key: bytes | EllipsisType = ...,
    max_age: float = MAX_AGE,
    require_affirming: bool = False,
    now: float | None = None,
) -> Result:
    """Returns only for a pass of this workload, under this policy, made lately for the caller's `nonce`.

    `verifier_key` signs results: a JWK or a JWK set, or the contents of a PEM, DER or JSON file. `key` is
    the public key that the guest must have bound. Any other result raises `UntrustedResultError`.
    """
    # A TLS peer without a certificate gives its caller None, which must not turn the binding off.
    if key is None:
        raise VerifierError("`key` is None: give the guest's key, or leave `key` out to check no binding")
    try:
        challenge = challenge_of(nonce, None if key is ... else key)
    except UsageError as error:
        raise VerifierError(str(error)) from error
    if not workload:
        raise VerifierError("name the workload that you expect")
    claims = _authentic_claims(result, _import(verifier_key))
    found = claims.submods.slicecheck
    decided, age = found.decided, (time.time() if now is None else now) - claims.iat
    statuses = ("affirming",) if require_affirming else ("affirming", "warning")
    whose = "this nonce" if key is ... else "this nonce and key"
    for check, holds, why in (
        ("format", (claims.eat_profile, decided.version) == (PROFILE, CLAIMS_VERSION), "unknown version"),
        ("age", age >= -CLOCK_SKEW, f"it was signed {-age:.0f} s in the future"),
        ("age", age <= max_age, f"it is {age:.0f} s old, and the limit is {max_age:g} s"),
        ("verdict", decided.verdict == "pass", f"the evidence failed the rules {list(decided.failed_rules)}"),
        ("status", found.status in statuses, f"expected {' or '.join(statuses)}, found {found.status!r}"),
        ("policy", found.policy_id == policy_id, f"expected {policy_id!r}, found {found.policy_id!r}"),
        ("workload", decided.workload == workload, f"expected {workload!r}, found {decided.workload!r}"),
        ("nonce", _challenge_in(claims) == challenge, f"it was not made for {whose}"),
    ):
        if not holds:
            raise UntrustedResultError(check, why)
    return found


def _import(given: bytes | str | Mapping[str, Any]) -> list[ECKey]:
    try:
        given = given.encode() if isinstance(given, str) else given
        if isinstance(given, bytes) and b'"kty"' in given:
            given = json.loads(given)
        forms = [given] if isinstance(given, bytes) else list(map(dict, dict(given).get("keys", [given])))
        with warnings.catch_warnings(action="ignore"):
            keys = [ECKey.import_key(form) for form in forms]
        if not keys or any(key.curve_name not in ALGORITHMS for key in keys):
            raise ValueError("no key, or another curve")
    except _JOSE_ERRORS as error:
        raise VerifierError(
            "expected the verifier's P-256 or P-384 key as PEM, DER, JWK or JWK set"
        ) from error
    return keys


def _signed_payload(result: str, keys: list[ECKey]) -> bytes:
    for key in keys:
        with suppress(*_JOSE_ERRORS):
            return jws.deserialize_compact(result, key, algorithms=[ALGORITHMS[key.curve_name]]).payload
    raise UntrustedResultError("signature", "it is not a JWT signed with the verifier's key")


def _authentic_claims(result: str, keys: list[ECKey]) -> _Claims:
    if not isinstance(result, str | bytes) or len(result) > MAX_SIZE:
        raise UntrustedResultError("format", f"it is not text of at most {MAX_SIZE} characters")
    payload = _signed_payload(result.strip(), keys)
    try:
        return msgspec.json.decode(payload, type=_Claims)
    except msgspec.DecodeError as error:
        raise UntrustedResultError("format", str(error)) from error


def _challenge_in(claims: _Claims) -> bytes | None:
    try:
        return from_base64(claims.eat_nonce).ljust(CHALLENGE_SIZE, b"\0") if claims.eat_nonce else None
    except ValueError:
        return None
