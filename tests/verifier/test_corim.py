"""CoRIM as a policy's source: other producers' files, and what must never be trusted."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import cbor2
import pytest
from cbor2 import CBORTag

from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.corim.source import provided_by
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.formats.cose import to_be_signed
from slicecheck_verifier.policy.files import load_key, parse_policy, policy_text, tables_text
from slicecheck_verifier.policy.model import SECTIONS, CorimSource, Revoked
from slicecheck_verifier.testing import NONCE, RealmAttester, Signer

ALL = f"provides = {json.dumps(SECTIONS)}"
START, END = datetime(2021, 12, 31, tzinfo=UTC), datetime(2025, 12, 31, tzinfo=UTC)
SECOND = timedelta(seconds=1)
OPERATOR, REALM = Signer(), RealmAttester()
SIGNER = f'signer = "{OPERATOR.public.point.hex()}"'
OWN = REALM.policy()


def from_vectors(vectors, *names):
    text = "version = 1\n"
    for name in names:
        trust = f'signer.file = "{name}/key.pem"' if "signed" in name else "unsigned = true"
        text += f'[[corims]]\nname = "{name}"\nfile = "{name}/corim.cbor"\n{trust}\n{ALL}\n'
    return parse_policy(text, vectors)


def judge(vectors, name, policy, now=None):
    return appraise((vectors / name / "token.cbor").read_bytes(), policy, nonce=None, now=now)


def rules(appraisal):
    return [reason.rule for reason in appraisal.reasons]


def test_signed_corims_alone_make_a_policy(vectors):
    policy = from_vectors(vectors, "corim-signed-ta", "corim-signed-ref-plat", "corim-signed-ref-realm")
    assert judge(vectors, "cca-tfrmm-legacy", policy).passed
    assert {"firmware", "rim"} <= set(rules(judge(vectors, "cca-draft-ffm-00", policy)))
    assert rules(judge(vectors, "cca-evcli", policy)) == ["trust-anchor"]
    assert parse_policy(policy_text(policy), vectors) == policy


def test_secrets_go_to_a_corims_workloads(vectors):
    text = policy_text(OWN) + '[[corims]]\nname = "c"\nfile = "corim-cca-realm/corim.cbor"\nunsigned = true\n'
    policy = parse_policy(f'{text}secrets = ["disk"]\n{ALL}\n', vectors)
    assert [workload.secrets for workload in policy.workloads] == [(), ("disk",)]
    with pytest.raises(VerifierError, match="must list `workloads`"):
        parse_policy(text + 'secrets = ["disk"]\n', vectors)


def test_the_2025_profiles(vectors):
    """These samples name another signer than their token's, and differ in nothing else."""
    appraisal = judge(
        vectors, "cca-veraison-good", from_vectors(vectors, "corim-cca-platform", "corim-cca-realm")
    )
    assert (appraisal.trust_anchor is not None, appraisal.workload) == (True, "corim-cca-realm/realm")
    assert [reason.message.partition(":")[0] for reason in appraisal.reasons] == [
        f"signer of component {name}" for name in ("BL", "M1", "M2", "M3")
    ]


def test_a_loaded_policy_expires(vectors):
    policy = from_vectors(vectors, "corim-cca-e2e-platform", "corim-cca-e2e-realm")
    for now, passes in (
        (START - SECOND, False),
        (START, True),
        (END, True),
        (END + SECOND, False),
        (None, False),
    ):
        assert judge(vectors, "cca-veraison-e2e", policy, now).passed == passes
    assert "expired at 2025-12-31" in str(judge(vectors, "cca-veraison-e2e", policy).reasons[0])


def test_reference_values_expire_without_their_anchor(vectors):
    policy = from_vectors(vectors, "corim-cca-e2e-platform", "corim-cca-platform", "corim-cca-e2e-realm")
    appraisal = judge(vectors, "cca-veraison-e2e", policy, END + SECOND)
    assert appraisal.trust_anchor.startswith("corim-cca-platform/")
    assert rules(appraisal) == ["firmware", "workload"]


@pytest.mark.parametrize("name", ["corim-signed-ta", "corim-cca-e2e-platform", "corim-cca-realm"])
def test_each_changed_byte(vectors, name):
    """A signed CoRIM is refused. An unsigned one is read or refused, and never crashes the reader."""
    data, signed = (vectors / name / "corim.cbor").read_bytes(), "signed" in name
    source = CorimSource(
        "c", vectors, load_key(vectors / name / "key.pem") if signed else None, not signed, SECTIONS
    )
    refused = 0
    for at in range(len(data)):
        for bit in (1, 0x20, 0x80):
            try:
                provided_by(source, data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :], Revoked())
            except VerifierError:
                refused += 1
    assert refused == 3 * len(data) if signed else refused > 0


def key_triple(implementation=bytes(32)):
    public = REALM.device.public
    return [
        {0: {0: CBORTag(560, implementation)}, 1: CBORTag(550, public.instance_id)},
        [CBORTag(554, public.pem())],
    ]


def unsigned(triples=None, fields=None):
    comid = cbor2.dumps({1: {0: "id"}, 4: triples or {3: [key_triple()]}})
    return cbor2.dumps(CBORTag(501, {0: "id", 1: [CBORTag(506, comid)]} | (fields or {})))


