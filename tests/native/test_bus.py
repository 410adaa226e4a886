"""The slicevisor's end of the bus together with the guest library."""

import random
import struct
from unittest.mock import ANY

import pytest

from native import abi
from native.abi import BUS_SIZE, MAX_TOKEN, Status
from native.claims import open_token, platform_claims, point, sha256, slice_claims
from native.machine import (
    CREATED,
    LOADER_RESERVE,
    MANAGER,
    MANAGER_SIZE,
    MAX_TREE,
    RUNNING,
    STARTING,
    Image,
    Request,
    add,
    fill_memory,
    pages,
    reset,
)
from slicecheck_sdk import evidence, release

MAGIC, VERSION, LOCK, ASKED, ANSWERED, STATUS, REPLY_SIZE, OPERATION, INDEX = *range(0, 28, 4), 32, 36
LAYOUT, REPLY = 104, 2632
PATIENT = 2
CONTENT = random.Random(0).randbytes(MANAGER_SIZE)
CHALLENGE, DIGEST, ZERO = bytes(range(64, 128)), sha256(b"event"), bytes(32)
DEVICES, FILTERS = slice_claims()[-70027][3], slice_claims()[-70029]
FIRST = Request(cores=0b1_1110, ways=0b1100, memory=(pages(8, 8), pages(0, 1)), entry=2)
SECOND = Request(cores=0b10_0000, ways=0b1_0000, memory=(pages(16, 4),))


class Guest:
    """A running slice."""

    def __init__(self, driver, request, devices=(), filters=FILTERS):
        self.driver, self.id, self.keys = driver, add(driver, request), driver("keys")
        driver("load", self.id)
        given = abi.resources({1: [], 2: [], 3: devices, 4: 0})
        [self.bus] = driver("open_bus", self.id, given, abi.filters(filters))
        driver("set_state", self.id, RUNNING)

    def token(self, challenge=CHALLENGE, capacity=MAX_TOKEN, polls=PATIENT):
        return self.driver("guest_token", self.bus, polls, challenge, capacity)

    def evidence(self, challenge=CHALLENGE):
        status, _, token = self.token(challenge)
        assert status == Status.OK
        return open_token(token, *self.keys)

    def claims(self, challenge=CHALLENGE):
        return self.evidence(challenge)[1]

    def extend(self, index, digest=DIGEST, polls=PATIENT):
        return self.driver("guest_extend", self.bus, polls, index, digest)[0]

    def poke(self, field, value):
        self.driver("write", self.bus + field, struct.pack("<I", value))

    def peek(self, *fields):
        return [struct.unpack("<I", *self.driver("read", self.bus + field, 4))[0] for field in fields]


@pytest.fixture
def booted(driver):
    reset(driver)
    fill_memory(driver, CONTENT)
    driver("boot", sha256(b"secret"), abi.platform(platform_claims()))
    return driver


@pytest.fixture
def guest(booted):
    return Guest(booted, FIRST, DEVICES)


def test_a_guest_reads_its_layout_from_an_otherwise_clean_bus(driver, guest):
    expected = (
        struct.pack("<2Q4I", 1, 0b1100, 4, 2, 3, 0)
        + abi.words(1, 2, 3, 4).ljust(16 * 8, b"\0")
        + abi.ranges(FIRST.memory).ljust(8 * 16, b"\0")
        + abi.devices(DEVICES).ljust(40 * 56, b"\0")
    )
    assert driver("guest_layout", guest.bus, 0) == [Status.OK, expected]
    head = b"SBUS\1".ljust(LAYOUT, b"\0")
    assert driver("read", guest.bus, BUS_SIZE) == [(head + expected).ljust(BUS_SIZE, b"\0")]


