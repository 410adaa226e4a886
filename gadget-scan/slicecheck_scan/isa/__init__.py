"""What each instruction set adds to the one analysis."""

from slicecheck_scan.isa import aarch64, riscv64, x86_64
from slicecheck_scan.isa.base import Isa
from slicecheck_scan.program import IsaName

ISAS: dict[IsaName, Isa] = {"x86-64": x86_64.ISA, "aarch64": aarch64.ISA, "riscv64": riscv64.ISA}
