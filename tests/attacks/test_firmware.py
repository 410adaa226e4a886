"""The reference firmware, running on QEMU."""

import hashlib
import secrets
import struct
from dataclasses import replace

import pytest

from cddl import validate_token
from slicecheck_attacks import agent_image, ops, tenant
from slicecheck_attacks import target as targets
from slicecheck_attacks.catalogue.spare import spare_domain
from slicecheck_attacks.rig import Rig
from slicecheck_attacks.verdict import Refused
from slicecheck_verifier.appraise import appraise


@pytest.fixture(scope="module")
def rig(qemu):
    return Rig.build(targets.load("core-slicing"))


@pytest.fixture
def booted(rig):
    with rig.boot() as booted:
        yield booted


def policy_of(booted, guest):
    return tenant.policy_for(booted.platform, booted.layout, guest, booted.platform.request_for(guest))


def test_each_slice_gets_a_token_that_conforms_and_passes(booted):
    for guest in booted.layout.guests:
        nonce = secrets.token_bytes(64)
        token = booted.platform.attest(guest, nonce)
        validate_token(token)
        appraisal = appraise(token, policy_of(booted, guest), nonce=nonce)
        assert appraisal.passed, appraisal.reasons
        attested, expected = appraisal.claims.guest.slice.resources, booted.layout.resources(guest)
        assert (attested.cores, attested.memory) == (expected.cores, expected.memory)
        assert set(attested.devices) == set(expected.devices)


def test_each_boot_has_its_own_key_and_boot_id(rig, booted):
    guest = booted.layout.guests[0]
    with rig.boot() as other:
        token = other.platform.attest(guest, bytes(64))
        theirs = appraise(token, policy_of(other, guest), nonce=None)
    assert not appraise(token, policy_of(booted, guest), nonce=None).passed
    ours = appraise(booted.platform.attest(guest, bytes(64)), policy_of(booted, guest), nonce=None)
    assert ours.claims.platform.host.boot_id != theirs.claims.platform.host.boot_id


def test_a_guest_reads_its_layout_and_extends_a_register(booted):
    guest = booted.layout.guests[0]
    scratch = agent_image.workspace(guest).base
    assert booted.agents.must(guest.core, ops.Op(ops.LAYOUT, a=scratch)) == [0]
    assert struct.unpack("<Q8xI12x2Q", booted.agents.read(guest.core, scratch, 48)) == (1, 2, *guest.cores)

    booted.agents.write(guest.core, scratch, b"x" * 32)
    assert booted.agents.must(guest.core, ops.Op(ops.EXTEND, a=1, b=scratch)) == [0]
    claims = appraise(booted.platform.attest(guest, bytes(64)), policy_of(booted, guest), nonce=None).claims
    assert claims.guest.registers[:2] == (bytes(32), hashlib.sha256(bytes(32) + b"x" * 32).digest())


def test_a_layout_that_needs_too_many_entries_is_refused(booted):
    request = booted.platform.request_for(spare_domain(booted.layout))
    scattered = tuple((sum(request.memory[0]) + 0x1000 + 0x4000 * index, 0x3000) for index in range(7))
    assert booted.platform.create(replace(request, memory=request.memory + scattered)) == Refused(
        "too many filters"
    )
    assert isinstance(booted.platform.create(replace(request, memory=request.memory + scattered[:2])), int)
