"""Each step of the isolation proofs by itself, so that no other rule can hide its failure."""

import random
from dataclasses import replace as changed

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from slicecheck_sdk.layout import Device, Range, Resources
from slicecheck_verifier import devicetree
from slicecheck_verifier.claims import DeviceTree, Image, PmpFilter
from slicecheck_verifier.formats import read_evidence
from slicecheck_verifier.isolation import gpt, pmp, resources
from slicecheck_verifier.isolation.confinement import check_isolation
from slicecheck_verifier.isolation.overlap import CORES, WAYS, Tenancy, find_overlaps
from slicecheck_verifier.isolation.spans import Peaks, Spans
from slicecheck_verifier.isolation.tree import check_tree
from slicecheck_verifier.policy.model import DeviceWindow, PlatformRules
from slicecheck_verifier.rules.workload import check_workload
from slicecheck_verifier.testing import SliceAttester, arm_resources, confining_gpt

ATTESTER = SliceAttester()
POLICY, CLAIMS = ATTESTER.policy(), read_evidence(ATTESTER.token()).claims
OWNED, HOST = CLAIMS.guest.slice, CLAIMS.platform.host
[MEMORY], [KERNEL] = OWNED.resources.memory, OWNED.images
BASE, END, ONES = MEMORY.base, MEMORY.end, 2**64 - 1
CLOCK = OWNED.resources.devices[-1]


def said(reasons):
    return "; ".join(map(str, reasons))


def with_slice(**changes):
    return replace(CLAIMS, guest=replace(CLAIMS.guest, slice=replace(OWNED, **changes)))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"resources": changed(OWNED.resources, cores=(1, 2, 1))}, "core 1: expected one claim, found 2"),
        (
            {"entry": KERNEL.place.end},
            f"entry: expected an address in a measured image, found {KERNEL.place.end:#x}",
        ),
        (
            {"images": (KERNEL, Image("initrd", b"", Range(END - 1, 2)))},
            "loaded image: expected a place in the slice's memory, found 0x81ffffff-0x82000000",
        ),
    ],
)
def test_claims_that_disagree(changes, reason):
    assert said(resources.check_layout(replace(OWNED, **changes))) == f"isolation.layout: {reason}"


def test_an_image_that_has_moved_or_follows_an_unknown_one():
    moved = replace(KERNEL, place=Range(BASE + 8, KERNEL.place.size))
    claims = with_slice(images=(replace(KERNEL, name="extra"), moved))
    unknown, offset = map(str, check_workload(POLICY.workloads[0], claims))
    assert unknown.startswith("image: extra: expected no such image")
    assert offset == "image: offset of kernel: expected 0x0, found 0x8"


def test_a_pinned_image_that_was_not_loaded_and_another_command_line():
    workload = replace(POLICY.workloads[0], command_line="ro", devices=("msip",))
    assert list(map(str, check_workload(workload, with_slice(images=())))) == [
        f"image: kernel: expected {KERNEL.digest.hex()}, found no such image",
        "command-line: expected 'ro', found 'quiet'",
        "devices: expected msip, found msip, mtime",
    ]


def test_a_tree_is_as_long_as_its_place_and_differences_are_named():
    def tree_said(blob, size):
        return said(check_tree(replace(OWNED, device_tree=DeviceTree(b"", Range(BASE, size), blob))))

    blob = OWNED.device_tree.blob
    assert tree_said(blob, len(blob) + 1) == f"device-tree: expected {len(blob) + 1} bytes, found {len(blob)}"
    assert tree_said(b"junk", 4).startswith("device-tree: ")
    tree = devicetree.parse(blob)
    tree.root.properties |= {"#size-cells": b"\7", "extra": b""}
    blob = devicetree.flatten(tree)
    assert tree_said(blob, len(blob)) == (
        "device-tree: /#size-cells: expected 00000002, found 07; "
        "device-tree: /extra: expected no such property, found an empty property"
    )


