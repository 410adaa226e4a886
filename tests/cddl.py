"""Holds a slice token to docs/slice-token.cddl, the parts nested in its byte strings included."""

from functools import cache
from pathlib import Path

import cbor2
import pycddl

SCHEMA = Path(__file__).parents[1] / "docs" / "slice-token.cddl"
ES256 = cbor2.dumps({1: -7})
PLATFORM_PART, SLICE_PART, TREE_PART = -70000, -70001, -70002
FIRMWARE, MANAGEMENT, POOL = -70010, -70012, -70013
IMAGES, TREE, RESOURCES, FILTERS = -70024, -70026, -70027, -70029


class InvalidToken(AssertionError):
    pass


def _require(holds: bool, reason: str) -> None:
    if not holds:
        raise InvalidToken(reason)


@cache
def _schema(rule: str) -> pycddl.Schema:
    # pycddl 0.6 tries only the first choice for an array's items, so each filter is checked by itself.
    rules = SCHEMA.read_text().replace("[+ filter]", "[+ {* int => any}]")
    return pycddl.Schema(f"start = {rule}\n{rules}")


def _decode(rule: str, data: bytes):
    try:
        _schema(rule).validate_cbor(data)
        value = cbor2.loads(data)
    except (pycddl.ValidationError, ValueError, cbor2.CBORDecodeError) as error:
        raise InvalidToken(f"{rule}: {error}") from error
    _require(cbor2.dumps(value) == data, f"{rule}: a repeated key, trailing bytes, or a long or open length")
    return value


def _each(rule: str, items) -> None:
    """Within an array, pycddl 0.6 skips all arrays but the first, and allows unknown keys in maps."""
    for item in items:
        _decode(rule, cbor2.dumps(item))


def _claims(rule: str, part: bytes):
    protected, unprotected, payload, _ = _decode("signed-part", part).value
    _require(protected == ES256, "signed-part: the protected header is not ES256")
    _require(unprotected == {}, "signed-part: the unprotected header is not empty")  # pycddl takes any map
    return _decode(rule, payload)


def validate_token(data: bytes) -> None:
    """Raise InvalidToken unless `data` has the token's form. Signatures and digests are not checked."""
    parts = _decode("slice-token", data).value
    platform = _claims("platform-claims", parts[PLATFORM_PART])
    claims = _claims("slice-claims", parts[SLICE_PART])
    _require((TREE_PART in parts) == (TREE in claims), "the device tree and its digest go together")
    _each("component", platform[FIRMWARE])
    _each("range", platform[POOL])
    _each("image", claims[IMAGES])
    for resources in (platform[MANAGEMENT], claims[RESOURCES]):
        _each("range", resources[2])
        _each("device", resources[3])
        for device in resources[3]:
            _each("range", device[4])
    _each("filter", claims[FILTERS])
    for state in claims[FILTERS]:
        if state[1] == "gpt":
            _each("gpt-run", state[4])
        if state[1] == "pmp":
            _require(len(state[3]) == len(state[4]), "pmp-filter: as many addresses as pmpcfg bytes")
