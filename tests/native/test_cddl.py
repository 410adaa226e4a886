"""The CDDL check refuses wrong tokens; otherwise the tests that rely on it would show nothing."""

import cbor2
import pytest

from cddl import InvalidToken, validate_token
from native.claims import TREE, platform_claims, slice_claims


def part(claims, protected=b"\xa1\x01\x26", unprotected=None, signature=bytes(64), tag=18):
    payload = claims if isinstance(claims, bytes) else cbor2.dumps(claims)
    return cbor2.dumps(cbor2.CBORTag(tag, [protected, unprotected or {}, payload, signature]))


def token(platform=None, claims=None, tree=TREE, tag=399, **envelope):
    parts = {-70000: part(platform or platform_claims()), -70001: part(claims or slice_claims(), **envelope)}
    return cbor2.dumps(cbor2.CBORTag(tag, parts | ({-70002: tree} if tree else {})))


def without(claims, key):
    return {other: value for other, value in claims.items() if other != key}


def spoiled(value):
    """Copies with one fault each: any value of a wrong type, or any map with an unknown key."""
    yield None
    yield "text" if isinstance(value, int) else -1
    if isinstance(value, dict):
        yield value | {99: 0}
        for key, item in value.items():
            yield from (value | {key: wrong} for wrong in spoiled(item))
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from ([*value[:index], wrong, *value[index + 1 :]] for wrong in spoiled(item))


def is_valid(data):
    try:
        validate_token(data)
    except InvalidToken:
        return False
    return True


def test_right_tokens_pass():
    assert is_valid(token())
    assert is_valid(token(claims=without(slice_claims(), -70026), tree=None))


@pytest.mark.parametrize(("name", "claims"), [("platform", platform_claims()), ("claims", slice_claims())])
def test_a_fault_at_any_depth_is_refused(name, claims):
    wrong = [*map(cbor2.dumps, spoiled(claims)), *(without(claims, key) for key in claims)]
    assert len(wrong) > 50
    assert [each for each in wrong if is_valid(token(**{name: each}))] == []


def changed(key, value):
    return token(claims=slice_claims() | {key: value})


PAYLOAD = cbor2.dumps(slice_claims())
WRONG = {
    "empty": b"",
    "cut short": token()[:-1],
    "trailing byte": token() + b"\0",
    "collection tag": token(tag=398),
    "parts swapped": token(slice_claims(), platform_claims()),
    "digest without a tree": token(tree=None),
    "algorithm": token(protected=cbor2.dumps({1: -35})),
    "unprotected header": token(unprotected={4: b"key"}),
    "short signature": token(signature=bytes(63)),
    "repeated key": token(claims=bytes([PAYLOAD[0] + 1]) + PAYLOAD[1:] + b"\x0a" + cbor2.dumps(bytes(64))),
    "indefinite map": token(claims=b"\xbf" + PAYLOAD[1:] + b"\xff"),
    "debug status": token(platform_claims() | {263: 5}),
    "profile": changed(265, "urn:slicecheck:slice:2"),
    "short challenge": changed(10, bytes(63)),
    "three registers": changed(-70028, [bytes(32)] * 3),
    "no image": changed(-70024, []),
    "long name": changed(-70024, [{1: "n" * 32, 2: bytes(32), 3: [0, 1]}]),
    "no filter": changed(-70029, []),
    "filter kind": changed(-70029, [{1: "mpu", 2: 1, 3: 0}]),
    "uneven PMP": changed(-70029, [{1: "pmp", 2: 1, 3: bytes(2), 4: [0]}]),
    "wide GPI": changed(-70029, [{1: "gpt", 2: 1, 3: 0, 4: [[0, 1, 0], [1, 1, 16]], 5: 0}]),
}


@pytest.mark.parametrize("name", WRONG)
def test_wrong_token_is_refused(name):
    assert not is_valid(WRONG[name])
