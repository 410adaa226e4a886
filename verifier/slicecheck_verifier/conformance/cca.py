"""The Arm CCA token. EAT lets a token carry claims that a verifier does not know."""

from collections.abc import Iterator
from typing import Any

from slicecheck_verifier.claims import CHALLENGE_SIZE, REGISTER_COUNT
from slicecheck_verifier.conformance import shapes
from slicecheck_verifier.conformance.shapes import Claim, array, kind, one_of, record, refined, sized
from slicecheck_verifier.formats import cbor, cca, cose
from slicecheck_verifier.keys import CURVES

VERIFIER_HINT, COMPONENT_HASH = 2400, 6

_DIGEST, _HASH_NAME = sized(*cca.DIGEST_SIZES), one_of(cca.HASHES)
_LIFECYCLE = refined(
    shapes.uint(1 << 16),
    lambda state: state >> 8 in (0, *cca.LIFECYCLES),
    "a high byte of 0x00, 0x10, 0x20, 0x30, 0x40, 0x50 or 0x60",
)


def check(wrapper: object, tag: int) -> Iterator[str]:
    in_records = tag == cbor.TAG_CMW_COLLECTION
    shape = shapes.row(one_of([cca.CONTENT_FORMAT_EAT]), kind(bytes)) if in_records else kind(bytes)
    names = {cca.PLATFORM_PART: "platform part", cca.REALM_PART: "realm part"}
    yield from record({key: Claim(name, shape) for key, name in names.items()})(wrapper, "token")
    found = []
    for (key, name), claims_for in zip(names.items(), (_platform_claims, _realm_claims), strict=True):
        part = shapes.as_map(wrapper).get(key)
        data = part[-1] if shapes.as_list(part) and part else part
        claims = yield from shapes.signed_part(data, name, CURVES, closed=False)
        if claims is not None:
            yield from record(claims_for(claims), closed=False)(claims, name)
        found.append(claims or {})
    yield from _binding(*found)


def _digest_by(hash_name: object) -> shapes.Shape:
    """As long as the named hash gives. A component may put free text in place of a name."""
    if not isinstance(hash_name, str) or hash_name not in cca.HASHES:
        return _DIGEST
    size = sized(cca.HASHES[hash_name]().digest_size)
    return lambda value, where: (f"{fault} (the hash is {hash_name})" for fault in size(value, where))


def _component(value: object, where: str) -> Iterator[str]:
    claims = {
        cca.COMPONENT_TYPE: Claim("type", kind(str), required=False),
        cca.COMPONENT_DIGEST: Claim("measurement", _digest_by(shapes.as_map(value).get(COMPONENT_HASH))),
        cca.COMPONENT_VERSION: Claim("version", kind(str), required=False),
        cca.COMPONENT_SIGNER: Claim("signer id", _DIGEST),
        COMPONENT_HASH: Claim("hash name", kind(str), required=False),
    }
    return record(claims, closed=False)(value, where)


def _binding_claim(platform: dict[Any, Any]) -> int:
    return cca.BINDING_CLAIM_BY_PROFILE.get(str(platform.get(cca.PROFILE)), cca.CHALLENGE)


def _platform_claims(platform: dict[Any, Any]) -> dict[int, Claim]:
    return {
        cca.PROFILE: Claim("profile", one_of(cca.BINDING_CLAIM_BY_PROFILE)),
        _binding_claim(platform): Claim("realm key's digest", _DIGEST),
        cca.IMPLEMENTATION_ID: Claim("implementation id", sized(32)),
        cca.INSTANCE_ID: Claim("instance id", shapes.instance_id),
        cca.CONFIGURATION: Claim("configuration", kind(bytes)),
        cca.LIFECYCLE: Claim("lifecycle", _LIFECYCLE),
        cca.COMPONENTS: Claim("software components", array(_component, 1)),
        VERIFIER_HINT: Claim("verifier hint", kind(str), required=False),
        cca.PLATFORM_HASH: Claim("hash name", _HASH_NAME),
    }


def _realm_claims(realm: dict[Any, Any]) -> dict[int, Claim]:
    measurement = _digest_by(realm.get(cca.REALM_HASH))
    read_key = cose.read_cose_key if cca.PROFILE in realm else cose.read_point
    key = shapes.reading(lambda value, where: read_key(cbor.typed(value, bytes, where), where))
    return {
        cca.PROFILE: Claim("profile", one_of(list(filter(None, cca.REALM_PROFILES))), required=False),
        cca.CHALLENGE: Claim("challenge", sized(CHALLENGE_SIZE)),
        cca.PERSONALISATION: Claim("personalisation value", sized(64)),
        cca.REALM_HASH: Claim("hash name", _HASH_NAME),
        cca.RIM: Claim("RIM", measurement),
        cca.REMS: Claim("REMs", array(measurement, REGISTER_COUNT, REGISTER_COUNT)),
        cca.REALM_KEY: Claim("realm key", key),
        cca.BINDING_HASH: Claim("binding's hash name", _HASH_NAME),
        cca.INSTANCE_ID: Claim("instance id", shapes.instance_id, required=False),
    }


def _binding(platform: dict[Any, Any], realm: dict[Any, Any]) -> Iterator[str]:
    key, hash_name, claim = (
        realm.get(cca.REALM_KEY),
        str(realm.get(cca.BINDING_HASH)),
        _binding_claim(platform),
    )
    if isinstance(key, bytes) and hash_name in cca.HASHES:
        where = f"platform part, realm key's digest ({claim})"
        yield from shapes.binding(
            platform.get(claim), cca.HASHES[hash_name](key).digest(), where, "realm key"
        )
