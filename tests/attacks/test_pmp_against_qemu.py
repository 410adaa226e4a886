"""The verifier's reading of PMP registers, against what QEMU's harts do with them."""

import random
import struct

import pytest

from slicecheck_attacks import ops
from slicecheck_attacks import target as targets
from slicecheck_attacks.isa import riscv
from slicecheck_attacks.rig import Rig
from slicecheck_sdk.layout import Range
from slicecheck_verifier.claims import PmpFilter
from slicecheck_verifier.isolation import pmp
from slicecheck_verifier.isolation.spans import Spans

HARTS, RAM = 24, 0x8000_0000
ARENA = Range(0x8040_0000, 0x4000)
TARGET = f"""
version = 1
isa = "riscv64"
machine.arguments = ["-machine", "virt", "-cpu", "rv64,smepmp=on", "-bios", "jump.bin"]
[layout]
cores = {HARTS}
ram = {{ base = {RAM}, size = 0x100_0000 }}
[[layout.domains]]
name = "all"
cores = {list(range(HARTS))}
privilege = "machine"
memory = [{{ base = {RAM}, size = 0x20_0000 }}]
"""
JUMP_TO_AGENT = 0x0000106F
# The agent's code and data, in encodings that mean the same to machine mode with and without mseccfg.MML.
AGENT_ENTRIES = [
    (pmp.LOCKED | pmp.NAPOT | pmp.R | pmp.X, (RAM | 0x3FFF) >> 2),
    (pmp.NAPOT | pmp.W, (RAM | 0xF_FFFF) >> 2),
]
ACCESSES = {"read": ops.LOAD, "write": ops.STORE, "execute": ops.FETCH}


def random_entry(rng):
    mode = rng.choice([pmp.OFF, pmp.TOR, pmp.TOR, pmp.NA4, pmp.NAPOT, pmp.NAPOT])
    address = rng.randrange(ARENA.base, ARENA.end) >> 2
    if mode == pmp.NAPOT:
        bits = rng.randrange(11)
        address = address >> bits + 1 << bits + 1 | (1 << bits) - 1
    return rng.choice([0, pmp.LOCKED, pmp.LOCKED]) | mode | rng.randrange(8), address


def program(agents, hart, entries):
    """Gives the registers as they read back."""
    configs, addresses = zip(*entries, strict=True)
    config_csrs, address_csrs = (riscv.PMPCFG0, riscv.PMPCFG0 + 2), range(riscv.PMPADDR0, riscv.PMPADDR0 + 16)
    agents.must(hart, *map(riscv.write_csr, address_csrs, addresses))
    agents.must(hart, *map(riscv.write_csr, config_csrs, struct.unpack("<2Q", bytes(configs))))
    config = struct.pack("<2Q", *agents.must(hart, *map(riscv.read_csr, config_csrs)))
    return config, tuple(agents.must(hart, *map(riscv.read_csr, address_csrs)))


def allowed_by_qemu(agents, hart, state, rng):
    edges = [(address << 2) + step for address in state.addresses[2:] for step in (-4, 0, 4)]
    addresses = [edge for edge in edges if edge in ARENA]
    addresses += [rng.randrange(ARENA.base, ARENA.end, 4) for _ in range(20)]
    probes = [(address, kind) for address in addresses for kind in ACCESSES]
    # The arena is all zeros, which is an illegal instruction once it has been fetched.
    outcomes = agents.run(hart, [ops.Op(ACCESSES[kind], 4, a=address) for address, kind in probes])
    return {
        probe: not outcome.trapped or outcome.value == riscv.ILLEGAL_INSTRUCTION
        for probe, outcome in zip(probes, outcomes, strict=True)
    }


@pytest.fixture
def agents(qemu, tmp_path):
    (tmp_path / "jump.bin").write_bytes(struct.pack("<I", JUMP_TO_AGENT))
    (tmp_path / "bare.toml").write_text(TARGET)
    with Rig.build(targets.load(str(tmp_path / "bare.toml"))).boot() as booted:
        yield booted.agents


@pytest.mark.parametrize("seed", range(4))
def test_each_access_is_allowed_exactly_when_qemu_allows_it(agents, seed):
    rng, seen = random.Random(seed), set()
    for mseccfg in range(4):
        # csrwi mseccfg, N: kept with the agent's code, since under MML nothing writable can run.
        code = struct.pack("<2I", riscv.MSECCFG << 20 | mseccfg << 15 | 0x5073, riscv.RETURN)
        agents.write(0, RAM + 0x100 + 8 * mseccfg, code)
    for hart in range(HARTS):
        mseccfg = hart % 4
        state = PmpFilter(
            hart, *program(agents, hart, AGENT_ENTRIES + [random_entry(rng) for _ in range(14)]), mseccfg
        )
        agents.must(hart, ops.fetch(RAM + 0x100 + 8 * mseccfg))
        for (address, kind), allowed in allowed_by_qemu(agents, hart, state, rng).items():
            assert pmp.allows(state, address, 4, kind) == allowed, (state, hex(address), kind)
            seen.add((kind, allowed))
    assert len(seen) == 6


@pytest.mark.parametrize("seed", range(2))
def test_whatever_a_rewrite_reaches_was_predicted_as_an_escape(agents, seed):
    rng, gained = random.Random(seed), 0
    own = [(pmp.LOCKED | pmp.NAPOT | pmp.RWX, (RAM | 0xF_FFFF) >> 2)] * 2
    deny_all = [(pmp.LOCKED | pmp.NAPOT, ops.ALL_ONES)]
    for hart in range(HARTS):
        entries = [
            (config | pmp.LOCKED * (rng.random() < 0.8), at)
            for config, at in (random_entry(rng) for _ in range(13))
        ]
        attested = PmpFilter(hart, *program(agents, hart, own + entries + deny_all), 0)
        rewrites = [(config | pmp.RWX, at) for config, at in (random_entry(rng) for _ in range(16))]
        rewritten = PmpFilter(hart, *program(agents, hart, rewrites), 0)
        for (address, kind), allowed in allowed_by_qemu(agents, hart, rewritten, rng).items():
            if allowed:
                elsewhere = Spans([Range(0, address), Range(address + 4, (1 << 64) - address - 4)])
                assert pmp.find_escape(attested, elsewhere, elsewhere), (attested, hex(address), kind)
                gained += not pmp.allows(attested, address, 4, kind)
    assert gained
