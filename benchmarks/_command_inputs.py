"""Files of the usual size, or a multiple of it, for `commands.py`. Every digest and key is new each time."""

import os
import time
from datetime import UTC, datetime
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from msgspec.structs import replace

from slicecheck.report.model import Result, report
from slicecheck.report.output import render
from slicecheck_sdk import sealing
from slicecheck_verifier.corim.publish import Fleet, publish
from slicecheck_verifier.keys import read_key
from slicecheck_verifier.policy import model
from slicecheck_verifier.policy.files import policy_text, tables_text
from slicecheck_verifier.service import audit, sessions
from slicecheck_verifier.service.state import open_state
from slicecheck_verifier.testing import NONCE, Signer, SliceAttester, slice_resources

USUAL = {
    "machines, releases and workloads in a policy or CoRIM": (ENTRIES := 100),
    "tokens in a folder": (TOKENS := 100),
    "cores in a slice": (CORES := 2),
    "MiB in an image": (IMAGE_MIB := 32),
    "decisions": (DECISIONS := 10_000),
    "secrets": (SECRETS := 100),
    "reports of 200 results": (REPORTS := 10),
}
RESULTS = 200
REALM = """\
version = 1
hash = "sha-256"
ipa_bits = 40
breakpoints = 2
watchpoints = 2
ram = [{ base = 0x8000_0000, size = 0x4000_0000 }]
images = [{ file = "image.bin", address = 0x8000_0000 }]
pc = 0x8000_0000
"""


def _digest() -> model.Digest:
    return model.Digest(os.urandom(32))


def _crowded(policy: model.Policy, count: int) -> model.Policy:
    """The entries that match come last."""
    (anchor,), (release,), (workload,) = policy.trust_anchors, policy.firmware, policy.workloads
    anchors, releases, workloads = [], [], []
    for name in map(str, range(count - 1)):
        anchors.append(model.TrustAnchor(name, Signer().public))
        releases.append(model.Release(name, tuple(replace(p, digest=_digest()) for p in release.components)))
        images = tuple(replace(pin, digest=_digest()) for pin in workload.images)
        workloads.append(replace(workload, name=name, images=images))
    return replace(
        policy,
        trust_anchors=(*anchors, anchor),
        firmware=(*releases, release),
        workloads=(*workloads, workload),
    )


def _evidence(folder: Path, scale: int) -> None:
    """Slices of separate boots of one machine, so that no cache helps."""
    device = Signer()
    (folder / "machine.pem").write_text(device.public.pem())
    (folder / "tokens").mkdir()
    for number in range(TOKENS * scale):
        attester = SliceAttester(slice_resources(base=0x8100_0000 + number * 0x1000), device=device)
        (folder / f"tokens/{number}.cbor").write_bytes(attester.token())
    (folder / "token.cbor").write_bytes(attester.token())
    (folder / "unapproved.cbor").write_bytes(SliceAttester(device=device, command_line="other").token())
    (folder / "stranger.cbor").write_bytes(SliceAttester().token())
    wide = SliceAttester(slice_resources(tuple(range(1, 1 + CORES * scale))), device=device)
    (folder / "wide.cbor").write_bytes(wide.token())
    (folder / "wide.toml").write_text(policy_text(wide.policy()))
    _policies(folder, _crowded(attester.policy(), ENTRIES * scale))


def _policies(folder: Path, policy: model.Policy) -> None:
    key = sealing.new_key()
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (folder / "operator.key").write_bytes(pem := key.private_bytes(*form))
    (folder / "operator.pem").write_text(read_key(sealing.public_point(key)).pem())
    (folder / "policy.toml").write_text(policy_text(policy))
    fleet = {"version": 1, "trust_anchors": policy.trust_anchors, "firmware": policy.firmware}
    (folder / "fleet.toml").write_text(tables_text(fleet))
    corim = publish(Fleet(**fleet), pem, issuer="Example", not_after=datetime(2100, 1, 1, tzinfo=UTC))
    (folder / "fleet.corim").write_bytes(corim)
    (folder / "corim.toml").write_text(
        tables_text({"version": 1, "platform": policy.platform, "workloads": policy.workloads[-1:]})
        + '[[corims]]\nname = "fleet"\nfile = "fleet.corim"\nsigner = { file = "operator.pem" }\n'
    )
    (folder / "slicecheck.toml").write_text(
        f'version = 1\n[[verify]]\nevidence = ["tokens"]\npolicy = "policy.toml"\nnonce = "{NONCE.hex()}"\n'
    )


def _state(folder: Path, scale: int) -> None:
    vault = open_state(folder / "state")
    for number in range(SECRETS * scale):
        vault.add_secret(f"secret-{number}", os.urandom(32))
    for _ in range(DECISIONS * scale // 1000):
        decided = []
        for number in range(1000):
            session = sessions.Session(sessions.new_id(), "attest", os.urandom(32), 0)
            verdict = ("pass", ()) if number % 10 else ("fail", (f"image: found {_digest().hex()}",))
            digests = _digest().hex(), _digest().hex()
            names = "slice", "machine", "firmware", str(number), None
            head = time.time(), session.id, session.kind, session.nonce, "192.0.2.1"
            decided.append((audit.Entry(*head, *verdict, *digests, *names, False), session))
        audit.record_many(vault.database, decided)
    vault.database.close()


def _reports(folder: Path, scale: int) -> None:
    (folder / "reports").mkdir()
    for number in range(REPORTS * scale):
        results = [
            Result(f"family{at % 12}.attack{at}", f"target{number}", "pass", "contained", {"probes": at})
            for at in range(RESULTS)
        ]
        (folder / f"reports/{number}.json").write_text("\n".join(render(report("attack", results), "json")))


def write(folder: Path, scale: int) -> None:
    folder.mkdir()
    with (folder / "image.bin").open("wb") as image:
        image.writelines(os.urandom(1 << 20) for _ in range(IMAGE_MIB * scale))
    (folder / "realm.toml").write_text(REALM)
    for part in (_evidence, _state, _reports):
        part(folder, scale)
