"""The firmware's staging area and its assignable UART, with agents as the guests."""

from dataclasses import replace

import pytest
from msgspec import structs

from slicecheck_attacks import ops
from slicecheck_attacks.linux import host
from slicecheck_attacks.tenant import Tenant
from slicecheck_attacks.verdict import Refused
from slicecheck_sdk.layout import Range

SMALL = structs.replace(host.GUEST, memory=(Range(host.POOL.base, 0x10_0000),))
OTHER = structs.replace(
    SMALL, name="other", cores=(4,), memory=(Range(host.POOL.base + 0x10_0000, 0x10_0000),), cache_ways=0x40
)
SCRATCH = host.UART.base + 7


@pytest.fixture
def booted(qemu):
    with host.boot(needs=["stop"]) as booted:
        yield booted


def run(booted, domain):
    slice_id = booted.platform.create(booted.platform.request_for(domain))
    assert booted.platform.start(slice_id) is None
    booted.agents.await_all(domain)
    return slice_id


def faults(booted, core, address):
    return booted.agents.run(core, [ops.load(address, 1)])[0].trapped


def test_the_staging_area_is_the_managers_and_the_token_says_so(booted):
    run(booted, SMALL)
    edges = (host.STAGING.base - 1, host.STAGING.base, host.STAGING.end - 1, host.STAGING.end)
    assert [faults(booted, 0, address) for address in edges] == [True, False, False, True]
    assert faults(booted, SMALL.core, host.STAGING.base)
    tenant = Tenant(booted, SMALL)
    assert tenant.answer(tenant.token()) is None
    assert host.STAGING in tenant.claims().platform.host.management.memory


def test_an_image_cannot_run_past_the_staging_area(booted):
    request = booted.platform.request_for(SMALL)
    (image,) = request.images
    last = host.STAGING.end - len(image.data)
    answers = [
        booted.platform.create(replace(request, images=(image._replace(source=source),)))
        for source in (host.STAGING.base - 1, last + 1, last)
    ]
    assert answers == [Refused("an address is not the manager's")] * 2 + [1]


@pytest.mark.parametrize(
    "staging", [Range(0x8020_0000, 0x10_0000), Range(host.POOL.base - 0x1000, 0x10_0000)]
)
def test_a_staging_area_over_the_buses_or_the_pool_is_not_used(qemu, staging):
    with host.boot(staging) as booted:
        assert faults(booted, 0, staging.base)
        assert isinstance(booted.platform.create(booted.platform.request_for(SMALL)), Refused)


def test_the_uart_has_one_owner_and_keeps_nothing_for_the_next(booted):
    first = run(booted, SMALL)
    booted.agents.must(SMALL.core, ops.store(SCRATCH, 0x5A, 1))
    booted.machine.uart.sendall(b"S")
    booted.machine.wait(
        lambda: booted.agents.must(SMALL.core, ops.load(host.UART.base, 1)) == [0x53], "a byte"
    )
    assert booted.agents.must(SMALL.core, ops.load(SCRATCH, 1)) == [0x5A]
    assert faults(booted, 0, SCRATCH)
    assert booted.platform.create(booted.platform.request_for(OTHER)) == Refused("overlap")

    assert booted.platform.stop(first) is None
    run(booted, OTHER)
    assert booted.agents.must(OTHER.core, ops.load(SCRATCH, 1), ops.load(host.UART.base, 1)) == [0, 0]