def test_a_token_says_what_the_table_holds(guest):
    base, tree = FIRST.memory[0][0], CONTENT[0x1000:0x1040]
    platform = platform_claims() | {256: ANY, -70014: point(guest.keys[1])}
    claims = slice_claims() | {
        10: CHALLENGE,
        -70020: ANY,
        -70021: 1,
        -70022: [1],
        -70023: [1],
        -70024: [{1: "kernel", 2: sha256(CONTENT[:0x100]), 3: [base, 0x100]}],
        -70025: base + 2,
        -70026: {2: sha256(tree), 3: [sum(FIRST.memory[0]) - LOADER_RESERVE, 0x40]},
        -70027: {1: [1, 2, 3, 4], 2: [list(each) for each in FIRST.memory], 3: DEVICES, 4: 0b1100},
        -70028: [ZERO] * 4,
    }
    assert guest.evidence() == (platform, claims, tree)


def test_the_device_key_is_erased_once_it_has_signed(driver, guest):
    first = guest.evidence()
    assert driver("keys") == [ZERO, guest.keys[1]]
    assert guest.evidence() == first


def test_a_slice_is_known_by_its_bus_and_not_by_what_it_writes(driver, guest):
    other = Guest(driver, SECOND)
    other.poke(LAYOUT, guest.id)
    assert guest.extend(0) == Status.OK
    ours, theirs = guest.claims(), other.claims()
    assert [ours[key] for key in (-70021, -70022, -70023)] == [1, [1, 2], [1]]
    assert [theirs[key] for key in (-70021, -70022, -70023)] == [2, [1, 2], [1, 2]]
    assert (theirs[-70027][1], theirs[-70028]) == ([5], [ZERO] * 4)


def test_a_new_slice_inherits_nothing_from_its_slot(driver, guest):
    assert guest.extend(1) == Status.OK
    driver("remove", guest.id)
    claims = Guest(driver, SECOND).claims()
    assert (claims[-70022], claims[-70027][3], claims[-70028]) == ([2], [], [ZERO] * 4)


def test_extending_chains_one_register_and_a_wrong_index_none(guest):
    assert [guest.extend(3), guest.extend(3, ZERO), guest.extend(0)] == [Status.OK] * 3
    assert {guest.extend(index) for index in (4, 7, 2**31, 2**32 - 1)} == {Status.BAD_ARGUMENT}
    once = sha256(ZERO + DIGEST)
    assert guest.claims()[-70028] == [once, ZERO, ZERO, sha256(once + ZERO)]


def test_cores_that_share_a_bus_lose_no_request(driver, guest):
    driver("extend_at_once", guest.bus, 25)
    expected = [ZERO] * 4
    for _ in range(25):
        expected = [sha256(old + bytes([index]) + bytes(31)) for index, old in enumerate(expected)]
    assert guest.claims()[-70028] == expected


@pytest.mark.parametrize(
    ("operation", "index", "status"),
    [(0, 0, Status.BAD_OPERATION), (3, 0, Status.BAD_OPERATION), (1, 2, Status.BAD_ARGUMENT)],
)
def test_a_wrong_message_gets_an_error_and_no_stale_reply(driver, guest, operation, index, status):
    guest.evidence()
    for field, value in {OPERATION: operation, INDEX: index, ASKED: 9}.items():
        guest.poke(field, value)
    driver("serve")
    assert guest.peek(ANSWERED, STATUS, REPLY_SIZE) == [9, status, 0]


def test_a_guest_that_scribbles_on_its_bus_during_signing_gets_true_claims(driver, guest):
    honest = guest.evidence()
    driver("contest", guest.bus + OPERATION, BUS_SIZE - OPERATION)
    guest.token(polls=0)
    driver("serve")
    [token] = driver("read", guest.bus + REPLY, *guest.peek(REPLY_SIZE))
    assert guest.peek(OPERATION) != [1]
    assert open_token(token, *guest.keys) == honest


def test_noise_on_one_bus_does_not_reach_another_slice(driver, guest):
    other, rng = Guest(driver, SECOND), random.Random(0)
    before = guest.evidence()
    for _ in range(30):
        driver("write", other.bus, rng.randbytes(BUS_SIZE))
        other.poke(OPERATION, rng.randrange(4))
        other.poke(INDEX, rng.randrange(6))
        driver("serve")
        assert other.peek(ANSWERED) == other.peek(ASKED)
    assert guest.evidence() == before


