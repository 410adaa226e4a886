"""The PMP evaluator: known loader mistakes, and a search that plays the guest against it."""

import random

import pytest

from slicecheck_sdk.layout import Range
from slicecheck_verifier.claims import PmpFilter
from slicecheck_verifier.isolation.pmp import MML, MMWP, RLB, allows, find_escape
from slicecheck_verifier.isolation.spans import Spans

BASE, SIZE, MTIME = 0x8100_0000, 1 << 24, 0x200_BFF8
END = BASE + SIZE
READABLE, WRITABLE = Spans([Range(BASE, SIZE), Range(MTIME, 8)]), Spans([Range(BASE, SIZE)])
ONES = 2**64 - 1
MEMORY, CLOCK, DENY = (0x9F, (BASE + SIZE // 2 - 1) >> 2), (0x99, MTIME >> 2), (0x98, ONES)


def state(*entries, mseccfg=0):
    return PmpFilter(1, bytes(config for config, _ in entries), tuple(at for _, at in entries), mseccfg)


CONFINED = {
    "NAPOT": state(MEMORY, CLOCK, DENY),
    "TOR": state((0x88, BASE >> 2), (0x8F, END >> 2), DENY),
    "no mseccfg": state(MEMORY, DENY, mseccfg=None),
    "54-bit pmpaddr": state(MEMORY, (0x98, 2**54 - 1)),
    "grant after the deny-all": state(MEMORY, DENY, (0x9F, ONES), (0, 0)),
    "MMWP with every entry locked": state(MEMORY, *[(0x80, 0)] * 15, mseccfg=MMWP),
    "wide grant behind denials": state((0x88, BASE >> 2), (0x80, END >> 2), (0x88, ONES), (0x9F, 2**54 - 1)),
}
ESCAPES = {
    "no lock bit": (state((0x1F, MEMORY[1]), DENY), 0, "entry 0 is not locked"),
    "no final deny": (state(MEMORY, *[(0x80, 0)] * 15), 0, "no locked entry"),
    "final deny of 4 GiB": (state(MEMORY, (0x98, 2**29 - 1)), 1 << 32, "no locked entry"),
    "unlocked earlier entry": (state((0x18, 0), MEMORY, DENY), 0, "entry 0 is not locked"),
    "one page too large": (state((0x88, BASE >> 2), (0x8F, END + 0x1000 >> 2), DENY), END, "entry 1 grants"),
    "writable clock": (state(MEMORY, (0x9B, MTIME >> 2), DENY), MTIME, "entry 1 grants"),
    "execute-only elsewhere": (state(MEMORY, (0x94, END >> 2), DENY), END, "entry 1 grants"),
    "RLB left set": (state(MEMORY, DENY, mseccfg=RLB), 0, "RLB"),
    "MMWP with a spare entry": (state(MEMORY, *[(0x80, 0)] * 14, (0, 0), mseccfg=MMWP), 0, "entry 15 is not"),
    "MMWP with entries left out": (state(MEMORY, mseccfg=MMWP), 0, "only 1 entries"),
    "MML without MMWP": (state(*[(0x80, 0)] * 16, mseccfg=MML), 0, "no locked entry"),
    "unlocked TOR base": (
        state((0, 0x81FF_FFFC >> 2), (0x8F, END >> 2), DENY),
        0x8000_0000,
        "entry 0 is not",
    ),
    "unlocked aligned TOR base": (state((0, BASE >> 2), (0x8F, END >> 2), DENY), 0, "entry 0 is not"),
    "TOR with a top of zero": (state((0x8F, 0), DENY), 0, "empty TOR"),
}


@pytest.mark.parametrize("registers", CONFINED.values(), ids=CONFINED)
def test_confined(registers):
    assert find_escape(registers, READABLE, WRITABLE) is None


@pytest.mark.parametrize(("registers", "address", "cause"), ESCAPES.values(), ids=ESCAPES)
def test_escape(registers, address, cause):
    escape = find_escape(registers, READABLE, WRITABLE)
    assert escape.address == address
    assert cause in escape.cause


def test_access_across_a_boundary_fails_even_where_both_sides_allow_it():
    registers = state((0x13, 0x100 >> 2))
    assert allows(registers, 0x100, 4, "read")
    assert allows(registers, 0x104, 4, "read")
    assert not allows(registers, 0x100, 8, "read")


def test_machine_mode_lockdown_table():
    # Smepmp's truth table for M-mode, by L, R, W, X counting up from 0000.
    table = ["", "", "rw", "rw", "", "", "", "", "", "e", "e", "re", "r", "re", "rw", "r"]
    for row, expected in enumerate(table):
        config = 0x18 | (row & 8) << 4 | row >> 2 & 1 | row & 2 | (row & 1) << 2
        registers = state((config, ONES), mseccfg=MML)
        assert "".join(k[0] for k in ("read", "write", "execute") if allows(registers, 0, 4, k)) == expected


def rewrites(registers):
    """States that the guest can reach by changing one entry, with MML set or left alone."""
    entries = list(zip(registers.config, registers.addresses, strict=True))
    for mseccfg in {registers.mseccfg, registers.mseccfg | MML}:
        yield state(*entries, mseccfg=mseccfg)
        for index, (config, address) in enumerate(entries):
            frozen = index + 1 < len(entries) and entries[index + 1][0] & 0x98 == 0x88
            for mode in () if config & 0x80 else (0x08, 0x10, 0x18):
                entry = (mode | 0x06, address if frozen else ONES)
                yield state(*entries[:index], entry, *entries[index + 1 :], mseccfg=mseccfg)


def test_no_rewrite_gets_out_of_a_filter_judged_confining():
    chance = random.Random(1)
    confined = 0
    for _ in range(1500):
        entries = [
            (chance.randrange(32) | chance.choice([0x80, 0x80, 0x80, 0]), chance.randrange(16))
            for _ in range(chance.randint(1, 4))
        ]
        registers = state(*entries, DENY, mseccfg=chance.choice([0, MML, MMWP]))
        owned = Range(4 * chance.randrange(4), 4 * chance.randint(8, 16))
        if find_escape(registers, Spans([owned]), Spans([owned])):
            continue
        confined += 1
        outside = [address for address in range(0, 160, 4) if address not in owned]
        for reached in rewrites(registers):
            for kind in ("read", "write", "execute"):
                assert not any(allows(reached, address, 4, kind) for address in outside), registers
    assert 200 < confined < 1300
