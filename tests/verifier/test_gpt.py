"""Confinement from granule protection tables: one signed token for each defect."""

import json
import random

import pytest
from msgspec.structs import replace

from slicecheck_sdk.layout import Device, Range, Resources
from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.formats import slice_token as st
from slicecheck_verifier.isolation import gpt
from slicecheck_verifier.isolation.spans import Spans
from slicecheck_verifier.testing import (
    GPCCR,
    NONCE,
    SliceAttester,
    arm_resources,
    confining_gpt,
    encode_filter,
)

PAGE = 0x1000
OWNED = arm_resources()
MEMORY, BUS = OWNED.memory[0], OWNED.devices[0].window
SOUND = confining_gpt(2, OWNED)
UART = Range(0x900_0000, PAGE)


def marked(address, gpi, size=PAGE, state=SOUND):
    """The state with part of one run changed."""
    runs = []
    for span, old in state.runs:
        parts = [(span.base, span.end, old)]
        if address in span:
            parts = [
                (span.base, address, old),
                (address, address + size, gpi),
                (address + size, span.end, old),
            ]
        runs += [(Range(base, end - base), kind) for base, end, kind in parts if base < end]
    return replace(state, runs=tuple(runs))


def reasons(state, resources=OWNED, **platform):
    attester = SliceAttester(resources, confine=confining_gpt)
    policy = attester.policy()
    policy = replace(policy, platform=replace(policy.platform, **platform))
    attester.guest[st.FILTERS][1] = encode_filter(state)
    return appraise(attester.token(), policy, nonce=NONCE).reasons


FLAWS = {
    "check off": (replace(SOUND, gpccr=GPCCR & ~gpt.GPCCR_ENABLE), "write 0x0"),
    "reserved size": (replace(SOUND, gpccr=GPCCR | 7), "reserved protected size"),
    "reserved granule": (replace(SOUND, gpccr=GPCCR | 0xC000), "reserved granule"),
    "reserved level 0": (replace(SOUND, gpccr=GPCCR | 1 << 20), "reserved level 0"),
    "reserved shareability": (replace(SOUND, gpccr=0x1_1502), "reserved shareability"),
    "uncached inner walks": (replace(SOUND, gpccr=0x1_3002), "non-cacheable"),
    "stage 2 walks unchecked": (replace(SOUND, gpccr=GPCCR | 1 << 17), "0x20000"),
    "runs finer than the granule": (replace(SOUND, gpccr=GPCCR | 0x4000), "whole 0x10000-byte"),
    "non-secure state": (replace(SOUND, scr=0x7), "Realm security state"),
    "reserved state": (replace(SOUND, scr=SOUND.scr & ~1), "Realm security state"),
    "no IRQ trap": (replace(SOUND, scr=SOUND.scr & ~2), "SGIs"),
    "no FIQ trap": (replace(SOUND, scr=SOUND.scr & ~4), "SGIs"),
    "late start": (replace(SOUND, runs=SOUND.runs[1:]), "starts at 0x0"),
    "gap": (replace(SOUND, runs=SOUND.runs[:2] + SOUND.runs[3:]), f"starts at {BUS.end:#x}"),
    "out of order": (replace(SOUND, runs=SOUND.runs[::-1]), "starts at 0x0"),
    "short table": (replace(SOUND, runs=SOUND.runs[:-1]), "end at 0x10000000000"),
    "long table": (replace(SOUND, gpccr=GPCCR - 1), "end at 0x1000000000,"),
    "reserved GPI": (marked(0, 13), "13 at 0x0"),
    "page after": (marked(MEMORY.end, gpt.REALM), f"write {MEMORY.end:#x}"),
    "page before": (marked(MEMORY.base - PAGE, gpt.NON_SECURE), f"write {MEMORY.base - PAGE:#x}"),
    "page zero": (marked(0, gpt.ANY), "write 0x0"),
    "memory in any space": (marked(MEMORY.end - PAGE, gpt.ANY), f"any at {MEMORY.end - PAGE:#x}"),
    "non-secure bus": (marked(BUS.base, gpt.NON_SECURE), f"non-secure at {BUS.base:#x}"),
    "secure memory": (marked(MEMORY.base, gpt.SECURE), f"secure at {MEMORY.base:#x}"),
}


