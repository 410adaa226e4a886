"""One broken slice token for each defect. Each is properly signed unless the attack is on the signature."""

import hashlib
from dataclasses import replace as changed

import cbor2
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec.structs import replace

from slicecheck_sdk.layout import Device, Range
from slicecheck_verifier import devicetree
from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.devicetree import Node
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.formats import slice_token as st
from slicecheck_verifier.keys import P256, P384, PublicKey
from slicecheck_verifier.policy.draft import draft_policy
from slicecheck_verifier.policy.model import Revoked
from slicecheck_verifier.testing import NONCE, RealmAttester, Signer, SliceAttester, slice_resources

OTHER = bytes([7]) * 32
OWNED = slice_resources()
BASE = OWNED.memory[0].base
MSIP_1, MSIP_2, MTIME = OWNED.devices


@pytest.fixture
def attester():
    return SliceAttester()


@pytest.fixture
def policy(attester):
    return attester.policy()


def rules(token, policy, nonce=NONCE):
    appraisal = appraise(token, policy, nonce=nonce)
    assert appraisal.passed == (not appraisal.reasons)
    return {reason.rule for reason in appraisal.reasons}


def parts_of(attester):
    return dict(cbor2.loads(attester.token()).value)


def wrapped(parts):
    return cbor2.dumps(cbor2.CBORTag(399, parts))


def test_same_guest_on_other_cores_at_other_addresses(attester, policy):
    moved = SliceAttester(slice_resources((3, 5, 6), 0x8400_0000, 1 << 25), device=attester.device)
    assert rules(moved.token(), policy) == set()


def test_software_token_under_an_ordinary_policy(attester):
    assert rules(attester.token(), draft_policy(attester.token(), attester.device.public)) == {
        "software-attester"
    }


def test_replay(attester, policy):
    assert rules(attester.token(), policy, bytes(64)) == {"nonce"}
    assert rules(attester.token(), policy, NONCE[:32]) == {"nonce"}


@pytest.mark.parametrize("size", [0, 7, 65])
def test_nonce_of_a_useless_size(attester, policy, size):
    with pytest.raises(VerifierError, match="8 to 64"):
        appraise(attester.token(), policy, nonce=bytes(size))


def test_unknown_machine(policy):
    assert rules(SliceAttester().token(), policy) == {"trust-anchor"}


def test_machine_that_borrows_an_instance_id(attester, policy):
    attester.device = Signer()
    assert rules(attester.token(), policy) == {"signature"}


def test_trusted_machine_that_gives_another_id(attester, policy):
    attester.platform[st.INSTANCE_ID] = b"\x01" + OTHER
    assert rules(attester.token(), policy) == {"trust-anchor"}


def test_slice_part_signed_by_another_key(attester, policy):
    attester.attestation = Signer()
    assert rules(attester.token(), policy) == {"signature"}


def test_platform_part_from_another_boot(attester, policy):
    parts = parts_of(attester)
    attester.platform[st.BOOT_ID] = OTHER
    parts[st.PLATFORM_PART] = parts_of(attester)[st.PLATFORM_PART]
    assert rules(wrapped(parts), policy) == {"binding"}


def test_device_tree_swapped_or_dropped_in_transit(attester, policy):
    parts = parts_of(attester)
    parts[st.TREE_PART] = parts[st.TREE_PART].replace(b"quiet", b"debug")
    assert rules(wrapped(parts), policy) == {"binding"}
    del parts[st.TREE_PART]
    assert rules(wrapped(parts), policy) == {"format"}


def test_any_changed_byte(attester, policy):
    token = attester.token()
    for at in range(len(token)):
        assert rules(token[:at] + bytes([token[at] ^ 1 << at % 8]) + token[at + 1 :], policy), at


@pytest.mark.parametrize(("curve", "theirs"), [(P256, ec.SECP256R1()), (P384, ec.SECP384R1())])
def test_signature_made_with_a_nonce_of_one(curve, theirs):
    class Careless(Signer):
        def __init__(self):
            self.r = ec.derive_private_key(1, theirs).public_key().public_numbers().x
            point = ec.derive_private_key(12345, theirs).public_key().public_numbers()
            self.public = PublicKey(b"\x04" + point.x.to_bytes(curve.size) + point.y.to_bytes(curve.size))

        def sign(self, message):
            digest = int.from_bytes(hashlib.new(curve.hash_name, message).digest())
            s = (digest + self.r * 12345) % theirs.group_order
            return self.r.to_bytes(curve.size) + s.to_bytes(curve.size)

    attester = (SliceAttester if curve is P256 else RealmAttester)(device=Careless())
    assert [reason.rule for reason in draft_policy(attester.token(), attester.device.public)] == [
        "weak-signature"
    ]


