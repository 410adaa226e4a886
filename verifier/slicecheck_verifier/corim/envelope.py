"""A CoRIM's outside: who signed it, and for how long it holds."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from slicecheck_verifier.corim import wire
from slicecheck_verifier.errors import MalformedError
from slicecheck_verifier.formats.cbor import Fields, array, typed
from slicecheck_verifier.formats.cose import to_be_signed
from slicecheck_verifier.keys import PublicKey


class Period(NamedTuple):
    not_before: datetime | None
    not_after: datetime | None


def open_corim(data: bytes, signer: PublicKey | None) -> tuple[list[Fields], Period]:
    """The triples of each CoMID, and the time in which the CoRIM and its signature both hold."""
    value = wire.decode(data, "CoRIM")
    for wrapper in (wire.TAG_OLD_WRAPPER, wire.TAG_OLD_SIGNED):
        if wire.tag_of(value) == wrapper:
            value = wire.untag(value, "CoRIM", wrapper)
    content = wire.untag(value, "CoRIM", wire.TAG_CORIM, wire.TAG_SIGN1)
    periods: list[Period] = []
    if wire.tag_of(value) == wire.TAG_SIGN1:
        if signer is None:
            raise MalformedError("the CoRIM is signed: give its `signer` in place of `unsigned`")
        header, payload = _verified(content, signer)
        periods += _signature_periods(header)
        content = wire.untag(wire.decode(payload, "payload"), "payload", wire.TAG_CORIM)
    elif signer is not None:
        raise MalformedError("expected a CoRIM signed by `signer`, found an unsigned one")
    corim = Fields(content, "CoRIM").only(*range(wire.CORIM_ENTITIES + 1))
    _check_profile(corim)
    if wire.CORIM_VALIDITY in corim:
        periods.append(_period(*corim.at(wire.CORIM_VALIDITY)))
    period = Period(
        max((start for start, _ in periods if start), default=None),
        min((end for _, end in periods if end), default=None),
    )
    return [
        triples for triples in corim.each(wire.CORIM_TAGS, _triples, 1, wire.MAX_ENTRIES) if triples
    ], period


def _verified(sign1: object, signer: PublicKey) -> tuple[Fields, bytes]:
    parts = array(sign1, "COSE_Sign1", 4, 4)
    protected, payload, signature = (typed(parts[at], bytes, f"COSE_Sign1[{at}]") for at in (0, 2, 3))
    Fields(parts[1], "unprotected header").only(wire.HEADER_KEY_ID)
    header = Fields(wire.decode(protected, "header"), "header")
    suits = header.get(wire.HEADER_ALGORITHM, int) == signer.curve.cose_algorithm
    if not suits or not signer.verifies(to_be_signed(protected, payload), signature):
        raise MalformedError("expected a signature by `signer`, found another key's, or changed bytes")
    if signature.startswith(signer.curve.generator_x):
        raise MalformedError("the signature was made with a nonce of one, which discloses the signer's key")
    if wire.HEADER_CRITICAL in header:
        raise MalformedError("header: critical parameters are not supported")
    if (found := header.get(wire.HEADER_CONTENT_TYPE, str)) not in wire.CONTENT_TYPES:
        raise MalformedError(f"header: expected content type {wire.CONTENT_TYPES[0]}, found {found!r}")
    return header, payload


def _signature_periods(header: Fields) -> Iterator[Period]:
    if wire.HEADER_META in header:
        meta = Fields(wire.decode(header.get(wire.HEADER_META, bytes), "corim-meta"), "corim-meta")
        if wire.META_VALIDITY in meta:
            yield _period(*meta.at(wire.META_VALIDITY))
    if wire.HEADER_CWT in header:
        cwt = Fields(*header.at(wire.HEADER_CWT))
        yield Period(
            *(_moment(*cwt.at(key)) if key in cwt else None for key in (wire.CWT_NOT_BEFORE, wire.CWT_EXPIRY))
        )


def _period(value: object, where: str) -> Period:
    fields = Fields(value, where).only(wire.NOT_BEFORE, wire.NOT_AFTER)
    start = _moment(*fields.at(wire.NOT_BEFORE)) if wire.NOT_BEFORE in fields else None
    return Period(start, _moment(*fields.at(wire.NOT_AFTER)))


def _moment(value: object, where: str) -> datetime:
    seconds = value if wire.tag_of(value) is None else wire.untag(value, where, wire.TAG_TIME)
    try:
        return datetime.fromtimestamp(seconds if type(seconds) is float else typed(seconds, int, where), UTC)
    except (OverflowError, OSError, ValueError) as error:
        raise MalformedError(f"{where}: the time is out of range") from error


def _check_profile(corim: Fields) -> None:
    profile = None
    if wire.CORIM_PROFILE in corim:
        value, where = corim.at(wire.CORIM_PROFILE)
        profile = typed(
            value if wire.tag_of(value) is None else wire.untag(value, where, wire.TAG_URI), str, where
        )
    if profile not in wire.PROFILES:
        raise MalformedError(f"unknown profile {profile!r}")


def _triples(value: object, where: str) -> Fields | None:
    content = wire.untag(value, where, wire.TAG_COMID, wire.TAG_COSWID)
    if wire.tag_of(value) == wire.TAG_COSWID:
        return None
    comid = Fields(wire.decode(typed(content, bytes, where), where), where)
    # Other kinds of triple may withdraw or qualify an approval, so they cannot be passed over.
    known = wire.REFERENCES, wire.ENDORSEMENTS, wire.IDENTITIES, wire.ATTESTATION_KEYS
    return Fields(*comid.at(wire.COMID_TRIPLES)).only(*known)