def test_no_way_is_private_while_management_can_fill_any():
    claims = with_slice(resources=changed(OWNED.resources, cache_ways=0b110))
    workload = replace(POLICY.workloads[0], min_private_cache_ways=1)
    assert said(check_workload(workload, claims)) == "cache-ways: expected at least 1 private ways, found 0"


def test_management_shares_only_a_window_that_the_policy_calls_shared():
    def taken(kept, shared):
        window = DeviceWindow("mtime", CLOCK.window.base, 8, read_only=True, shared=shared)
        return said(resources.check_management(PlatformRules(devices=(window,)), kept, OWNED.resources))

    assert not taken(Resources(devices=(CLOCK,)), shared=True)
    assert "in device mtime" in taken(Resources(devices=(CLOCK,)), shared=False)
    assert "in device mtime" in taken(Resources(memory=(CLOCK.window,)), shared=True)


def devices_said(device, *windows):
    rules, held = PlatformRules(devices=windows), Resources((1,), devices=(device,))
    return said(resources.check_devices(rules, HOST, held, Spans([])))


def test_a_window_in_ram_is_refused_though_the_policy_lists_it():
    assert devices_said(Device("d", Range(BASE, 8)), DeviceWindow("d", BASE, 8)) == (
        f"isolation.device: d: expected a window outside the slices' RAM, found {BASE:#x}"
    )


def test_a_window_may_touch_or_hold_another_unless_a_core_number_took_it_there():
    own, per_core = Device("d", Range(8, 8), core=1), DeviceWindow("d", 0, 8, per_core=True)
    assert not devices_said(own, per_core, DeviceWindow("next", 16, 8))
    assert not devices_said(Device("d", Range(0, 16)), DeviceWindow("d", 0, 16), DeviceWindow("part", 8, 8))
    assert devices_said(own, per_core, DeviceWindow("next", 15, 8)).endswith(
        "below next, found 0x8-0xf for core 1, writable"
    )
    assert devices_said(CLOCK).endswith("platform.devices, found 0x200bff8-0x200bfff, read-only")


def registers(*entries, mseccfg=0):
    return PmpFilter(1, bytes(config for config, _ in entries), tuple(at >> 2 for _, at in entries), mseccfg)


OFF, DENY = (0x80, 0), (0x98, ONES)
READABLE, WRITABLE = Spans([MEMORY, CLOCK.window]), Spans([MEMORY])
FROZEN = (0x80, BASE), (0, BASE + 0x1000), (0x8F, END)


@pytest.mark.parametrize(
    ("state", "escape"),
    [
        (registers((0x80, BASE), (0x8F, END), DENY), None),
        (registers((0x80, BASE), (0x88, ONES), *[OFF] * 14), (0, "write")),
        # Locked and RWX, an entry is read-only under MML. The guest can set that bit but never clear it.
        (registers((0x9F, CLOCK.window.base), DENY), (CLOCK.window.base, "write")),
        (registers((0x9F, CLOCK.window.base), DENY, mseccfg=pmp.MML), None),
        (registers(*[OFF] * 13, *FROZEN, mseccfg=pmp.MMWP), None),
        (registers((0x80, BASE - 4), *FROZEN[1:], DENY), (BASE - 4, "write")),
        (registers((0, BASE), *FROZEN[1:], DENY), (0, "write")),
    ],
)
def test_pmp(state, escape):
    found = pmp.find_escape(state, READABLE, WRITABLE)
    assert (found and found[:2]) == escape


def test_a_reserved_encoding_grants_what_it_would_under_mml():
    write_only = registers((0x9A, BASE), DENY)
    assert pmp.find_escape(write_only, Spans([]), WRITABLE)[:2] == (BASE, "execute")


def test_what_pmp_allows_with_no_locked_entry():
    def allowed(state):
        return "".join(kind[0] for kind in ("read", "write", "execute") if pmp.allows(state, 0, 4, kind))

    assert [allowed(registers(OFF, mseccfg=bits)) for bits in (0, pmp.MML, pmp.MMWP)] == ["rwe", "rw", ""]
    assert allowed(registers((0x18, ONES))) == "rwe"