EXTRA_IMAGE = {st.NAME: "initrd", st.DIGEST: OTHER, st.PLACE: [BASE + 0x1000, 8]}
CLAIMS = {
    "debug enabled": (("platform", st.DEBUG), 0, "lifecycle"),
    "rollback": (("platform", st.SECURITY_VERSION), 0, "security-version"),
    "changed firmware": (("platform", st.FIRMWARE, 0, st.DIGEST), OTHER, "firmware"),
    "extra firmware": (("platform", st.FIRMWARE, slice(1, 1)), [{1: "rootkit", 2: OTHER}], "firmware"),
    "changed image": (("guest", st.IMAGES, 0, st.DIGEST), OTHER, "image"),
    "extra image": (("guest", st.IMAGES, slice(1, 1)), [EXTRA_IMAGE], "image"),
    "second image of one name": (("guest", st.IMAGES, slice(1, 1)), [EXTRA_IMAGE | {1: "kernel"}], "image"),
    "entry in the middle": (("guest", st.ENTRY), BASE + 4, "entry"),
    "changed register": (("guest", st.REGISTERS, 2), OTHER, "registers"),
    "slice that is not live": (("guest", st.LIVE), [2], "isolation.layout"),
    "image under the tree": (("guest", st.IMAGES, 0, st.PLACE, 1), 1 << 24, "isolation.layout"),
    "memory outside the pool": (("platform", st.POOL, 0), [BASE, 0x1000], "isolation.memory"),
    "management's core": (("platform", st.MANAGEMENT, st.CORES), [0, 2], "isolation.management"),
    "management's memory": (("platform", st.MANAGEMENT, st.MEMORY), [[BASE - 1, 2]], "isolation.management"),
    "management's device": (
        ("platform", st.MANAGEMENT, st.DEVICES),
        [{1: "ipi", 2: [0x200_0000, 8], 3: False, 4: []}],
        "isolation.management",
    ),
    "management's DMA": (
        ("platform", st.MANAGEMENT, st.DEVICES),
        [{1: "disk", 2: [0x1000_0000, 8], 3: False, 4: [[BASE, 8]]}],
        "isolation.management",
    ),
    "core without a filter": (("guest", st.FILTERS, slice(1, 2)), [], "isolation.filter"),
    "one core's filter twice": (("guest", st.FILTERS, 1, st.CORE), 1, "isolation.filter"),
    "unlocked second core": (("guest", st.FILTERS, 1, st.PMP_CONFIG), bytes(16), "isolation.filter"),
    "gpt filter": (
        ("guest", st.FILTERS, 0),
        {1: "gpt", 2: 1, 3: 0, 4: [[0, 8, 9]], 5: 0},
        "isolation.filter",
    ),
    "binding filter": (("guest", st.FILTERS, 0), {1: "binding", 2: 1, 3: 0}, "isolation.filter"),
    "unknown filter": (("guest", st.FILTERS, 0, st.KIND), "mpu", "format"),
    "unknown claim": (("guest", -70030), 1, "format"),
    "unknown profile": (("guest", st.PROFILE), "urn:slicecheck:slice:2", "format"),
    "boolean for a number": (("platform", st.DEBUG), True, "format"),
    "range that wraps": (("platform", st.POOL, 0), [2**64 - 1, 2], "format"),
    "no memory": (("guest", st.RESOURCES, st.MEMORY), [], "format"),
    "fewer pmpcfg than pmpaddr": (("guest", st.FILTERS, 0, st.PMP_CONFIG), b"\x98", "format"),
    "key off the curve": (("platform", st.ATTESTATION_KEY), b"\x04" + bytes(64), "format"),
}


@pytest.mark.parametrize(("path", "value", "rule"), CLAIMS.values(), ids=CLAIMS)
def test_signed_claim(attester, policy, path, value, rule):
    holder = getattr(attester, path[0])
    for step in path[1:-1]:
        holder = holder[step]
    holder[path[-1]] = value
    assert rules(attester.token(), policy) == {rule}


def with_devices(*devices):
    return changed(OWNED, devices=devices)


