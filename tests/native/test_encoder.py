"""The token encoder, read back with other implementations of CBOR, CDDL and ECDSA."""

from unittest.mock import ANY

import pytest

from native import abi
from native.abi import MAX_TOKEN, Status
from native.claims import ATTESTATION_KEY, DEVICE_KEY, TREE, open_token, platform_claims, point, slice_claims
from slicecheck_verifier.formats import read_evidence


def give(driver, platform=None, claims=None, tree=TREE):
    keys = point(DEVICE_KEY), point(ATTESTATION_KEY)
    driver("set_platform", abi.platform(platform_claims() | (platform or {})), keys)
    driver("set_claims", abi.slice_claims(slice_claims() | (claims or {}), tree))


def encode(driver, what, capacity=MAX_TOKEN, failing_call=0):
    if what == "platform":
        return driver("encode", DEVICE_KEY, False, b"", capacity, failing_call)
    return driver("encode", ATTESTATION_KEY, True, what, capacity, failing_call)


def succeed(driver, what):
    status, data = encode(driver, what)
    assert status == Status.OK
    return data


def round_trip(driver):
    return open_token(succeed(driver, succeed(driver, "platform")))


@pytest.fixture(params=["platform", "token"])
def what(request, driver):
    """What `encode` needs to call each of the two functions."""
    give(driver)
    return "platform" if request.param == "platform" else succeed(driver, "platform")


@pytest.mark.parametrize("debug", [0, 2])
def test_every_claim_and_kind_of_filter_arrives_signed(driver, debug):
    give(driver, {263: debug})
    assert round_trip(driver) == (platform_claims() | {263: debug}, slice_claims() | {-70020: ANY}, TREE)


def test_the_challenge_comes_first_so_that_a_verifier_can_know_the_slice_again(driver):
    give(driver)
    assert read_evidence(succeed(driver, succeed(driver, "platform"))).lasting


def test_the_device_tree_is_optional(driver):
    give(driver, tree=None)
    expected = slice_claims() | {-70020: ANY}
    del expected[-70026]
    assert round_trip(driver)[1:] == (expected, None)


def test_numbers_on_each_side_of_every_width(driver):
    edges = [0, 23, 24, 2**8 - 1, 2**8, 2**16 - 1, 2**16, 2**32 - 1, 2**32, 2**64 - 1]
    give(driver, claims={-70022: edges})
    assert round_trip(driver)[1][-70022] == edges


def test_every_capacity_that_is_too_small_is_refused(driver, what):
    whole = succeed(driver, what)
    for capacity in range(len(whole)):
        assert encode(driver, what, capacity) == [Status.NO_ROOM, b""], capacity
    assert encode(driver, what, len(whole)) == [Status.OK, whole]


def test_a_failure_of_any_callback_gives_no_output(driver, what):
    for call in (1, 2, 3):
        assert encode(driver, what, failing_call=call) == [Status.CRYPTO_FAILED, b""]
    assert encode(driver, what, failing_call=4)[0] == Status.OK


def named(name):
    return [{1: name, 2: bytes(32), 3: [0, 1]}]


def owning(name="uart", **more):
    return {1: [1], 2: [], 3: [{1: name, 2: [0, 1], 3: False, 4: []}], 4: 0, **more}


def pmp(entries):
    return [{1: "pmp", 2: 1, 3: bytes(entries), 4: [0] * entries}]


def gpt(*runs):
    return [{1: "gpt", 2: 1, 3: 0, 4: list(runs), 5: 0}]


def test_claims_at_the_limits_of_the_format_are_encoded(driver):
    claims = {-70024: named("n" * 31), -70029: pmp(1) + pmp(64) + gpt([0, 1, 15])}
    give(driver, claims=claims)
    assert round_trip(driver)[1] == slice_claims() | claims | {-70020: ANY}


BAD_PLATFORMS = {
    "no firmware": {-70010: []},
    "unnamed firmware": {-70010: named("")},
    "no pool": {-70013: []},
    "DMA of no device": {-70012: owning(dma=[(1, 0, 1)])},
}
BAD_SLICES = {
    "nothing live": {-70022: []},
    "nothing live at creation": {-70023: []},
    "no image": {-70024: []},
    "an unterminated name": {-70024: named("n" * 32)},
    "a name that is not ASCII": {-70024: named("é")},
    "an unnamed device": {-70027: owning("")},
    "DMA of no device": {-70027: owning(dma=[(1, 0, 1)])},
    "no filter": {-70029: []},
    "an unknown filter": {-70029: [*pmp(1), {1: "unknown", 2: 1, 3: 0}]},
    "no PMP entry": {-70029: pmp(0)},
    "65 PMP entries": {-70029: pmp(65)},
    "no GPT run": {-70029: gpt()},
    "a wide GPI": {-70029: gpt([0, 1, 0], [1, 1, 16])},
}


def test_claims_that_the_format_cannot_hold_are_never_signed(driver):
    for name, platform in BAD_PLATFORMS.items():
        give(driver, platform)
        assert encode(driver, "platform") == [Status.BAD_ARGUMENT, b""], name
    for name, claims in BAD_SLICES.items():
        give(driver, claims=claims)
        assert encode(driver, succeed(driver, "platform")) == [Status.BAD_ARGUMENT, b""], name


def test_a_token_needs_a_platform_part(driver):
    give(driver)
    assert encode(driver, b"") == [Status.BAD_ARGUMENT, b""]