def test_a_failed_proof_gives_the_address():
    claims = with_slice(filters=(registers((0x9F, ONES)), OWNED.filters[1]))
    assert said(check_isolation(POLICY.platform, claims)).endswith("it can write 0x0: entry 0 grants it")


def points(spans):
    return [point for base, end in spans for point in range(base, end)]


def test_sets_of_addresses_against_plain_sets():
    chance = random.Random(1)
    for _ in range(150):
        ranges = [Range(chance.randrange(20), chance.randint(1, 6)) for _ in range(chance.randrange(6))]
        held, spans = set(points((each.base, each.end) for each in ranges)), Spans(ranges)
        low, high = chance.randrange(26), chance.randrange(26)
        assert spans.first_inside(low, high) == min(held & set(range(low, high)), default=None)
        assert spans.first_outside(low, high) == min(set(range(low, high)) - held, default=None)
        edges = sorted(chance.sample(range(26), 6))
        apart = list(zip(edges[::2], edges[1::2], strict=True))
        rest, common = pmp._without(apart, low, high), pmp._within(apart, (low, high))
        assert points(rest) == [point for point in points(apart) if not low <= point < high]
        assert points(common) == [point for point in points(apart) if low <= point < high]
        assert all(base < end for base, end in rest + common)


def test_a_range_inside_another_does_not_cut_it_short():
    assert Spans([Range(0, 1), Range(2, 8), Range(3, 1)]).first_inside(5, 6) == 5


def test_peaks_against_a_plain_list():
    chance = random.Random(1)
    for size in (3, 8, 13):
        peaks, heights = Peaks(range(size)), [0] * size
        for _ in range(30):
            (low, high), height = sorted(chance.sample(range(size), 2)), chance.randint(1, 30)
            assert peaks.raise_to(((low, high),), height) == max(heights[low:high])
            heights[low:high] = [max(each, height) for each in heights[low:high]]


def test_what_the_granule_check_allows_when_it_is_off_or_invalid():
    state = confining_gpt(1, arm_resources())
    assert gpt.allows(replace(state, gpccr=state.gpccr & ~gpt.GPCCR_ENABLE), 0, 8, "realm")
    for reserved in (gpt.GPCCR_PPS, gpt.GPCCR_PGS):
        assert not gpt.allows(replace(state, gpccr=state.gpccr | reserved), BASE, 8, "realm")
    assert gpt.allows(replace(state, gpccr=state.gpccr & ~0x3F00 | gpt.SH_OUTER), BASE, 8, "realm")


def test_a_table_with_both_flaws_is_told_of_both():
    held = arm_resources()
    state = replace(confining_gpt(1, held), runs=((Range(0, 1 << 40), gpt.ANY),))
    flaws = [flaw.found for flaw in gpt.find_flaws(state, held, WRITABLE, 40)]
    assert flaws == ["that it can write 0x0: its GPI is any", f"any at {BASE:#x}"]


def tenancy(slice_id, live, core, *ways):
    held = [(CORES, core, core), *((WAYS, way, way) for way in ways)]
    return Tenancy(b"boot", slice_id, msgpack.encode((live, live)), msgpack.encode(held))


def test_once_an_id_is_used_twice_no_list_shows_that_a_slice_had_ended():
    in_turn = [tenancy(1, [1], core=1), tenancy(2, [2], core=3), tenancy(3, [3], core=1)]
    assert not find_overlaps(in_turn)
    assert find_overlaps([*in_turn, tenancy(1, [1], core=2)]).keys() == {0, 2}


def test_an_overlap_names_the_slices_and_all_that_they_share():
    found = find_overlaps([tenancy(1, [1], 0, 1), tenancy(2, [1, 2], 5, 2), tenancy(3, [1, 3], 0, 1)])
    assert str(found[0]) == (
        "overlap: slice 1: expected nothing in common with slice 3, which was live at the same time, "
        "found core 0, cache way 1"
    )
