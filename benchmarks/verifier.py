"""Full appraisals for each second of one core's time, beside peers that check only the signature chain."""

import base64
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cbor2
from _peers import Peer, start_peers
from msgspec.structs import replace

from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.formats import cbor, cca
from slicecheck_verifier.formats import slice_token as st
from slicecheck_verifier.keys import P256, P384, Curve, PublicKey
from slicecheck_verifier.policy.model import InstanceId, Policy, TrustAnchor
from slicecheck_verifier.testing import Attester, RealmAttester, Signer, SliceAttester, slice_resources

ROUNDS, BATCH = 15, 100
OURS = "slicecheck"
NEVER_SEEN, KNOWN, NEW_SLICE = "never seen", "known", "known machine, new slice"


def realm(curve: Curve, components: int, index: int) -> Attester:
    """In the one form that every peer reads."""
    attester = RealmAttester(
        "http://arm.com/CCA-SSD/1.0.0", None, tag=cbor.TAG_COLLECTION, device=Signer(curve)
    )
    point = attester.attestation.public.point
    if 0 in (point[1], point[1 + P384.size]):  # `ccatoken` refuses a coordinate that starts with zero.
        return realm(curve, components, index)
    attester.platform[cca.COMPONENTS] += [
        {
            cca.COMPONENT_TYPE: f"stage {stage}",
            cca.COMPONENT_DIGEST: bytes([stage]) * 32,
            cca.COMPONENT_VERSION: "1.0.0",
            cca.COMPONENT_SIGNER: bytes([stage + 100]) * 32,
        }
        for stage in range(1, components)
    ]
    return attester


def two_core_slice(index: int) -> Attester:
    """Each machine puts it somewhere else."""
    return SliceAttester(slice_resources(base=0x8100_0000 + index * 0x1000))


class Kind(NamedTuple):
    name: str
    machine: Callable[[int], Attester]
    known_goal: float


# Each has as many firmware components as the largest published sample on its curve.
KINDS = (
    Kind("CCA, P-384 platform", partial(realm, P384, 13), 3),
    Kind("CCA, P-256 platform", partial(realm, P256, 4), 2.5),
    Kind("slice, P-256", two_core_slice, 2.5),
)


class Batch(NamedTuple):
    tokens: list[tuple[bytes, bytes]]
    """Each with its nonce."""
    policy: Policy

    def judge(self) -> tuple[int, float]:
        start = time.process_time()
        accepted = sum(appraise(token, self.policy, nonce=nonce).passed for token, nonce in self.tokens)
        return accepted, time.process_time() - start

    def save(self, folder: Path) -> None:
        (folder / "tokens.hex").write_text("".join(f"{token.hex()}\n" for token, _ in self.tokens))
        (folder / "anchors.json").write_text(json.dumps([listed(a.key) for a in self.policy.trust_anchors]))


def listed(key: PublicKey) -> dict[str, object]:
    size = key.curve.size
    x, y = (base64.urlsafe_b64encode(key.point[at : at + size]).decode().rstrip("=") for at in (1, 1 + size))
    return {
        "instance-id": key.instance_id.hex(),
        "implementation-id": bytes(32).hex(),
        "pkey": {"kty": "EC", "crv": key.curve.name, "x": x, "y": y},
        "point": key.point.hex(),
    }


def batch_from(machines: list[Attester], each: int, new_slices: bool) -> Batch:
    """No two tokens share a nonce or a second signature."""
    tokens, anchors = [], []
    for machine in machines:
        key = machine.device.public
        anchors.append(TrustAnchor(key.instance_id.hex(), key, InstanceId(key.instance_id)))
        first = cbor2.loads(machine.token())
        leaf = cca.REALM_PART if cca.REALM_PART in first.value else st.SLICE_PART
        claims = cbor2.loads(cbor2.loads(first.value[leaf]).value[2])
        for number in range(1, each + 1):
            if new_slices:
                claims |= {st.ID: number, st.LIVE: [number], st.LIVE_AT_CREATION: [number]}
            nonce = os.urandom(64)
            signed = machine.attestation.sign1(cbor2.dumps({**claims, cca.CHALLENGE: nonce}))
            tokens.append((cbor2.dumps(cbor2.CBORTag(first.tag, {**first.value, leaf: signed})), nonce))
    return Batch(tokens, replace(machines[0].policy(), trust_anchors=tuple(anchors)))


def forgeries(batch: Batch) -> Batch:
    """One token for each part of the first, with that part's last byte changed."""
    token, nonce = batch.tokens[0]
    parts = cbor2.loads(token).value.values()
    return Batch([(token.replace(p, p[:-1] + bytes([p[-1] ^ 1])), nonce) for p in parts], batch.policy)


def compare(kind: Kind, case: str, peers: list[Peer], folder: Path) -> None:
    """Every round has new machines. A known one's first token is timed too, as one in BATCH."""
    seconds: dict[str, list[float]] = {}
    known = case != NEVER_SEEN
    for number in range(ROUNDS):
        machines = [kind.machine(number * BATCH + index) for index in range(1 if known else BATCH)]
        batch = batch_from(machines, BATCH // len(machines), case == NEW_SLICE)
        batch.save(folder)
        judges = [(OURS, batch.judge), *((peer.name, partial(peer.judge, folder)) for peer in peers)]
        for name, judge in judges[:: 1 if number % 2 else -1]:
            accepted, taken = judge()
            if accepted != BATCH:
                raise SystemExit(f"{name} accepted {accepted} of {BATCH} good tokens ({kind.name})")
            seconds.setdefault(name, []).append(taken)
    forged = forgeries(batch)
    forged.save(folder)
    if forged.judge()[0] or any(peer.judge(folder)[0] for peer in peers):
        raise SystemExit(f"a verifier accepted a changed token ({kind.name})")

    rates = {name: BATCH / statistics.median(times) for name, times in seconds.items()}
    print(f"{kind.name}, {case}")
    print("  " + ", ".join(f"{name} {rate:,.0f}/s" for name, rate in sorted(rates.items())))
    if peers:
        best = max((peer.name for peer in peers), key=rates.__getitem__)
        ratios = [theirs / ours for theirs, ours in zip(seconds[best], seconds[OURS], strict=True)]
        low, middle, high = statistics.quantiles(ratios)
        goal = kind.known_goal if known else 2
        verdict = "met" if middle >= goal else "MISSED"
        print(f"  {middle:.2f}x {best} (quartiles {low:.2f} to {high:.2f}); goal {goal}x {verdict}")


def main() -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        peers, missing = start_peers(stack)
        for name, why in missing.items():
            print(f"{name} COULD NOT BE BUILT, so the ratios below leave it out: {why}")
        for kind in KINDS:
            is_slice = kind.machine is two_core_slice
            able = [peer for peer in peers if peer.recipe.reads_slices or not is_slice]
            for case in (NEVER_SEEN, NEW_SLICE, KNOWN) if is_slice else (NEVER_SEEN, KNOWN):
                compare(kind, case, able, folder)


if __name__ == "__main__":
    main()
