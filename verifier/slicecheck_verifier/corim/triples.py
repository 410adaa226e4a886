"""CoMID triples as policy entries. A condition that cannot be enforced is an error, never passed over."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeVar

from slicecheck_verifier.corim import wire
from slicecheck_verifier.errors import MalformedError, VerifierError
from slicecheck_verifier.formats.cbor import Fields, array, sized, typed
from slicecheck_verifier.keys import read_key
from slicecheck_verifier.policy import model
from slicecheck_verifier.policy.model import ComponentPin, Digest, Hex, Release, TrustAnchor, Workload

Entry = TrustAnchor | Release | Workload
H = TypeVar("H", bound=Hex)
_REMS: dict[str, Literal["0", "1", "2", "3"]] = {"rem0": "0", "rem1": "1", "rem2": "2", "rem3": "3"}
_REALM_DIGESTS = ("rim", *_REMS)


class Measurement(NamedTuple):
    key: object
    values: Fields


def entries_in(triples: Fields) -> Iterator[tuple[model.Section, Entry]]:
    if wire.ATTESTATION_KEYS in triples:
        for anchors in triples.each(wire.ATTESTATION_KEYS, _anchors, 1, wire.MAX_ENTRIES):
            yield from (("trust_anchors", anchor) for anchor in anchors)
    if wire.REFERENCES in triples:
        for entry in triples.each(wire.REFERENCES, _reference, 1, wire.MAX_ENTRIES):
            yield "firmware" if isinstance(entry, Release) else "workloads", entry


def _triple(value: object, where: str) -> tuple[Fields, Fields, list[object]]:
    """The environment, its class, and what is said of it."""
    subject, items = array(value, where, 2, 2)
    environment = Fields(subject, f"{where}[0]").only(wire.CLASS, wire.INSTANCE)
    kind = Fields(*environment.at(wire.CLASS)) if wire.CLASS in environment else Fields({}, where)
    return environment, kind, array(items, f"{where}[1]", 1)


def _anchors(value: object, where: str) -> list[TrustAnchor]:
    environment, kind, keys = _triple(value, where)
    instance = _tagged(model.InstanceId, *environment.at(wire.INSTANCE), wire.TAG_UEID)
    name = kind.optional(wire.CLASS_MODEL, str) or instance.hex()
    anchors = []
    for item in keys:
        key = wire.untag(item, where, wire.TAG_PEM_KEY, wire.TAG_BYTES)
        try:
            public = read_key(key.encode() if isinstance(key, str) else typed(key, bytes, where))
        except VerifierError as error:
            raise MalformedError(f"{where}: {error}") from error
        anchors.append(TrustAnchor(name, public, instance, _implementation(kind)))
    return anchors


def _reference(value: object, where: str) -> Release | Workload:
    environment, kind, items = _triple(value, where)
    measurements = [_measurement(item, f"{where}[1][{at}]") for at, item in enumerate(items)]
    name = kind.optional(wire.CLASS_MODEL, str)
    try:
        if any(key == "cca.rim" or wire.REGISTERS in values for key, values in measurements):
            realm = _realm(name or "realm", measurements)
            _check_subject(realm, environment, kind)
            return realm
        environment.only(wire.CLASS)
        return _release(name or "firmware", _implementation(kind), measurements)
    except ValueError as error:
        raise MalformedError(f"{where}: {error}") from error


def _measurement(value: object, where: str) -> Measurement:
    fields = Fields(value, where).only(wire.MEASURED, wire.VALUES)
    key = fields.at(wire.MEASURED)[0] if wire.MEASURED in fields else None
    return Measurement(key, Fields(*fields.at(wire.VALUES)))


def _release(name: str, implementation: Digest | None, measurements: list[Measurement]) -> Release:
    pins, configurations = [], []
    for key, values in measurements:
        if key in (wire.COMPONENT, wire.CCA_COMPONENT):
            pins.append(_component(values))
        elif wire.tag_of(key) == wire.TAG_OLD_COMPONENT:
            pins.append(_old_component(key, values))
        elif key == wire.CONFIGURATION or wire.tag_of(key) == wire.TAG_OLD_CONFIGURATION:
            configurations.append(_configuration(values))
        else:
            raise _unknown(key, values)
    if len(configurations) > 1:
        raise ValueError("a platform has one configuration, and several are given")
    configuration, mask = configurations[0] if configurations else (None, None)
    return Release(name, tuple(pins), implementation, configuration, mask)


def _component(values: Fields) -> ComponentPin:
    # The digest settles the version.
    values.only(wire.VERSION, wire.DIGESTS, wire.NAME, wire.SIGNERS)
    signer = None
    if wire.SIGNERS in values:
        (signer,) = values.each(
            wire.SIGNERS, lambda item, at: _tagged(Digest, item, at, wire.TAG_BYTES), 1, 1
        )
    return ComponentPin(
        name=values.optional(wire.NAME, str), digest=_digest(*values.at(wire.DIGESTS)), signer=signer
    )


def _old_component(key: object, values: Fields) -> ComponentPin:
    values.only(wire.VERSION, wire.DIGESTS)
    label = Fields(wire.untag(key, values.where, wire.TAG_OLD_COMPONENT), values.where)
    return ComponentPin(
        name=label.optional(wire.OLD_NAME, str),
        digest=_digest(*values.at(wire.DIGESTS)),
        signer=Digest(label.sized(wire.OLD_SIGNER, *Digest.sizes)),
    )


def _configuration(values: Fields) -> tuple[Hex, Hex | None]:
    raw, where = values.only(wire.RAW_VALUE, wire.RAW_MASK).at(wire.RAW_VALUE)
    if wire.tag_of(raw) == wire.TAG_MASKED:
        values.only(wire.RAW_VALUE)
        bits, chosen = array(wire.untag(raw, where, wire.TAG_MASKED), where, 2, 2)
        return Hex(typed(bits, bytes, where)), Hex(typed(chosen, bytes, where))
    mask = values.optional(wire.RAW_MASK, bytes)
    return _tagged(Hex, raw, where, wire.TAG_BYTES), None if mask is None else Hex(mask)


def _realm(name: str, measurements: list[Measurement]) -> Workload:
    pairs = [pair for measurement in measurements for pair in _realm_values(*measurement)]
    found = dict(pairs)
    if len(found) != len(pairs) or "rim" not in found:
        raise ValueError("a realm needs a RIM, and each of its measurements at most once")
    return Workload(
        name,
        rim=Digest(found["rim"]),
        personalisation=model.Personalisation(found["rpv"]) if "rpv" in found else None,
        registers={index: Digest(found[rem]) for rem, index in _REMS.items() if rem in found},
    )


def _check_subject(realm: Workload, environment: Fields, kind: Fields) -> None:
    """A realm is identified by its RIM. The older profile's class id is only its owner's label."""
    kind.only(wire.CLASS_ID, wire.CLASS_VENDOR, wire.CLASS_MODEL)
    for fields, key in ((environment, wire.INSTANCE), (kind, wire.CLASS_ID)):
        if key not in fields or (fields is kind and wire.tag_of(fields.at(key)[0]) == wire.TAG_UUID):
            continue
        if _tagged(Digest, *fields.at(key), wire.TAG_BYTES) != realm.rim:
            raise ValueError("the realm's id is not its RIM")


def _realm_values(key: object, values: Fields) -> Iterator[tuple[str, bytes]]:
    if key in [f"cca.{name}" for name in _REALM_DIGESTS]:
        yield str(key).removeprefix("cca."), _digest(*values.only(wire.DIGESTS).at(wire.DIGESTS))
        return
    if key == "cca.rpv":
        values.only(wire.RAW_VALUE).at(wire.RAW_VALUE)
    elif key is None:
        for name, digests in values.only(wire.RAW_VALUE, wire.REGISTERS).get(wire.REGISTERS, dict).items():
            if name not in _REALM_DIGESTS:
                raise _unknown(name, values)
            yield name, _digest(digests, values.where)
    else:
        raise _unknown(key, values)
    if wire.RAW_VALUE in values:
        yield "rpv", _tagged(model.Personalisation, *values.at(wire.RAW_VALUE), wire.TAG_BYTES)


def _implementation(kind: Fields) -> Digest | None:
    kind.only(wire.CLASS_ID, wire.CLASS_VENDOR, wire.CLASS_MODEL)
    if wire.CLASS_ID not in kind:
        return None
    return _tagged(Digest, *kind.at(wire.CLASS_ID), wire.TAG_BYTES, wire.TAG_OLD_IMPLEMENTATION)


def _digest(value: object, where: str) -> Digest:
    (only,) = array(value, f"{where} (digests)", 1, 1)
    _algorithm, digest = array(only, where, 2, 2)
    return Digest(sized(digest, where, Digest.sizes))


def _tagged(kind: type[H], value: object, where: str, *tags: int) -> H:
    data = wire.untag(value, where, *tags)
    return kind(sized(data, where, kind.sizes) if kind.sizes else typed(data, bytes, where))


def _unknown(key: object, values: Fields) -> MalformedError:
    return MalformedError(f"{values.where}: unknown measurement {key!r:.80}")