@pytest.mark.parametrize(("state", "words"), FLAWS.values(), ids=FLAWS)
def test_each_flaw_is_named(state, words):
    (reason,) = reasons(state)
    assert reason.rule == "isolation.filter"
    assert "core 2" in reason.message
    assert words in reason.message


@pytest.mark.parametrize("gpi", [gpt.NO_ACCESS, gpt.SECURE, gpt.ROOT])
def test_foreign_granules_that_the_guest_cannot_reach(gpi):
    assert not reasons(marked(MEMORY.end, gpi))


@pytest.mark.parametrize("read_only", [False, True])
def test_a_reachable_device_must_be_claimed_as_writable(read_only):
    resources = Resources(OWNED.cores, OWNED.memory, (*OWNED.devices, Device("uart", UART, read_only)))
    found = reasons(marked(UART.base, gpt.ANY), resources)
    assert ["write 0x9000000" in reason.message for reason in found] == [True] * read_only


@pytest.mark.parametrize(("bits", "cores_open"), [(32, 0), (40, 0), (41, 2), (52, 2)])
def test_the_table_must_cover_the_machine(bits, cores_open):
    found = reasons(SOUND, address_bits=bits)
    assert ["write 0x10000000000" in reason.message for reason in found] == [True] * cores_open


@pytest.mark.parametrize(
    ("address", "size", "spaces"),
    [
        (MEMORY.end - 8, 8, {"realm"}),
        (MEMORY.end - 4, 8, set()),
        (0, 8, {"realm", "non-secure"}),
        (PAGE - 4, 8, {"non-secure"}),
        ((1 << 40) - 4, 8, set()),
        (1 << 40, 8, {"non-secure"}),
    ],
)
def test_allows(address, size, spaces):
    state = marked(0, gpt.ANY, state=marked(PAGE, gpt.NON_SECURE))
    assert {space for space in ("realm", "non-secure") if gpt.allows(state, address, size, space)} == spaces


def test_a_table_is_accepted_exactly_when_every_access_is_as_claimed():
    draw, writable, verdicts = random.Random(5), Spans([MEMORY, BUS]), set()
    pages = [edge + step for span in (MEMORY, BUS) for edge in (span.base, span.end) for step in (-PAGE, 0)]
    for _ in range(300):
        state = SOUND
        for page in draw.sample(pages, 2):
            state = marked(page, draw.choice(list(gpt.GPI_NAMES)), state=state)
        exact = all(
            gpt.allows(state, page, PAGE, "realm") == (page in MEMORY or page in BUS)
            and not gpt.allows(state, page, PAGE, "non-secure")
            for page in pages
        )
        assert exact == (not list(gpt.find_flaws(state, OWNED, writable, 40)))
        verdicts.add(exact)
    assert verdicts == {True, False}


def test_the_commands(slicecheck, tmp_path):
    attester = SliceAttester(OWNED, confine=confining_gpt)
    (tmp_path / "token").write_bytes(attester.token())
    (tmp_path / "key").write_text(attester.device.public.point.hex())

    def run(line):
        return slicecheck(*line.split(), cwd=tmp_path)

    assert "- base: 0x81000000, size: 0x1000000, gpi: realm\n" in run("inspect --strict token").stdout
    claims = json.loads(run("inspect token --format json").stdout)["results"][0]["details"]["claims"]
    assert claims["guest"]["slice"]["filters"][0]["runs"][0]["gpi"] == "root"
    assert "address_bits = 40\n" in run("policy init token --key key").stdout
    measure = "measure --key key --image a=token --firmware b=token --memory 0:1G --address-bits"
    assert "address_bits = 44\n" in run(f"{measure} 44").stdout
    refused = run(f"{measure} 0")
    assert (refused.returncode, "from 32 to 56" in refused.stderr) == (2, True)
