"""The attacks, by family."""

import importlib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from types import ModuleType

from slicecheck_attacks.attack import Attack
from slicecheck_attacks.errors import TargetError

# Each family with the modules that hold its attacks. The slowest to run come first.
FAMILIES = {
    "dma": ("dma_sweep", "dma"),
    "lifecycle": (
        "lifecycle",
        "residue_devices",
        "residue",
        "residue_arm",
        "lifecycle_riscv",
        "sbi",
        "sbi_power",
    ),
    "state": (
        "vcpu_registers",
        "call_gate",
        "page_ownership",
        "kernel_image",
        "chunk_reuse",
        "shadow_io",
        "run_calls",
        "reclaimed_cores",
        "read_twice",
    ),
    "random": ("campaign",),
    "pmp": ("pmp", "sbi", "sbi_buffers"),
    "gpt": ("gpt_sweep", "gpt"),
    "npt": ("npt",),
    "ipi": ("ipi", "gic", "gic_shared", "sbi", "apic", "run_calls"),
    "mmio": ("mmio", "npt"),
    "manager": ("requests", "request_units", "request_images", "manager", "lifecycle", "npt"),
    "placement": ("placement", "guest_cpus", "stub_memory", "dedicated_cores"),
    "cache": ("cache",),
    "attest": ("attest", "residue_arm"),
}


def attacks_in(module: ModuleType) -> list[Attack]:
    values = (value if isinstance(value, list) else [value] for value in vars(module).values())
    return [value for some in values for value in some if isinstance(value, Attack)]


def select(globs: Sequence[str] = (), own: Sequence[Attack] = ()) -> list[Attack]:
    """The attacks that match any glob, or all of them. A family's name selects that family."""
    known = dict.fromkeys([*FAMILIES, *(attack.family for attack in own)])
    globs = [f"{glob}.*" if glob in known else glob for glob in globs] or ["*"]
    named = {glob.partition(".")[0] for glob in globs}
    # Some families are slow to import.
    families = [family for family in FAMILIES if family in named or not named <= set(known)]
    attacks = [
        attack
        for family in families
        for module in FAMILIES[family]
        for attack in attacks_in(importlib.import_module(f"{__name__}.{module}"))
        if attack.family == family
    ]
    attacks += own
    for glob in globs:
        if not any(fnmatchcase(attack.id, glob) for attack in attacks):
            raise TargetError(f"no attack matches {glob}; the families are {', '.join(known)}")
    return [attack for attack in attacks if any(fnmatchcase(attack.id, glob) for glob in globs)]
