"""CoRIMs, keys and device trees."""

import base64
import json
from datetime import UTC, datetime
from pathlib import Path

import cbor2
from cryptography.hazmat.primitives import serialization
from msgspec.structs import replace

from fuzz.engine import Fuzzer, require
from fuzz.mutate import in_bytes, in_cbor, in_json, in_words
from fuzz.signers import FixedSigner, attesters
from slicecheck_attacks.errors import TargetError
from slicecheck_attacks.machines import tree_map
from slicecheck_attacks.platforms import opensbi_bindings
from slicecheck_attacks.typed_files import blaming
from slicecheck_verifier import devicetree, testing
from slicecheck_verifier.corim import wire
from slicecheck_verifier.corim.publish import Fleet, publish
from slicecheck_verifier.corim.source import provided_by
from slicecheck_verifier.devicetree import Node, cells, strings
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.keys import read_key
from slicecheck_verifier.policy.model import SECTIONS, CorimSource, InstanceId, Revoked
from slicecheck_verifier.slice_tree import tree_of


def _realm_corim():
    def digest(name):
        return {wire.MEASURED: name, wire.VALUES: {wire.DIGESTS: [[1, bytes(32)]]}}

    environment = {wire.CLASS: {wire.CLASS_ID: cbor2.CBORTag(wire.TAG_BYTES, bytes(32))}}
    comid = {wire.COMID_TRIPLES: {wire.REFERENCES: [[environment, [digest("cca.rim"), digest("cca.rem0")]]]}}
    tags = [cbor2.CBORTag(wire.TAG_COMID, cbor2.dumps(comid))]
    return cbor2.dumps(cbor2.CBORTag(wire.TAG_CORIM, {wire.CORIM_TAGS: tags}))


def corims():
    """Under a signer only its own entries come out. An unsigned file reaches the triples with any change."""
    signer, policies = FixedSigner(98), [machine.policy() for machine in attesters()[::2]]
    anchors = [policy.trust_anchors[0] for policy in policies]
    fleet = Fleet(
        1,
        tuple(replace(anchor, instance_id=InstanceId(anchor.key.instance_id)) for anchor in anchors),
        tuple(policy.firmware[0] for policy in policies),
    )
    pem = signer.private.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    signed = publish(fleet, pem, issuer="an operator", not_after=datetime(2100, 1, 1, tzinfo=UTC))
    sources = [
        CorimSource("c", Path(), signer.public, provides=SECTIONS),
        CorimSource("c", Path(), unsigned=True, provides=SECTIONS),
    ]
    genuine = provided_by(sources[0], signed, Revoked())

    def check(data):
        source = sources[int.from_bytes(data[:1]) % 2]
        entries = provided_by(source, data[1:], Revoked())
        require(source.unsigned or entries == genuine, "entries that the signer never published")
        for section, entry in entries:
            pinned = entry.components if section == "firmware" else section != "workloads" or entry.rim
            require(pinned, "an entry that pins nothing")
        return "accepted"

    seeds = [b"\0" + signed, b"\1" + cbor2.loads(signed).value[2], b"\1" + _realm_corim()]
    return Fuzzer(seeds, lambda data, rng: data[:1] + in_cbor(data[1:], rng), check, (VerifierError,))


def keys():
    """Damage almost never lands on the curve, so a key that is read must have the x of the one written."""
    signer = FixedSigner(97)
    point = signer.public.point
    x, y = (base64.urlsafe_b64encode(half).decode().rstrip("=") for half in (point[1:33], point[33:]))
    der = signer.private.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    jwks = json.dumps({"keys": [{"kty": "EC", "crv": "P-256", "x": x, "y": y}]})
    array = "key[] = {" + ", ".join(map(hex, point)) + "};"

    def check(data):
        found = read_key(data).point
        require(found == point or found[1:33] in data or len(data) < 80, "another key than was written")
        return "accepted"

    def mutate(data, rng):
        return (in_json if data.startswith(b"{") else in_bytes)(data, rng)

    seeds = [point, der, *(text.encode() for text in (signer.public.pem(), point.hex(), jwks, array))]
    return Fuzzer(seeds, mutate, check, (VerifierError,))


def _tree():
    def node(kind, **properties):
        named = {name.replace("_", "-"): value for name, value in properties.items()}
        return Node({"compatible": strings(f"opensbi,domain,{kind}"), **named})

    tree = tree_of(testing.slice_resources(), "quiet")
    domains = tree.root.children["chosen"].children["domains"] = node("config")
    domains.children["ram"] = node("memregion", phandle=cells(90), base=cells(0, 1 << 31), order=cells(24))
    domains.children["a"] = node("instance", phandle=cells(91), regions=cells(90, 0x3F))
    uart = Node({"reg": cells(0, 0, 8)})
    tree.root.children["bus"] = Node({"ranges": cells(0, 0, 0, 1 << 28, 1 << 12)}, {"uart": uart})
    return devicetree.flatten(tree)


def device_trees(folder):
    path = folder / "board.dtb"

    def check(data):
        path.write_bytes(data)
        with blaming(path):
            tree = opensbi_bindings.read_tree(path)
        require(devicetree.parse(devicetree.flatten(tree)) == tree, "a tree that changes as it is saved")
        require(int.from_bytes(data[4:8]) <= len(data), "a tree that is cut short")
        tree_map.read(path)
        with blaming(path):
            opensbi_bindings.instances(tree.root)
        return "accepted"

    def mutate(data, rng):
        return in_words(data, rng, "big") if rng.random() < 0.9 else in_bytes(data, rng)

    return Fuzzer([_tree()], mutate, check, (TargetError,))