def test_a_small_buffer_is_told_the_size_that_it_needs(guest):
    _, size, token = guest.token()
    assert guest.token(capacity=size - 1) == [Status.NO_ROOM, size, b""]
    assert guest.token(capacity=size) == [Status.OK, size, token]


def test_a_reply_size_past_the_bus_is_not_believed(driver, guest):
    driver("set_state", guest.id, CREATED)
    guest.poke(REPLY_SIZE, MAX_TOKEN + 1)
    driver("answer_blindly", guest.bus)
    assert guest.token(capacity=2 * MAX_TOKEN) == [Status.NO_ROOM, MAX_TOKEN + 1, b""]


@pytest.mark.parametrize("state", [CREATED, STARTING])
def test_a_slice_that_is_not_running_gets_no_answer(driver, guest, state):
    driver("set_state", guest.id, state)
    assert guest.token() == [Status.TIMED_OUT, 0, b""]


def test_an_abandoned_request_is_not_taken_for_the_next(guest):
    assert guest.token(bytes(64), polls=0)[0] == Status.TIMED_OUT
    assert guest.extend(0, polls=0) == Status.TIMED_OUT
    claims = guest.claims()
    assert (claims[10], claims[-70028][0]) == (CHALLENGE, ZERO)


def test_a_core_waits_for_the_lock_and_leaves_it_held(guest):
    guest.poke(LOCK, 1)
    assert (guest.token()[0], guest.extend(0)) == (Status.TIMED_OUT, Status.TIMED_OUT)
    assert guest.peek(LOCK, ASKED) == [1, 0]


def test_the_request_counter_wraps(driver, guest):
    guest.poke(ASKED, 2**32 - 1)
    driver("serve")
    assert guest.claims()[10] == CHALLENGE
    assert guest.peek(ANSWERED) == [0]


@pytest.mark.parametrize("field", [MAGIC, VERSION, None], ids=["magic", "version", "null"])
def test_what_is_not_a_bus_is_refused(driver, guest, field):
    if field is None:
        guest.bus = 0
    else:
        guest.poke(field, 2)
    assert [driver("guest_layout", guest.bus, 0)[0], guest.token()[0], guest.extend(0)] == [Status.NO_BUS] * 3


def test_a_failed_signature_gives_no_token_and_can_be_tried_again(driver, guest):
    for _part in ("platform", "slice"):
        driver("fail_signing", True)
        assert guest.token() == [Status.CRYPTO_FAILED, 0, b""]
        driver("fail_signing", False)
        assert guest.claims()[10] == CHALLENGE


def largest_guest(driver, pmp_entries):
    """Every count, name and the tree at its limit, with 64-bit numbers in devices and filters."""
    reset(driver, cores=0xFFFF)
    request = Request(
        cores=0xFFFF,
        memory=(pages(8, 8), *(pages(first, 1) for first in range(7))),
        images=tuple(Image(b"%031d" % index, offset=index * 0x100) for index in range(4)),
        tree=(MANAGER, MAX_TREE),
    )
    number = 2**64 - 1
    window = [number, number]
    devices = [{1: f"{n:031}", 2: window, 3: True, 4: [window] * (n < 16), 5: 15} for n in range(40)]
    filters = [
        {1: "pmp", 2: core, 3: bytes(pmp_entries), 4: [number] * pmp_entries, 5: number} for core in range(16)
    ]
    return Guest(driver, request, devices, filters)


def test_the_largest_layout_fits(booted):
    guest = largest_guest(booted, pmp_entries=16)
    _, claims, tree = guest.evidence()
    assert (len(claims[-70027][3]), len(claims[-70029]), len(tree)) == (40, 16, MAX_TREE)


def test_a_layout_that_does_not_fit_is_refused_and_not_cut_short(booted):
    assert largest_guest(booted, pmp_entries=64).token() == [Status.NO_ROOM, 0, b""]


@pytest.mark.parametrize("tag", [release.TAG, evidence.KEY_TAG])
def test_a_stranger_cannot_have_the_guest_vouch_for_a_key(guest, tag):
    assert guest.token(tag + bytes(32))[:2] == [Status.BAD_ARGUMENT, 0]
    assert guest.token(tag[:-1] + bytes(33))[0] == Status.OK
