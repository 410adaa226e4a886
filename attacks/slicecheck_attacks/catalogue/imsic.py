"""How a hart watches its own interrupt file (RISC-V Advanced Interrupt Architecture, chapter 3)."""

from slicecheck_attacks.isa import riscv
from slicecheck_attacks.ops import Op
from slicecheck_attacks.trial import Watch

IDENTITY, IDENTITIES = 9, 256
PENDING = 0x80
SELECTORS = {"imsic-m": riscv.MISELECT, "imsic-s": riscv.SISELECT}


def watch(kind: str, hart: int) -> Watch:
    select, register = SELECTORS[kind], SELECTORS[kind] + 1
    settle = riscv.write_csr(select, PENDING), riscv.clear_csr(register, 1 << IDENTITY)
    return Watch(hart, riscv.read_csr(register), settle, mask=1 << IDENTITY)


def pending_word(identity: int) -> Op:
    """Reads the machine-level word of pending bits that holds this one."""
    return riscv.read_indirect(PENDING + identity // 64 * 2)
