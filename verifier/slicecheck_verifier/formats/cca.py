"""The Arm CCA attestation token. As EAT asks, signed claims that we do not know are passed over."""

import hashlib

from slicecheck_verifier import claims
from slicecheck_verifier.errors import MalformedError
from slicecheck_verifier.formats import cbor, cose
from slicecheck_verifier.formats.cbor import Fields
from slicecheck_verifier.formats.evidence import Binding, Evidence, PlatformPart
from slicecheck_verifier.formats.platform_cache import PlatformCache

FORMAT = "cca"
PLATFORM_PART, REALM_PART = 44234, 44241
CONTENT_FORMAT_EAT = 263
CHALLENGE, INSTANCE_ID, PROFILE = 10, 256, 265
LIFECYCLE, IMPLEMENTATION_ID, COMPONENTS, CONFIGURATION, PLATFORM_HASH = 2395, 2396, 2399, 2401, 2402
WORKLOAD_BINDING = 2408
PERSONALISATION, REALM_HASH, REALM_KEY, RIM, REMS, BINDING_HASH = range(44235, 44241)
COMPONENT_TYPE, COMPONENT_DIGEST, COMPONENT_VERSION, COMPONENT_SIGNER = 1, 2, 4, 5

BINDING_CLAIM_BY_PROFILE = {
    "http://arm.com/CCA-SSD/1.0.0": CHALLENGE,
    "tag:arm.com,2023:cca_platform#1.0.0": CHALLENGE,
    "tag:arm.com,2024:cca_platform#2.0.0": CHALLENGE,
    "tag:arm.com,2026:cca_platform#2.0.0": WORKLOAD_BINDING,
}
REALM_PROFILES = (
    None,
    "tag:arm.com,2023:realm#1.0.0",
    "tag:arm.com,2024:realm#2.0.0",
    "tag:arm.com,2026:realm#2.0.0",
)
LIFECYCLES: dict[int, claims.Lifecycle] = {
    0x10: "assembly-and-test",
    0x20: "provisioning",
    0x30: "secured",
    0x40: "debug",
    0x50: "recoverable-debug",
    0x60: "decommissioned",
}
HASHES = {"sha-256": hashlib.sha256, "sha-384": hashlib.sha384, "sha-512": hashlib.sha512}
DIGEST_SIZES = (32, 48, 64)


def read(parts: Fields, tag: int, cache: PlatformCache | None = None) -> Evidence:
    parts.only(PLATFORM_PART, REALM_PART)
    encoded = _unwrap(parts, PLATFORM_PART, tag)
    platform = (cache and cache.part(FORMAT, encoded)) or _platform(encoded)
    signed, fields = cose.read_sign1(_unwrap(parts, REALM_PART, tag), "realm part")
    profile = fields.optional(PROFILE, str)
    if profile not in REALM_PROFILES:
        raise MalformedError(f"realm part: unknown profile {profile!r}")
    encoded_key = fields.get(REALM_KEY, bytes)
    key = (cose.read_cose_key if profile else cose.read_point)(encoded_key, "realm key")
    binding_hash = fields.get(BINDING_HASH, str)
    if binding_hash not in HASHES:
        raise MalformedError(f"realm part: expected a hash among {', '.join(HASHES)}, found {binding_hash!r}")
    guest = claims.Guest(
        profile,
        fields.sized(CHALLENGE, claims.CHALLENGE_SIZE),
        fields.each(REMS, _digest, claims.REGISTER_COUNT, claims.REGISTER_COUNT),
        # Published tokens carry a RIM longer than their hash gives, so the two are not compared.
        rim=fields.sized(RIM, *DIGEST_SIZES),
        hash_name=fields.get(REALM_HASH, str),
        personalisation=fields.sized(PERSONALISATION, 64),
    )
    binding = Binding("realm key", platform.vouches_for, HASHES[binding_hash](encoded_key).digest())
    found = claims.Claims(FORMAT, key, platform.claims, guest)
    return Evidence(found, platform.signed, ((key, signed),), (binding,), platform_part=platform)


def _unwrap(parts: Fields, key: int, tag: int) -> bytes:
    value, where = parts.at(key)
    if tag == cbor.TAG_CMW_COLLECTION:
        content_format, value = cbor.array(value, where, 2, 2)
        if cbor.uint(content_format, where) != CONTENT_FORMAT_EAT:
            raise MalformedError(
                f"{where}: expected content format {CONTENT_FORMAT_EAT}, found {content_format}"
            )
    return cbor.typed(value, bytes, where)


def _platform(data: bytes) -> PlatformPart:
    signed, fields = cose.read_sign1(data, "platform part")
    profile = fields.get(PROFILE, str)
    if profile not in BINDING_CLAIM_BY_PROFILE:
        raise MalformedError(f"platform part: unknown profile {profile!r}")
    fields.get(PLATFORM_HASH, str)
    platform = claims.Platform(
        profile,
        fields.sized(INSTANCE_ID, 33),
        LIFECYCLES.get(fields.uint(LIFECYCLE, 1 << 16) >> 8, "unknown"),
        fields.each(COMPONENTS, _component, 1),
        implementation_id=fields.sized(IMPLEMENTATION_ID, 32),
        configuration=fields.get(CONFIGURATION, bytes),
    )
    return PlatformPart(
        FORMAT, data, signed, platform, fields.sized(BINDING_CLAIM_BY_PROFILE[profile], *DIGEST_SIZES)
    )


def _digest(value: object, where: str) -> bytes:
    return cbor.sized(value, where, DIGEST_SIZES)


def _component(value: object, where: str) -> claims.Component:
    # A token has up to a dozen or so, which makes this the reader's hottest spot.
    if type(value) is dict:
        name, version = value.get(COMPONENT_TYPE, ""), value.get(COMPONENT_VERSION, "")
        digest, signer = value.get(COMPONENT_DIGEST), value.get(COMPONENT_SIGNER)
        if (
            type(name) is type(version) is str
            and type(digest) is bytes
            and type(signer) is bytes
            and len(digest) in DIGEST_SIZES
            and len(signer) in DIGEST_SIZES
        ):
            return claims.Component(value.get(COMPONENT_TYPE), digest, signer, value.get(COMPONENT_VERSION))
    fields = Fields(value, where)
    return claims.Component(
        fields.optional(COMPONENT_TYPE, str),
        fields.sized(COMPONENT_DIGEST, *DIGEST_SIZES),
        fields.sized(COMPONENT_SIGNER, *DIGEST_SIZES),
        fields.optional(COMPONENT_VERSION, str),
    )