def signed(payload=None, header=None, by=OPERATOR):
    payload, protected = (
        payload or unsigned(),
        cbor2.dumps({1: -7, 3: "application/rim+cbor"} | (header or {})),
    )
    return cbor2.dumps(CBORTag(18, [protected, {}, payload, by.sign(to_be_signed(protected, payload))]))


def policy_with(folder, corim, trust=SIGNER):
    (folder / "c.cbor").write_bytes(corim)
    own = tables_text(
        {"version": 1, "platform": OWN.platform, "firmware": OWN.firmware, "workloads": OWN.workloads}
    )
    return parse_policy(f'{own}[[corims]]\nname = "c"\nfile = "c.cbor"\n{trust}\n', folder)


UNTIL_END, UNTIL_LATER = {1: CBORTag(1, int(END.timestamp()))}, {1: CBORTag(1, 1 << 33)}
PERIODS = {
    "payload": signed(unsigned(fields={4: UNTIL_END}), {8: cbor2.dumps({1: UNTIL_LATER})}),
    "corim-meta": signed(unsigned(fields={4: UNTIL_LATER}), {8: cbor2.dumps({1: UNTIL_END})}),
    "CWT claims": signed(header={15: {4: int(END.timestamp())}}),
}


@pytest.mark.parametrize("corim", PERIODS.values(), ids=PERIODS)
def test_the_earliest_expiry_counts(tmp_path, corim):
    policy, token = policy_with(tmp_path, corim), REALM.token()
    assert appraise(token, policy, nonce=NONCE, now=END).passed
    assert rules(appraise(token, policy, nonce=NONCE, now=END + SECOND)) == ["trust-anchor"]


def test_a_key_holds_only_for_its_implementation(tmp_path):
    policy = policy_with(tmp_path, signed(unsigned({3: [key_triple(b"x" * 32)]})))
    assert "trust-anchor: implementation id" in str(appraise(REALM.token(), policy, nonce=NONCE).reasons[0])


def test_an_operator_approves_no_workload_by_default(tmp_path):
    corim = signed(unsigned({0: [[{}, [{0: "cca.rim", 1: {2: [[1, b"r" * 32]]}}]]], 3: [key_triple()]}))
    assert policy_with(tmp_path, corim).workloads == OWN.workloads
    assert policy_with(tmp_path, corim, f"{SIGNER}\n{ALL}").workloads[1].rim == b"r" * 32


def component(values):
    return signed(unsigned({0: [[{}, [{0: "cca.software-component", 1: values}]]]}))


REFUSED = {
    "another signer": (signed(by=Signer()), SIGNER, "another key's"),
    "signature stripped": (unsigned(), SIGNER, "found an unsigned one"),
    "signature unchecked": (signed(), "unsigned = true", "give its `signer`"),
    "no trust stated": (unsigned(), "", "give either `signer`"),
    "revoked signer": (
        signed(),
        f'{SIGNER}\n[revoked]\nkeys = ["{OPERATOR.public.point.hex()}"]',
        "revoked.keys",
    ),
    "signed as something else": (signed(header={3: "text/plain"}), SIGNER, "content type"),
    "critical header": (signed(header={2: [99]}), SIGNER, "critical"),
    "unknown profile": (signed(unsigned(fields={3: "urn:other"})), SIGNER, "'urn:other'"),
    "unknown triple": (signed(unsigned({3: [key_triple()], 9: []})), SIGNER, "unknown key 9"),
    "key with conditions": (signed(unsigned({3: [[*key_triple(), {}]]})), SIGNER, "expected 2 items"),
    "unenforced value": (component({2: [[1, bytes(32)]], 1: 5}), SIGNER, "unknown key 1"),
    "another realm's values": (
        signed(unsigned({0: [[{1: CBORTag(560, b"x" * 32)}, [{0: "cca.rim", 1: {2: [[1, b"r" * 32]]}}]]]})),
        SIGNER,
        "not its RIM",
    ),
    "no digest": (component({11: "BL"}), SIGNER, "key 2 is missing"),
    "absurd time": (signed(unsigned(fields={4: {1: CBORTag(1, 1 << 62)}})), SIGNER, "out of range"),
    "nothing asked for": (signed(), f'{SIGNER}\nprovides = ["firmware"]', "holds trust_anchors"),
    "trailing bytes": (signed() + b"\0", SIGNER, "1 trailing bytes"),
    "deep": (b"\x81" * 5000, SIGNER, "bad CBOR"),
    "empty": (b"", SIGNER, "bad CBOR"),
}


@pytest.mark.parametrize(("corim", "trust", "message"), REFUSED.values(), ids=REFUSED)
def test_refused(tmp_path, corim, trust, message):
    with pytest.raises(VerifierError, match=re.escape(message) + r".* at `corims\[0\]`"):
        policy_with(tmp_path, corim, trust)


def test_a_policy_without_corim_imports_none_of_it(tmp_path):
    (tmp_path / "p.toml").write_text(policy_text(OWN))
    (tmp_path / "t").write_bytes(REALM.token())
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules))\n"
    script += "from slicecheck.main import main; main()"
    command = [sys.executable, "-c", script, "verify", "t", "--policy", "p.toml", "--no-freshness"]
    modules = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.split()
    assert "slicecheck_verifier.policy.files" in modules
    assert not {"slicecheck_verifier.corim", "cryptography"} & set(modules)
