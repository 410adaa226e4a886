import json

import pytest
from joserfc.jwk import ECKey

from slicecheck_sdk import attest
from slicecheck_sdk.evidence import challenge_of
from slicecheck_sdk.release import to_base64
from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.batch import verdict_of
from slicecheck_verifier.ear import ResultSigner
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.relying_party import UntrustedResultError, check_result

NONCE, NOW = b"the caller's nonce", 1_800_000_000


class Case:
    def __init__(self, source):
        self.source, self.policy, self.key = source, source.attester.policy(), ECKey.generate_key("P-256")
        self.signer = ResultSigner(self.key.as_pem(private=True), self.policy)

    def result(self, key=None, fresh=True):
        nonce = challenge_of(NONCE, key) if fresh else None
        appraisal = appraise(attest(NONCE, key=key, source=self.source), self.policy, nonce=nonce)
        return self.signer.sign(verdict_of(appraisal), nonce=nonce, now=NOW)

    def check(self, result, **changes):
        expected = {"policy_id": self.signer.policy_id, "workload": self.policy.workloads[0].name}
        expected |= {"verifier_key": self.signer.public_jwk(), "nonce": NONCE, "now": NOW + 1}
        return check_result(result, **expected | changes)

    def failure(self, result, **changes):
        with pytest.raises(UntrustedResultError) as caught:
            self.check(result, **changes)
        return caught.value.check


@pytest.fixture
def case(source):
    return Case(source)


def test_a_good_result_passes_with_each_form_of_key(case):
    jwk = case.signer.public_jwk()
    for key in jwk, json.dumps(jwk).encode(), case.key.as_pem(private=False), case.key.as_der(private=False):
        assert case.check(case.result() + "\n", verifier_key=key).status == "warning"


@pytest.mark.parametrize(
    ("check", "changes"),
    [
        ("signature", {"verifier_key": ECKey.generate_key("P-256").as_dict(private=False)}),
        ("age", {"now": NOW + 301}),
        ("age", {"now": NOW - 31}),
        ("age", {"max_age": float("nan")}),
        ("status", {"require_affirming": True}),
        ("policy", {"policy_id": "policy:sha256:" + "0" * 64}),
        ("workload", {"workload": "another-tenant"}),
        ("nonce", {"nonce": b"another caller's nonce"}),
        ("nonce", {"nonce": NONCE[:-1]}),
        ("nonce", {"key": b"a key that was never bound"}),
    ],
)
def test_each_expectation_counts(case, check, changes):
    assert case.failure(case.result(), **changes) == check


def test_a_bound_key_needs_that_key_and_that_nonce(case):
    result = case.result(key=b"the guest's key")
    assert case.check(result, key=b"the guest's key").decided.verdict == "pass"
    assert case.failure(result, key=b"the host's key") == "nonce"
    assert case.failure(result, key=b"the guest's key", nonce=b"a later nonce") == "nonce"
    assert case.failure(result) == "nonce"


def test_a_result_without_freshness_or_with_a_rejection_fails(case):
    assert case.failure(case.result(fresh=False)) == "nonce"
    case.source.attester.guest[-70025] += 4
    assert case.failure(case.result()) == "verdict"


def test_forgeries_fail(case):
    header, payload, signature = case.result().split(".")
    other = case.result(key=b"k").split(".")[1]
    unsigned = to_base64(b'{"alg":"none"}') + f".{payload}."
    for forgery in unsigned, f"{header}.{other}.{signature}", "", "a.b.c", "é.é.é", "W10.e30.":
        assert case.failure(forgery) == "signature"


@pytest.mark.parametrize("changes", [{"verifier_key": b"junk"}, {"workload": None}, {"nonce": b""}])
def test_the_callers_own_mistake_is_another_error(case, changes):
    with pytest.raises(VerifierError):
        case.check(case.result(), **changes)
