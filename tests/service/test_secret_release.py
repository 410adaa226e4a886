"""Who gets a secret, and who does not."""

import base64
import hashlib
import json

import msgspec
import pytest
from sqlalchemy import select

from serving import Service, granting, token_for
from slicecheck_sdk import release, sealing
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.formats import prototype
from slicecheck_verifier.policy.draft import draft_policy
from slicecheck_verifier.policy.files import parse_policy, policy_text
from slicecheck_verifier.service import audit, schema
from slicecheck_verifier.service.state import open_state
from slicecheck_verifier.testing import IMAGE, RealmAttester, Signer, SliceAttester, prototype_log


def rules(reasons):
    return [reason.partition(":")[0] for reason in reasons]


def test_only_the_named_workload_gets_only_its_secret(pair):
    assert pair.one.fetch(pair.attester(), "disk") == pair.two.fetch(pair.attester(), "disk") == pair.secret
    assert "does not name foreign" in pair.one.fetch(pair.attester(), "foreign")[0]
    assert "does not name unknown" in pair.one.fetch(pair.attester(), "unknown")[0]
    assert "holds no secret" in pair.one.fetch(pair.attester(), "absent")[0]
    assert rules(pair.one.fetch(SliceAttester(), "disk")) in (["signature"], ["trust-anchor"])
    refusal = pair.one.fetch(pair.attester(command_line="single"), "disk")
    assert rules(refusal) == ["command-line"]
    [entry] = audit.entries(pair.vault.database, last=1)
    assert "quiet" in entry.reasons[0]
    assert "quiet" not in refusal[0]


@pytest.mark.parametrize("swapped", [None, "nonce", "key", "secret", "verifier"])
def test_a_relay_can_change_nothing_in_the_challenge(pair, swapped):
    offer, point = pair.one.offer(), sealing.public_point(sealing.new_key())
    true = {"nonce": offer.nonce, "key": point, "secret": "disk", "verifier": pair.one.identity}
    false = {
        "nonce": bytes(32),
        "key": sealing.public_point(sealing.new_key()),
        "secret": "x",
        "verifier": "00" * 32,
    }
    attested = release.challenge(**true | ({swapped: false[swapped]} if swapped else {}))
    body = release.Request("disk", point, token_for(pair.attester(), attested)).encode()
    answer = pair.two.call("POST", offer.path, body)
    decision = sealing.authenticate(answer.body, release.challenge(**true), pair.one.identity)
    assert (bool(decision.jwe), rules(decision.reasons)) == ((False, ["nonce"]) if swapped else (True, []))
    assert pair.one.call("POST", offer.path, body).status == 409


def test_a_chosen_nonce_releases_nothing(pair):
    path, nonce = pair.one.open("?nonce=" + "A" * 42 + "E")
    point = sealing.public_point(sealing.new_key())
    token = token_for(pair.attester(), release.challenge(nonce, point, "disk", pair.one.identity))
    session = release.Offer(path.rpartition("/")[2], nonce)
    assert pair.one.call("POST", session.path, release.Request("disk", point, token).encode()).status == 404
    assert (
        pair.one.call("POST", session.path, release.Request("disk", bytes(65), token).encode()).status == 400
    )
    assert pair.one.call("POST", session.path, b"[" * 100_000).status == 400


def test_no_secret_or_key_is_stored_or_logged_in_the_clear(pair):
    assert pair.one.fetch(pair.attester(), "disk") == pair.secret
    with pair.vault.database.transaction() as connection:
        rows = [row for table in schema.metadata.sorted_tables for row in connection.execute(select(table))]
    everything = repr(rows) + pair.one.log + pair.two.log
    for form in (
        pair.secret[:12],
        base64.b64encode(pair.secret[:12]),
        pair.secret.hex().encode(),
        b"PRIVATE KEY",
    ):
        assert form.decode() not in everything
    assert not any(path.stat().st_mode & 0o077 for path in (pair.one.state, *pair.one.state.iterdir()))
    with pytest.raises(VerifierError, match="does not open"):
        pair.vault.open_secret("disk", pair.vault.sealed_secrets(["foreign"])[0])


class PrototypeHost:
    """Puts whatever challenge it likes in a soundly signed report."""

    def __init__(self, device):
        self.device, self.guest = device, {}

    def token(self):
        [challenge] = self.guest.values()
        kernel = hashlib.sha384(IMAGE).digest()
        report = prototype.REPORT.pack(challenge, 1 << 29, 2, kernel)
        signature = self.device.sign(report)
        dump = (report + signature)[prototype.DUMP_OFFSET :][: len(report)]
        printed = f"hart_count = 2 mem_size = 20000000 digest: {kernel.hex()} data: {challenge.hex()}"
        return f"signature: {signature.hex()} report dump {dump.hex()} {printed}".encode()


def test_a_realm_gets_a_secret_and_the_prototype_only_a_result(tmp_path):
    realm = RealmAttester()
    host = PrototypeHost(Signer(realm.device.public.curve))
    theirs, ours = draft_policy(prototype_log(host.device), host.device.public), realm.policy()
    with pytest.raises(VerifierError, match="no `secrets`"):
        parse_policy(policy_text(theirs) + 'secrets = ["disk"]\n', tmp_path)
    replace = msgspec.structs.replace
    both = replace(
        ours,
        platform=replace(ours.platform, lifecycles=("secured", "unknown")),
        trust_anchors=(*ours.trust_anchors, replace(theirs.trust_anchors[0], name="prototype")),
    )
    policy = tmp_path / "policy.toml"
    policy.write_text(granting(both, "disk"))
    open_state(tmp_path / "state").add_secret("disk", b"key")
    with Service(policy, tmp_path / "state") as service:
        assert service.ready().attest(realm).ear["verdict"] == "pass"
        assert service.fetch(realm, "disk") == b"key"
        service.reload(policy_text(replace(theirs, platform=both.platform)))
        assert service.attest(host).ear["failed-rules"] == []
        assert service.fetch(host, "disk") == ("secret: the host chooses this format's challenge",)
        assert json.loads(service.log.splitlines()[-1])["verdict"] == "fail"