RESOURCES = {
    "too few cores": (slice_resources((1,)), {"cores"}),
    "too little memory": (slice_resources(size=1 << 20), {"memory"}),
    "memory counted twice": (changed(OWNED, memory=(Range(BASE, 1 << 23),) * 2), {"isolation.layout"}),
    "registers as memory": (
        changed(OWNED, memory=(*OWNED.memory, Range(0x10_0000, 0x1000))),
        {"isolation.memory"},
    ),
    "missing device": (with_devices(MSIP_1, MSIP_2), {"devices"}),
    "unnamed device": (
        with_devices(*OWNED.devices, Device("fw-cfg", Range(0x1010_0000, 24))),
        {"devices", "isolation.device"},
    ),
    "wide IPI window": (
        with_devices(changed(MSIP_1, window=Range(0x200_0004, 64)), MTIME),
        {"isolation.device"},
    ),
    "another core's msip": (
        with_devices(Device("msip", Range(0x200_000C, 4), core=3), MTIME),
        {"isolation.device"},
    ),
    "msip of nobody": (with_devices(Device("msip", Range(0x200_0000, 4)), MTIME), {"isolation.device"}),
    "core number that reaches the next device": (slice_resources((1, 0x4000)), {"isolation.device"}),
    "writable clock": (with_devices(MSIP_1, changed(MTIME, read_only=False)), {"isolation.device"}),
    "DMA past the end": (
        with_devices(changed(MSIP_1, dma=(Range(BASE, (1 << 24) + 1),)), MTIME),
        {"isolation.dma"},
    ),
}


@pytest.mark.parametrize(("resources", "expected"), RESOURCES.values(), ids=RESOURCES)
def test_resources_with_a_filter_that_matches_them(attester, policy, resources, expected):
    assert rules(SliceAttester(resources, device=attester.device).token(), policy) == expected


@pytest.mark.parametrize(
    ("kept", "expected"),
    [(0b0001, set()), (0, {"cache-ways"}), (0b0011, {"cache-ways", "isolation.management"})],
)
def test_cache_ways_that_management_can_fill(kept, expected):
    attester = SliceAttester(changed(OWNED, cache_ways=0b0110))
    attester.platform[st.MANAGEMENT][st.CACHE_WAYS] = kept
    assert rules(attester.token(), attester.policy()) == expected


@pytest.mark.parametrize("line", ["quiet init=/bin/sh", "quiet\0init=/bin/sh", ""])
def test_changed_command_line(attester, policy, line):
    assert rules(SliceAttester(command_line=line, device=attester.device).token(), policy) == {"command-line"}


def test_command_line_that_the_policy_left_out(attester, policy):
    silent = replace(policy, workloads=(replace(policy.workloads[0], command_line=None),))
    assert rules(attester.token(), silent) == {"command-line"}


TREES = {
    "initrd": lambda tree: tree.root.children["chosen"].properties.update({"linux,initrd-start": bytes(8)}),
    "second chosen node": lambda tree: tree.root.children.update({"chosen@0": Node({"bootargs": b"x\0"})}),
    "foreign memory": lambda tree: tree.root.children["memory@81000000"].properties.update(reg=bytes(16)),
    "hidden core": lambda tree: tree.root.children["cpus"].children.pop("cpu@2"),
    "reservation": lambda tree: tree.reservations.append((BASE, 0x1000)),
    "foreign boot core": lambda tree: setattr(tree, "boot_cpu", 0),
    "unterminated bootargs": lambda tree: tree.root.children["chosen"].properties.update(bootargs=b"quiet!"),
}


@pytest.mark.parametrize("edit", TREES.values(), ids=TREES)
def test_measured_tree_that_lies(attester, policy, edit):
    tree = devicetree.parse(attester.tree)
    edit(tree)
    attester.tree = devicetree.flatten(tree)
    assert rules(attester.token(), policy) == {"device-tree"}


HIDING_PLACES = {
    "after the end": lambda blob: blob + b"code",
    "in free space": lambda blob: blob[:4] + devicetree.cells(len(blob) + 4) + blob[8:] + b"code",
    "in padding": lambda blob: blob.replace(b"quiet\0\0\0", b"quiet\0hi"),
}


@pytest.mark.parametrize("hide", HIDING_PLACES.values(), ids=HIDING_PLACES)
def test_measured_tree_that_carries_other_bytes(attester, policy, hide):
    attester.tree = hide(attester.tree)
    assert rules(attester.token(), policy) == {"device-tree"}


def test_tree_in_another_order(attester, policy):
    tree = devicetree.parse(attester.tree)
    tree.root.children = dict(reversed(tree.root.children.items()))
    attester.tree = devicetree.flatten(tree)
    assert not rules(attester.token(), policy)


