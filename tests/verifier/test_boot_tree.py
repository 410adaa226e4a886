"""The device tree of a slice that runs OpenSBI and Linux leaves the host nothing to choose."""

from dataclasses import replace

import pytest

from slicecheck_sdk.layout import Device, Range
from slicecheck_verifier import devicetree, slice_tree, testing
from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.formats import slice_token as st

MACHINE = testing.Signer()
BASE = 0x8100_0000
PLACES = {"opensbi": Range(BASE, 0x1000), "initramfs": Range(BASE + 0x1000, 0x1000)}


def resources_on(*cores):
    plain = testing.slice_resources(cores)
    timers = [Device("mtimecmp", Range(0x200_4000 + 8 * core, 8), core=core) for core in cores]
    return replace(plain, devices=(*plain.devices, *timers, Device("uart", Range(0x1000_0000, 0x100))))


def attester_of(resources):
    attester = testing.SliceAttester(resources, device=MACHINE)
    attester.guest[st.IMAGES] = [
        {st.NAME: name, st.DIGEST: bytes(32), st.PLACE: [place.base, place.size]}
        for name, place in PLACES.items()
    ]
    return attester


def rules(attester, policy):
    return {reason.rule for reason in appraise(attester.token(), policy, nonce=testing.NONCE).reasons}


@pytest.fixture
def attester():
    attester = attester_of(resources_on(2, 3))
    attester.tree = slice_tree.describe(resources_on(2, 3), "quiet", PLACES)
    return attester


def nodes(node):
    yield node
    for child in node.children.values():
        yield from nodes(child)


def test_one_policy_fits_other_cores(attester):
    moved = attester_of(resources_on(1, 5))
    moved.tree = slice_tree.describe(resources_on(1, 5), "quiet", PLACES)
    assert rules(attester, attester.policy()) == rules(moved, attester.policy()) == set()


def test_no_property_can_be_changed_dropped_or_added(attester):
    policy, tree = attester.policy(), devicetree.parse(attester.tree)
    for node in nodes(tree.root):
        honest = node.properties
        edits = [honest | {"rng-seed": b"host"}]
        for name, value in honest.items():
            edits.append(honest | {name: value[:-1] + bytes([sum(value[-1:]) ^ 1])})
            edits.append({key: kept for key, kept in honest.items() if key != name})
        for node.properties in edits:
            attester.tree = devicetree.flatten(tree)
            assert "device-tree" in rules(attester, policy), node.properties
        node.properties = honest


def test_only_the_slices_cores_are_enabled(attester):
    cpus = devicetree.parse(attester.tree).root.children["cpus"].children
    assert {name for name, cpu in cpus.items() if cpu.properties["status"] == b"okay\0"} == {"cpu@2", "cpu@3"}


@pytest.mark.parametrize("places", [{}, PLACES | {"initramfs": Range(BASE + 0x2000, 0x1000)}])
def test_a_tree_for_other_images(attester, places):
    policy = attester.policy()
    attester.tree = slice_tree.describe(resources_on(2, 3), "quiet", places)
    assert rules(attester, policy) == {"device-tree"}


@pytest.mark.parametrize("resources", [testing.slice_resources((2, 3)), resources_on(64)])
def test_resources_on_which_opensbi_cannot_run(attester, resources):
    reasons = appraise(attester_of(resources).token(), attester.policy(), nonce=testing.NONCE).reasons
    assert any("runs OpenSBI needs" in str(reason) for reason in reasons)
