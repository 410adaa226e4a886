"""What the harness must know about each instruction set."""

from slicecheck_attacks.isa import arm, riscv, x86
from slicecheck_attacks.isa.base import Isa

__all__ = ["ISAS", "Isa"]

ISAS = {isa.name: isa for isa in (riscv.RISCV64, arm.AARCH64, x86.X86_64)}