@pytest.mark.parametrize("tree", [None, b"not a tree"])
def test_no_readable_tree_to_hold_the_command_line(attester, policy, tree):
    attester.tree = tree
    assert "command-line" in rules(attester.token(), policy)


def test_revocations(attester, policy):
    for revoked in (
        Revoked(keys=frozenset([attester.device.public])),
        Revoked(keys=frozenset([attester.attestation.public])),
        Revoked(instance_ids=frozenset([attester.device.public.instance_id])),
        Revoked(measurements=frozenset([policy.firmware[0].components[0].digest])),
        Revoked(measurements=frozenset([policy.workloads[0].images[0].digest])),
    ):
        assert rules(attester.token(), replace(policy, revoked=revoked)) == {"revoked"}


def test_components_mixed_from_two_approved_releases(attester):
    def install(name, loader, slicevisor):
        attester.platform[st.FIRMWARE][1:] = [{1: "loader", 2: loader * 32}, {1: "visor", 2: slicevisor * 32}]
        return replace(attester.policy().firmware[0], name=name)

    policy = replace(attester.policy(), firmware=(install("old", b"a", b"b"), install("new", b"c", b"d")))
    assert appraise(attester.token(), policy, nonce=NONCE).firmware == "new"
    install("mixed", b"a", b"d")
    assert rules(attester.token(), policy) == {"firmware"}


def test_evidence_of_the_other_kind(attester, policy):
    realm = RealmAttester(device=attester.device)
    assert {"image", "security-version"} <= rules(realm.token(), policy)
    assert "rim" in rules(attester.token(), realm.policy())


def signed_by_hand(attester, payload):
    return wrapped(parts_of(attester) | {st.PLATFORM_PART: attester.device.sign1(payload)})


def with_entry(attester, entry):
    payload = cbor2.dumps(attester.platform)
    return signed_by_hand(attester, bytes([payload[0] + 1]) + payload[1:] + bytes.fromhex(entry))


def with_header(attester, index, header):
    parts = parts_of(attester)
    fields = list(cbor2.loads(parts[st.SLICE_PART]).value)
    fields[index] = header
    return wrapped(parts | {st.SLICE_PART: cbor2.dumps(cbor2.CBORTag(18, fields))})


ENCODINGS = {
    "empty": (lambda a: b"", "empty"),
    "too large": (lambda a: a.token().ljust(300_000), "limit"),
    "cut short": (lambda a: a.token()[:-1], "bad CBOR"),
    "appended byte": (lambda a: a.token() + b"\0", "trailing"),
    "bytes after the claims": (lambda a: signed_by_hand(a, cbor2.dumps(a.platform) + b"\0"), "trailing"),
    "unsigned extra part": (lambda a: wrapped(parts_of(a) | {1: b""}), "unknown key"),
    "unsigned header": (lambda a: with_header(a, 1, {4: b"kid"}), "unknown key"),
    "critical header": (lambda a: with_header(a, 0, cbor2.dumps({1: -7, 2: [99]})), "critical"),
    "no algorithm": (lambda a: with_header(a, 0, cbor2.dumps({1: 0})), "algorithm"),
    "repeated key": (lambda a: with_entry(a, "19010700"), "Duplicate"),
    "repeated key spelled longer": (lambda a: with_entry(a, "1a0000010700"), "Duplicate"),
    "float key": (lambda a: with_entry(a, "f9490000"), "neither an integer nor text"),
    "boolean key": (lambda a: with_entry(a, "f500"), "neither an integer nor text"),
    "bignum": (lambda a: with_entry(a, "01c24101"), "tag 2"),
    "shared value": (lambda a: with_entry(a, "01d81c01"), "tag 28"),
    "indefinite length": (lambda a: with_entry(a, "019fff"), "indefinite"),
    "deep nesting": (lambda a: with_entry(a, "01" + "81" * 9 + "00"), "depth"),
    "huge declared length": (lambda a: with_entry(a, "015b7fffffffffffffff"), "bad CBOR"),
    "huge declared count": (lambda a: with_entry(a, "019b7fffffffffffffff"), "bad CBOR"),
}


@pytest.mark.parametrize(("make", "cause"), ENCODINGS.values(), ids=ENCODINGS)
def test_encoding(attester, policy, make, cause):
    (reason,) = appraise(make(attester), policy, nonce=NONCE).reasons
    assert reason.rule == "format"
    assert cause in reason.message
