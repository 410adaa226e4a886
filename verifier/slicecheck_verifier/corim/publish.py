"""An operator's device keys and firmware measurements as a signed CoRIM."""

import hashlib
from datetime import datetime
from typing import Literal

import cbor2
from cbor2 import CBORTag
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from slicecheck_verifier.corim import wire
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.formats.cose import write_sign1
from slicecheck_verifier.keys import PrivateKey
from slicecheck_verifier.policy.model import ComponentPin, Digest, Release, Table, TrustAnchor

_CURVES = ec.SECP256R1, ec.SECP384R1


class Fleet(Table, frozen=True):
    """What an operator publishes, in a policy's own tables."""

    version: Literal[1]
    trust_anchors: tuple[TrustAnchor, ...] = ()
    firmware: tuple[Release, ...] = ()

    def __post_init__(self) -> None:
        entries: tuple[TrustAnchor | Release, ...] = (*self.trust_anchors, *self.firmware)
        if not 0 < len(entries) <= wire.MAX_ENTRIES:
            raise ValueError(f"expected 1 to {wire.MAX_ENTRIES} [[trust_anchors]] and [[firmware]] tables")
        for entry in entries:
            if entry.not_before or entry.not_after:
                raise ValueError(f"{entry.name!r} has its own period, and a CoRIM has one for all entries")
        for release in self.firmware:
            if any(pin.min_version is not None for pin in release.components):
                raise ValueError(f"{release.name!r} uses `min_version`, and a CoRIM lists digests")


def publish(
    fleet: Fleet, private_key: bytes, *, issuer: str, not_after: datetime, not_before: datetime | None = None
) -> bytes:
    """`private_key` is PEM, on P-256 or P-384."""
    validity = {wire.NOT_AFTER: CBORTag(wire.TAG_TIME, int(not_after.timestamp()))}
    if not_before:
        if not_before >= not_after:
            raise VerifierError("the CoRIM would expire before it starts")
        validity[wire.NOT_BEFORE] = CBORTag(wire.TAG_TIME, int(not_before.timestamp()))
    kinds = {
        wire.REFERENCES: list(map(_reference, fleet.firmware)),
        wire.ATTESTATION_KEYS: list(map(_attestation_key, fleet.trust_anchors)),
    }
    triples = {kind: items for kind, items in kinds.items() if items}
    comid = {wire.COMID_IDENTITY: {wire.TAG_ID: _identity(triples)}, wire.COMID_TRIPLES: triples}
    corim = {
        wire.CORIM_ID: _identity([issuer, comid, validity]),
        wire.CORIM_TAGS: [CBORTag(wire.TAG_COMID, _encode(comid))],
        wire.CORIM_PROFILE: CBORTag(wire.TAG_URI, wire.PROFILE),
        wire.CORIM_VALIDITY: validity,
    }
    meta = {wire.META_SIGNER: {wire.SIGNER_NAME: issuer}, wire.META_VALIDITY: validity}
    key = _signing_key(private_key)
    header = {
        wire.HEADER_CONTENT_TYPE: wire.CONTENT_TYPES[0],
        wire.HEADER_KEY_ID: hashlib.sha256(key.public.point).digest(),
        wire.HEADER_META: _encode(meta),
    }
    return write_sign1(key, _encode(CBORTag(wire.TAG_CORIM, corim)), header)


def _encode(value: object) -> bytes:
    return cbor2.dumps(value, canonical=True)


def _identity(content: object) -> str:
    return hashlib.sha256(_encode(content)).hexdigest()


def _class(name: str, implementation: Digest | None) -> dict[int, object]:
    # CoRIM allows a model only beside a vendor.
    kind: dict[int, object] = {wire.CLASS_VENDOR: "operator", wire.CLASS_MODEL: name}
    if implementation:
        kind[wire.CLASS_ID] = CBORTag(wire.TAG_BYTES, bytes(implementation))
    return kind


def _attestation_key(anchor: TrustAnchor) -> list[object]:
    instance = CBORTag(wire.TAG_UEID, bytes(anchor.instance_id or anchor.key.instance_id))
    environment = {wire.CLASS: _class(anchor.name, anchor.implementation_id), wire.INSTANCE: instance}
    return [environment, [CBORTag(wire.TAG_PEM_KEY, anchor.key.pem())]]


def _reference(release: Release) -> list[object]:
    measurements = [{wire.MEASURED: wire.COMPONENT, wire.VALUES: _values(pin)} for pin in release.components]
    if release.configuration is not None:
        values: dict[int, object] = {wire.RAW_VALUE: CBORTag(wire.TAG_BYTES, bytes(release.configuration))}
        if release.configuration_mask is not None:
            values[wire.RAW_MASK] = bytes(release.configuration_mask)
        measurements.append({wire.MEASURED: wire.CONFIGURATION, wire.VALUES: values})
    return [{wire.CLASS: _class(release.name, release.implementation_id)}, measurements]


def _values(pin: ComponentPin) -> dict[int, object]:
    assert pin.digest  # Fleet refuses `min_version`, the only way to go without one.
    values: dict[int, object] = {wire.DIGESTS: [[wire.HASH_BY_SIZE[len(pin.digest)], bytes(pin.digest)]]}
    if pin.name is not None:
        values[wire.NAME] = pin.name
    if pin.signer:
        values[wire.SIGNERS] = [CBORTag(wire.TAG_BYTES, bytes(pin.signer))]
    return values


def _signing_key(pem: bytes) -> PrivateKey:
    try:
        key = serialization.load_pem_private_key(pem, None)
    except (TypeError, ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey) or not isinstance(key.curve, _CURVES):
        raise VerifierError("the signing key must be a P-256 or P-384 private key in PEM, without a password")
    form = serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return PrivateKey(key.private_bytes(*form))
