"""Verdicts as signed EAT Attestation Results (EAR) with an AR4SI vector. No I/O.

docs/results.md explains each claim.
"""

import hashlib
import json
import warnings
from functools import cache
from importlib.metadata import version

import msgspec
from joserfc.errors import JoseError
from joserfc.jwk import ECKey

from slicecheck_sdk.release import to_base64
from slicecheck_verifier.batch import Verdict
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.keys import PrivateKey, PublicKey
from slicecheck_verifier.policy.model import Policy

PROFILE = "tag:github.com,2023:veraison/ear"
CLAIMS_VERSION = 1
ALGORITHMS = {"P-256": "ES256", "P-384": "ES384"}

# AR4SI's values. Those from 32 are warnings, and those from 96 contraindications.
UNEXPECTED_EVIDENCE, APPROVED, APPROVED_BOOT = 1, 2, 3
UNSAFE, UNRECOGNISED_CODE = 32, 33
CONTRAINDICATED, UNRECOGNISED, CRYPTO_FAILED = 96, 97, 99
ENCRYPTED, ISOLATED, VISIBLE = 2, 32, 96

_ABOUT_CODE = ("firmware", "image", "kernel", "entry", "rim", "registers", "workload")
_CLAIM_BY_RULE = {
    **dict.fromkeys(("revoked", "nonce"), ("instance-identity", CONTRAINDICATED)),
    **dict.fromkeys(_ABOUT_CODE, ("executables", UNRECOGNISED_CODE)),
    **dict.fromkeys(("isolation", "overlap"), ("runtime-opaque", VISIBLE)),
    "security-version": ("executables", CONTRAINDICATED),
    "software-attester": ("hardware", UNRECOGNISED),
}
_ANY_OTHER_RULE = ("configuration", CONTRAINDICATED)
# After these, the evidence is old or its firmware's word is worth nothing.
_DISCREDITING = frozenset({"revoked", "nonce", "security-version", "software-attester"})


def trust_vector(verdict: Verdict) -> dict[str, int]:
    rules = {reason.rule.partition(".")[0] for reason in verdict.reasons}
    if verdict.format is None:
        if "format" in rules:
            return {"instance-identity": UNEXPECTED_EVIDENCE}
        return {"instance-identity": UNRECOGNISED if "trust-anchor" in rules else CRYPTO_FAILED}
    secured = verdict.lifecycle == "secured"
    vector = {
        "instance-identity": APPROVED,
        "hardware": UNSAFE if verdict.software_attester else APPROVED,
        "configuration": APPROVED if secured else UNSAFE,
    }
    # What runs and how memory is protected are the firmware's word, so they count only if it is approved.
    if verdict.firmware and rules.isdisjoint(_DISCREDITING):
        vector["executables"] = APPROVED_BOOT
        if verdict.is_slice or verdict.is_realm:
            vector["runtime-opaque"] = (ISOLATED if verdict.is_slice else ENCRYPTED) if secured else VISIBLE
    for rule in rules:
        claim, value = _CLAIM_BY_RULE.get(rule, _ANY_OTHER_RULE)
        vector[claim] = max(vector.get(claim, value), value)
    return vector


def status(verdict: Verdict) -> str:
    """Never better than the vector's worst claim, and the worst of all for any rejection."""
    worst = max(trust_vector(verdict).values())
    if not verdict.passed or worst >= CONTRAINDICATED:
        return "contraindicated"
    return "warning" if worst >= UNSAFE else "affirming"


def policy_id(policy: Policy) -> str:
    """A digest of what the policy says, with the keys that it names. Comments and layout do not count."""
    return "policy:sha256:" + hashlib.sha256(json.dumps(_canonical(policy)).encode()).hexdigest()


def _canonical(value: object) -> object:
    match value:
        case PublicKey():
            return value.point.hex()
        case bytes():
            return value.hex()
        case msgspec.Struct():
            present = {name: getattr(value, name) for name in _defaults(type(value))}
            return _canonical({k: v for k, v in present.items() if v != _defaults(type(value))[k]})
        case dict():
            return {key: _canonical(value[key]) for key in sorted(value)}
        case frozenset():
            return sorted(map(_canonical, value), key=json.dumps)
        case tuple() | list():
            return list(map(_canonical, value))
    return msgspec.to_builtins(value)


@cache
def _defaults(table: type[msgspec.Struct]) -> dict[str, object]:
    return {field.name: field.default for field in msgspec.structs.fields(table)}


def public_jwk(key: ECKey) -> dict[str, str]:
    public = {name: str(key.dict_value[name]) for name in ("kty", "crv", "x", "y")}
    return public | {"alg": ALGORITHMS[key.curve_name], "kid": key.thumbprint()}


class ResultSigner:
    """Signs the results of one policy. `key` is a private P-256 or P-384 key as PEM, DER or JWK."""

    def __init__(self, key: bytes, policy: Policy) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                imported = ECKey.import_key(json.loads(key) if b'"kty"' in key else key)
            if not imported.is_private:
                raise VerifierError("results are signed with a private key, and this one is public")
            self._public = public_jwk(imported)
            imported.check_key_op("sign")
            imported.check_use("sig")
            imported.check_alg(self._public["alg"])
            self._key = PrivateKey(imported.as_der(private=True))
        except (JoseError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise VerifierError(
                "expected an unencrypted private P-256 or P-384 signing key as PEM, DER or JWK"
            ) from error
        header = {"typ": "JWT", "alg": self._public["alg"], "kid": self._public["kid"]}
        self._header = to_base64(msgspec.json.encode(header))
        self.policy_id = policy_id(policy)
        self._verifier = {"build": f"slicecheck {version('slicecheck')}", "developer": "slicecheck"}

    def public_jwk(self) -> dict[str, object]:
        """What a relying party checks results with."""
        return dict(self._public)

    def sign(self, verdict: Verdict, *, nonce: bytes | None, now: float, subject: str | None = None) -> str:
        """A JWT. `nonce` is the one that the appraisal was given, and `now` is in seconds since 1970."""
        ours = {
            "version": CLAIMS_VERSION,
            "verdict": "pass" if verdict.passed else "fail",
            "failed-rules": list(dict.fromkeys(reason.rule for reason in verdict.reasons)),
            "format": verdict.format,
            "trust-anchor": verdict.trust_anchor,
            "firmware": verdict.firmware,
            # A relying party that looks only for its workload's name must not find it in a rejection.
            "workload": verdict.workload if verdict.passed else None,
            "subject": subject,
        }
        appraisal = {
            "ear.status": status(verdict),
            "ear.trustworthiness-vector": trust_vector(verdict),
            "ear.appraisal-policy-id": self.policy_id,
            "ear.veraison.policy-claims": {name: value for name, value in ours.items() if value is not None},
        }
        claims = {
            "eat_profile": PROFILE,
            "iat": int(now),
            "ear.verifier-id": self._verifier,
            "submods": {"slicecheck": appraisal},
        }
        if nonce is not None:
            claims["eat_nonce"] = to_base64(nonce)
        signed = f"{self._header}.{to_base64(json.dumps(claims, separators=(',', ':')).encode())}"
        return f"{signed}.{to_base64(self._key.sign(signed.encode()))}"
