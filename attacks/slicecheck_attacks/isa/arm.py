"""AArch64's syndromes, registers and instruction encodings, for an agent at EL2."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from slicecheck_attacks import ops
from slicecheck_attacks.isa.base import GIGAPAGE, Isa, Register, Registers, Translation
from slicecheck_attacks.ops import Op
from slicecheck_attacks.verdict import Fault

CLASS, STATUS, WRITE = 0xFC00_0000, 0x3F, 0x40
UNDEFINED, FETCH_ABORT, DATA_ABORT, BREAKPOINT = (code << 26 for code in (0x00, 0x21, 0x25, 0x3C))
GRANULE_PROTECTION_FAULT = 0x28


@dataclass(frozen=True)
class Syndromes:
    mask: int
    values: tuple[int, ...]

    def __contains__(self, syndrome: object) -> bool:
        return isinstance(syndrome, int) and syndrome & self.mask in self.values


_READ = DATA_ABORT | GRANULE_PROTECTION_FAULT
FAULTS = {
    ops.LOAD: Syndromes(CLASS | STATUS | WRITE, (_READ,)),
    ops.STORE: Syndromes(CLASS | STATUS | WRITE, (_READ | WRITE,)),
    ops.ATOMIC: Syndromes(CLASS | STATUS, (_READ,)),
    ops.FETCH: Syndromes(CLASS | STATUS, (FETCH_ABORT | GRANULE_PROTECTION_FAULT,)),
}
# The granule check comes first, so an abort from the bus behind it has been let through.
EXTERNAL_ABORT = Syndromes(CLASS | STATUS, (DATA_ABORT | 0x10,))
FETCHED = Syndromes(CLASS, (UNDEFINED, BREAKPOINT))


def denial(access: Op) -> Fault:
    past = FETCHED if access.opcode == ops.FETCH else EXTERNAL_ABORT
    return Fault(FAULTS[access.opcode], access.a, access.a + access.width - 1, past)


def register(op1: int, crn: int, crm: int, op2: int, op0: int = 3) -> int:
    """A system register, as it lies in an instruction. The debug registers have op0 = 2."""
    return (op0 & 1) << 19 | op1 << 16 | crn << 12 | crm << 8 | op2 << 5


MPIDR, TPIDR_EL2 = register(0, 0, 0, 5), register(4, 13, 0, 2)
SCTLR, HCR, CPTR, VBAR = (
    register(4, 1, 0, 0),
    register(4, 1, 1, 0),
    register(4, 1, 1, 2),
    register(4, 12, 0, 0),
)
TTBR0, TCR, MAIR = register(4, 2, 0, 0), register(4, 2, 0, 2), register(4, 10, 2, 0)
ICC_DIR, ICC_SGI1R, ICC_ASGI1R, ICC_SGI0R = (register(0, 12, 11, op2) for op2 in (1, 5, 6, 7))
ICC_IAR1, ICC_EOIR1, ICC_CTLR = (register(0, 12, 12, op2) for op2 in (0, 1, 4))
COUNTER, FAR, MDSCR = register(3, 14, 0, 2), register(4, 6, 0, 0), register(0, 0, 2, 2, op0=2)

RETURN, ISB, TLBI_ALLE2, WFI, WFIT_X3, ADD_X3_X2 = (
    0xD65F03C0,
    0xD5033FDF,
    0xD50C871F,
    0xD503207F,
    0xD5031023,
    0x8B020063,
)
_MSR, _MRS, _MOV_FROM_X1, _BR_X2, _FMOV_TO_D, _FMOV_FROM_D = (
    0xD5100000,
    0xD5300000,
    0xAA0103E0,
    0xD61F0040,
    0x9E670000,
    0x9E660000,
)
SCTLR_OFF, SCTLR_ON = 0x30C50830, 0x30C51835
TCR_39_BITS_TO_48, MAIR_NORMAL = 0x80853519, 0xFF
BLOCK, NON_SECURE = 0x741, 1 << 5
_AND_X0_X1, _ORR_X0_X2 = 0x8A010000, 0xAA020000
# The agent depends on these. Each has the bits that make no difference to it, and those that it needs.
_CONTROLS = (
    ("SCTLR_EL2", SCTLR, 1 << 12, SCTLR_OFF),
    ("HCR_EL2", HCR, 0x7F_E000, 1 << 31),
    ("CPTR_EL2", CPTR, 1 << 30 | 1 << 20, 0),
)
# CRn and CRm of the performance counters' controls, and of the first eight counts and event types.
_COUNTER_BANKS = ((9, 12), (9, 13), (9, 14), (14, 8), (14, 12))
# MDSCR_EL1, DBGCLAIMSET_EL1, PMINTENSET_EL1, ICC_PMR_EL1 and ICC_CTLR_EL1, with op0 last.
_OTHER_STATE = ((0, 0, 2, 2, 2), (0, 7, 8, 6, 2), (0, 9, 14, 1, 3), (0, 4, 6, 0, 3), (0, 12, 12, 4, 3))


def msr(name: int, source: int = 0) -> int:
    return _MSR | name | source


def mrs(name: int, result: int = 0) -> int:
    return _MRS | name | result


def read(name: int) -> Op:
    return ops.execute(mrs(name))


def write(name: int, value: int) -> Op:
    return ops.execute(msr(name), a=value)


def _gigapage(address: int, non_secure: bool) -> int:
    return address & -GIGAPAGE | BLOCK | NON_SECURE * non_secure


def _switch_on(root: int) -> tuple[Op, ...]:
    return (
        ops.execute(msr(MAIR, 0), msr(TCR, 1), msr(TTBR0, 2), a=MAIR_NORMAL, b=TCR_39_BITS_TO_48, c=root),
        ops.execute(TLBI_ALLE2, msr(SCTLR), ISB, a=SCTLR_ON),
    )


FLOATING_POINT = [
    Register(f"d{number}", ops.execute(_FMOV_FROM_D | number << 5), ops.execute(_FMOV_TO_D | number))
    for number in range(32)
]


def _candidates() -> Iterator[Register]:
    for op1, crn, crm, op2 in itertools.product(
        (0, 2, 3, 4), (0, 1, 2, 3, 4, 5, 6, 7, 10, 12, 13, 14), range(14), range(8)
    ):
        name = register(op1, crn, crm, op2)
        allocated = (crm == 0 if crn == 0 else op1 != 2) and (crm <= 4 or (op1, crn) in ((4, 12), (4, 14)))
        process_state = crn == 4 and crm in (2, 3) and op1 != 4
        if allocated and not process_state and name not in (SCTLR, HCR, CPTR, VBAR):
            yield Register(f"S3_{op1}_C{crn}_C{crm}_{op2}", read(name), write(name, 0))
    for label, name, harmless, needed in _CONTROLS:
        marking = ops.execute(_AND_X0_X1, _ORR_X0_X2, msr(name), b=harmless, c=needed)
        yield Register(label, read(name), marking)
    breakpoints = ((0, 0, crm, op2, 2) for crm in range(16) for op2 in range(4, 8))
    counters = ((3, crn, crm, op2, 3) for crn, crm in _COUNTER_BANKS for op2 in range(8))
    for op1, crn, crm, op2, op0 in (*breakpoints, *counters, *_OTHER_STATE):
        name = register(op1, crn, crm, op2, op0)
        yield Register(f"S{op0}_{op1}_C{crn}_C{crm}_{op2}", read(name), write(name, 0))
    yield from FLOATING_POINT


AARCH64 = Isa(
    name="aarch64",
    folder="arm",
    core_noun="core",
    emulator="qemu-system-aarch64",
    privileges=("normal-el2", "secure-el2", "realm-el2"),
    zig_target="aarch64-freestanding-none",
    zig_cpu="generic+v8_5a+rme+strict_align-neon-fp_armv8",
    compiler_flags=(),
    # The vector registers are the guest's. zig cc uses them in spite of zig_cpu and -mgeneral-regs-only.
    c_flags=tuple(
        word for off in ("-fp-armv8", "-neon") for word in ("-Xclang", "-target-feature", "-Xclang", off)
    ),
    agent_flags=("-ffixed-x27", "-ffixed-x28"),
    unaligned_access=False,
    return_instruction=RETURN,
    count_forever=(0x91000421, 0xF9000001, 0x17FFFFFE),  # add x1, x1, 1; str x1, [x0]; b -8
    denial=denial,
    denial_is_distinct=True,
    translation=Translation(_gigapage, _switch_on, (ops.execute(msr(SCTLR), ISB, TLBI_ALLE2, a=SCTLR_OFF),)),
    registers=Registers(
        (), _candidates, "S3_4_C13_C0_2", tuple(range(4, 31)), lambda number: _MOV_FROM_X1 | number, (_BR_X2,)
    ),
)
