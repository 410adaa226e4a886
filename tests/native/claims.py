"""Claims written out from docs/slice-token.cddl, and a token reader that shares nothing with the product."""

import hashlib

import cbor2
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

import cddl

DEVICE_KEY, ATTESTATION_KEY = bytes(range(1, 33)), bytes(range(33, 65))
TREE = b"a device tree"


def sha256(data):
    return hashlib.sha256(data).digest()


def public_key(scalar):
    return ec.derive_private_key(int.from_bytes(scalar), ec.SECP256R1()).public_key()


def point(scalar):
    form = serialization.PublicFormat.UncompressedPoint
    return public_key(scalar).public_bytes(serialization.Encoding.X962, form)


def platform_claims():
    return {
        256: b"\x01" + sha256(point(DEVICE_KEY)),
        263: 2,
        265: "urn:slicecheck:platform:1",
        268: sha256(b"boot"),
        -70010: [{1: "slicevisor", 2: sha256(b"visor")}, {1: "sliceloader", 2: sha256(b"loader")}],
        -70011: 7,
        -70012: {1: [0], 2: [[0x8000_0000, 0x20_0000]], 3: [], 4: 0},
        -70013: [[0x8200_0000, 0x100_0000], [1 << 32, 1 << 40]],
        -70014: point(ATTESTATION_KEY),
    }


def slice_claims():
    uart = {1: "uart", 2: [0x1000_0000, 0x100], 3: False, 4: []}
    disk = {1: "disk", 2: [0x4000_0000, 0x1000], 3: False, 4: [[0x8200_0000, 0x1000], [0x8200_2000, 24]]}
    timer = {1: "t" * 31, 2: [0x200_4008, 8], 3: True, 4: [], 5: 1}
    return {
        10: bytes(range(64)),
        265: "urn:slicecheck:slice:1",
        -70020: bytes(32),
        -70021: 3,
        -70022: [1, 3, 4],
        -70023: [2, 3],
        -70024: [
            {1: "kernel", 2: sha256(b"kernel"), 3: [0x8200_0000, 6]},
            {1: "initrd", 2: sha256(b"initrd"), 3: [0x8210_0000, 300]},
        ],
        -70025: 0x8200_0002,
        -70026: {2: sha256(TREE), 3: [0x823F_D000, len(TREE)]},
        -70027: {
            1: [1, 2, 3, 4],
            2: [[0x8200_0000, 0x40_0000], [1 << 32, 0x1000]],
            3: [uart, disk, timer],
            4: 0xF0,
        },
        -70028: [sha256(bytes([index])) for index in range(4)],
        -70029: [
            {1: "pmp", 2: 1, 3: b"\x9f\x98", 4: [0x2087_FFFF, 2**64 - 1]},
            {1: "pmp", 2: 2, 3: b"\x98", 4: [2**54 - 1], 5: 3},
            {1: "gpt", 2: 3, 3: 0x1_3501, 4: [[0, 1 << 30, 15], [1 << 30, 1 << 31, 9]], 5: 0x531},
            {1: "binding", 2: 4, 3: 9},
        ],
    }


def signed_claims(part, key):
    protected, _, payload, signature = cbor2.loads(part).value
    der = utils.encode_dss_signature(int.from_bytes(signature[:32]), int.from_bytes(signature[32:]))
    signed = cbor2.dumps(["Signature1", protected, b"", payload])
    public_key(key).verify(der, signed, ec.ECDSA(hashes.SHA256()))
    return cbor2.loads(payload)


def open_token(token, device_key=DEVICE_KEY, attestation_key=ATTESTATION_KEY):
    """The platform claims, slice claims and device tree, once form, signatures and binding hold."""
    cddl.validate_token(token)
    parts = cbor2.loads(token).value
    platform = signed_claims(parts[-70000], device_key)
    claims = signed_claims(parts[-70001], attestation_key)
    assert platform[256] == b"\x01" + sha256(point(device_key))
    assert platform[-70014] == point(attestation_key)
    assert claims[-70020] == sha256(parts[-70000])
    return platform, claims, parts.get(-70002)
