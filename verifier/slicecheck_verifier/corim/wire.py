"""CoRIM's numbers, and its CBOR, which unlike evidence is full of tags."""

import cbor2

from slicecheck_verifier.errors import MalformedError
from slicecheck_verifier.formats import cbor

TAG_TIME, TAG_SIGN1, TAG_URI, TAG_UUID = 1, 18, 32, 37
TAG_OLD_WRAPPER, TAG_CORIM, TAG_OLD_SIGNED, TAG_COSWID, TAG_COMID = 500, 501, 502, 505, 506
TAG_UEID, TAG_PEM_KEY, TAG_BYTES, TAG_MASKED = 550, 554, 560, 563
TAG_OLD_IMPLEMENTATION, TAG_OLD_COMPONENT, TAG_OLD_CONFIGURATION = 600, 601, 602

HEADER_ALGORITHM, HEADER_CRITICAL, HEADER_CONTENT_TYPE, HEADER_KEY_ID = 1, 2, 3, 4
HEADER_META, HEADER_CWT = 8, 15
META_SIGNER, META_VALIDITY, SIGNER_NAME = 0, 1, 0
CWT_EXPIRY, CWT_NOT_BEFORE = 4, 5
CORIM_ID, CORIM_TAGS, CORIM_DEPENDENTS, CORIM_PROFILE, CORIM_VALIDITY, CORIM_ENTITIES = range(6)
NOT_BEFORE, NOT_AFTER = 0, 1
COMID_IDENTITY, COMID_TRIPLES, TAG_ID = 1, 4, 0
REFERENCES, ENDORSEMENTS, IDENTITIES, ATTESTATION_KEYS = range(4)
CLASS, INSTANCE = 0, 1
CLASS_ID, CLASS_VENDOR, CLASS_MODEL = 0, 1, 2
MEASURED, VALUES = 0, 1
VERSION, DIGESTS, RAW_VALUE, RAW_MASK, NAME, SIGNERS, REGISTERS = 0, 2, 4, 5, 11, 13, 14
OLD_NAME, OLD_SIGNER = 1, 5

CONTENT_TYPES = ("application/rim+cbor", "application/corim-unsigned+cbor")
COMPONENT, CCA_COMPONENT, CONFIGURATION = (
    "firmware-component",
    "cca.software-component",
    "cca.platform-config",
)
HASH_BY_SIZE = {32: 1, 48: 7, 64: 8}
"""SHA-256, SHA-384 and SHA-512 in IANA's Named Information registry."""
PROFILE = "urn:slicecheck:corim:1"
PROFILES = (
    None,
    PROFILE,
    "tag:arm.com,2025:cca_platform#1.0.0",
    "tag:arm.com,2025:cca_realm#1.0.0",
    "http://arm.com/cca/ssd/1",
    "http://arm.com/cca/realm/1",
)
MAX_DEPTH = 16
MAX_ENTRIES = 100_000


def decode(data: bytes, where: str) -> object:
    """Indefinite lengths are allowed, since Veraison's tools write them."""
    return cbor.decode(data, where, tags=cbor.Tags(), depth=MAX_DEPTH, indefinite=True)


def tag_of(value: object) -> int | None:
    return value.tag if isinstance(value, cbor2.CBORTag) else None


def untag(value: object, where: str, *tags: int) -> object:
    if not isinstance(value, cbor2.CBORTag) or value.tag not in tags:
        found = "no tag" if tag_of(value) is None else f"tag {tag_of(value)}"
        raise MalformedError(f"{where}: expected tag {' or '.join(map(str, tags))}, found {found}")
    return value.value
