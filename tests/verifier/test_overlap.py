"""Several tokens from one boot."""

import copy
import itertools
import json
import random
from dataclasses import replace

import pytest
from msgspec import msgpack

from slicecheck_sdk.layout import Device, Range
from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.batch import condense, cross_check
from slicecheck_verifier.formats import slice_token as st
from slicecheck_verifier.isolation.overlap import ADDRESSES, Tenancy, find_overlaps
from slicecheck_verifier.policy.files import policy_text
from slicecheck_verifier.testing import SliceAttester, slice_resources

BOOT = SliceAttester()
HERE, THERE = slice_resources((1,), 0x8100_0000), slice_resources((2,), 0x8200_0000)
UART = Device("uart", Range(0x1000_0000, 0x100))


def token(resources, slice_id, live, at_creation=None, boot=BOOT):
    attester = SliceAttester(resources, device=boot.device)
    attester.platform, attester.attestation = boot.platform, boot.attestation
    attester.guest |= {st.ID: slice_id, st.LIVE: live, st.LIVE_AT_CREATION: at_creation or live}
    return attester.token()


def overlaps(*tokens):
    policy = BOOT.policy()
    verdicts = cross_check(condense(appraise(each, policy, nonce=None), policy) for each in tokens)
    return [next((r.message for r in verdict.reasons if r.rule == "overlap"), None) for verdict in verdicts]


@pytest.mark.parametrize(
    ("one", "other", "shared"),
    [
        (HERE, replace(THERE, cores=(1, 2)), "core 1"),
        (HERE, slice_resources((2,), 0x81FF_F000), "addresses 0x81fff000-0x81ffffff"),
        (replace(HERE, devices=(UART,)), replace(THERE, devices=(UART,)), "addresses 0x10000000-0x100000ff"),
        (replace(HERE, cache_ways=0b0110), replace(THERE, cache_ways=0b1100), "cache way 2"),
    ],
)
def test_each_kind_of_resource(one, other, shared):
    first, second = overlaps(token(one, 1, [1]), token(other, 2, [1, 2]))
    assert first.endswith(f"with slice 2, which was live at the same time, found {shared}")
    assert second.endswith(f"with slice 1, which was live at the same time, found {shared}")
    assert overlaps(token(one, 1, [1]), token(other, 2, [2])) == [None, None]


def test_a_neighbour_with_no_cache_ways_can_fill_any():
    private = replace(HERE, cache_ways=0b0110)
    first, second = overlaps(token(private, 1, [1]), token(THERE, 2, [1, 2]))
    assert "slice 2" in first
    assert "no cache ways" in first
    assert second is None
    assert overlaps(token(THERE, 1, [1]), token(THERE, 2, [2]), token(private, 3, [2, 3]))[2]
    assert not any(overlaps(token(THERE, 1, [1]), token(private, 2, [2]), token(THERE, 3, [3])))
    assert not any(overlaps(token(private, 1, [1]), token(replace(THERE, cache_ways=0b1000), 2, [1, 2])))


def test_neighbours_that_share_the_clock_and_two_tokens_of_one_slice():
    assert not any(overlaps(token(HERE, 1, [1]), token(HERE, 1, [1, 2], [1]), token(THERE, 2, [1, 2])))


def test_any_signed_list_shows_coexistence():
    assert all(overlaps(token(HERE, 1, [1]), token(HERE, 2, [2], [1, 2])))
    assert all(overlaps(token(HERE, 1, [1, 2], [1]), token(HERE, 2, [2])))
    found = overlaps(token(HERE, 1, [1]), token(HERE, 2, [2]), token(THERE, 3, [1, 2, 3]))
    assert list(map(bool, found)) == [True, True, False]


def test_one_id_for_two_slices():
    assert all(overlaps(token(HERE, 1, [1]), token(slice_resources((2,), 0x8100_0000), 1, [1])))


def test_other_boots_and_forgeries_accuse_nobody():
    rebooted, forger = SliceAttester(device=BOOT.device), copy.copy(BOOT)
    forger.attestation = rebooted.attestation
    for boot in (rebooted, forger):
        assert not any(overlaps(token(HERE, 1, [1, 2]), token(HERE, 2, [1, 2], boot=boot)))


def tenancy(slice_id, live, spans):
    held = msgpack.encode(sorted((ADDRESSES, base, base + size - 1) for base, size in spans))
    return Tenancy(b"boot", slice_id, msgpack.encode([live]), held)


def test_random_histories_against_every_pair():
    rng = random.Random(3)
    for _ in range(400):
        live, lists, spans = [], [], []
        for slice_id in range(rng.randint(2, 12)):
            live = [*(each for each in live if rng.random() < 0.7), slice_id]
            lists.append(live)
            spans.append([(rng.randrange(60), rng.randint(1, 9)) for _ in range(rng.randint(1, 2))])
        given = rng.sample(range(len(lists)), rng.randint(2, len(lists)))
        points = [{at for base, size in each for at in range(base, base + size)} for each in spans]
        pairs = itertools.combinations(sorted(given), 2)
        expected = {each for a, b in pairs if a in lists[b] and points[a] & points[b] for each in (a, b)}
        found = find_overlaps([tenancy(each, lists[each], spans[each]) for each in given])
        assert {given[position] for position in found} == expected


def test_a_pile_of_slices_on_one_address_gets_one_reason_each():
    ids = range(10_000)
    assert len(find_overlaps([tenancy(each, [each, len(ids)], [(0, each + 1)]) for each in ids])) == len(ids)


def test_the_command(slicecheck, tmp_path):
    (tmp_path / "policy.toml").write_text(policy_text(BOOT.policy()))
    policy = (tmp_path / "policy.toml").read_text().replace("min_cores = 2", "min_cores = 1")
    (tmp_path / "policy.toml").write_text(policy)
    for name, resources, slice_id in (("a", HERE, 1), ("b", THERE, 2), ("c", THERE, 3)):
        (tmp_path / name).write_bytes(token(resources, slice_id, [1, 2, 3]))
    options = ("--policy", "policy.toml", "--no-freshness", "--format", "json")
    assert slicecheck("verify", "a", "b", *options, cwd=tmp_path).returncode == 0
    done = slicecheck("verify", "a", "b", "c", *options, cwd=tmp_path)
    results = json.loads(done.stdout)["results"]
    assert done.returncode == 1
    assert [result["status"] for result in results] == ["pass", "fail", "fail"]
    assert results[1]["details"]["reasons"][0].startswith("overlap: slice 2")
