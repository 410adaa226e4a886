"""The reference firmware, running on QEMU."""

import hashlib
import struct
from dataclasses import replace

import pytest

from cddl import validate_token
from slicecheck_attacks import agent_image, ops
from slicecheck_attacks import target as targets
from slicecheck_attacks.catalogue import edu
from slicecheck_attacks.catalogue.spare import running, spare_domain
from slicecheck_attacks.rig import Rig
from slicecheck_attacks.tenant import Tenant
from slicecheck_attacks.verdict import Refused


@pytest.fixture(scope="module")
def rig(qemu):
    return Rig.build(targets.load("core-slicing"))


@pytest.fixture
def booted(rig):
    with rig.boot() as booted:
        yield booted


def test_each_slice_gets_a_token_that_conforms_and_passes(booted):
    for guest in booted.layout.guests:
        tenant = Tenant(booted, guest)
        validate_token(tenant.token())
        assert tenant.answer(tenant.token()) is None
        attested, expected = tenant.claims().guest.slice.resources, booted.layout.resources(guest)
        assert (attested.cores, attested.memory) == (expected.cores, expected.memory)
        assert set(attested.devices) == set(expected.devices)


def test_each_boot_has_its_own_boot_id(rig, booted):
    with rig.boot() as other:
        ids = {Tenant(each, each.layout.guests[0]).claims().platform.host.boot_id for each in (booted, other)}
    assert len(ids) == 2


def test_a_guest_reads_its_layout_and_extends_a_register(booted):
    guest = booted.layout.guests[0]
    scratch = agent_image.workspace(guest).base
    assert booted.agents.must(guest.core, ops.Op(ops.LAYOUT, a=scratch)) == [0]
    assert struct.unpack("<Q8xI12x2Q", booted.agents.read(guest.core, scratch, 48)) == (1, 2, *guest.cores)

    booted.agents.write(guest.core, scratch, b"x" * 32)
    assert booted.agents.must(guest.core, ops.Op(ops.EXTEND, a=1, b=scratch)) == [0]
    registers = Tenant(booted, guest).claims().guest.registers
    assert registers[:2] == (bytes(32), hashlib.sha256(bytes(32) + b"x" * 32).digest())


def test_a_layout_that_needs_too_many_entries_is_refused(booted):
    request = booted.platform.request_for(spare_domain(booted.layout))
    scattered = tuple((sum(request.memory[0]) + 0x1000 + 0x4000 * index, 0x3000) for index in range(7))
    assert booted.platform.create(replace(request, memory=request.memory + scattered)) == Refused(
        "too many filters"
    )
    assert isinstance(booted.platform.create(replace(request, memory=request.memory + scattered[:2])), int)


def test_a_card_that_is_still_computing_keeps_nothing_for_its_next_owner(rig):
    with rig.boot(needs=["stop"]) as booted:
        tenant, slow = spare_domain(booted.layout, cards=1), 0x2A5A_5A5A
        with running(booted, tenant):
            base = edu.owned_cards(booted.layout)[-1].base
            factorial, status = ops.load(base + 0x08, 4), ops.load(base + 0x20, 4)
            left = booted.agents.must(tenant.core, ops.store(base + 0x08, slow, 4), factorial, status)
            assert left[1:] == [slow, 1]
        with running(booted, tenant):
            assert booted.agents.must(tenant.core, factorial, status) in ([0, 0], [1, 0])
