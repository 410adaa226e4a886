"""AArch64's syndromes, registers and instruction encodings, for an agent at EL2 or EL1."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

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


MPIDR = register(0, 0, 0, 5)
SCTLR, HCR, CPTR, VBAR = (
    register(4, 1, 0, 0),
    register(4, 1, 1, 0),
    register(4, 1, 1, 2),
    register(4, 12, 0, 0),
)
TTBR0, TCR, MAIR = register(4, 2, 0, 0), register(4, 2, 0, 2), register(4, 10, 2, 0)
ICC_DIR, ICC_SGI1R, ICC_ASGI1R, ICC_SGI0R = (register(0, 12, 11, op2) for op2 in (1, 5, 6, 7))
ICC_IAR1, ICC_EOIR1, ICC_CTLR = (register(0, 12, 12, op2) for op2 in (0, 1, 4))
ICC_PMR = register(0, 4, 6, 0)
COUNTER, FAR, MDSCR = register(3, 14, 0, 2), register(4, 6, 0, 0), register(0, 0, 2, 2, op0=2)

NO_INTERRUPT, VIRTUAL_TIMER = 1023, 27
EL1_PRIVILEGES = ("secure-el1", "realm-el1")
CPACR, CNTV_CTL, CNTV_CVAL = register(0, 1, 0, 2), register(3, 14, 3, 1), register(3, 14, 3, 2)


def at_el1(name: int) -> int:
    """EL1's counterpart of a register of EL2."""
    return name & ~register(7, 0, 0, 0, op0=2)


def own(name: int, privilege: str | None) -> int:
    """A register of EL2, or its counterpart for an agent at EL1."""
    return at_el1(name) if privilege in EL1_PRIVILEGES else name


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
_FMOV_TO_UPPER, _FMOV_FROM_UPPER = 0x9EAF0000, 0x9EAE0000
SCTLR_OFF, SCTLR_ON = 0x30C50830, 0x30C51835
TCR_39_BITS_TO_48, MAIR_NORMAL = 0x80853519, 0xFF
TCR_EL1_39_BITS_TO_48, TLBI_VMALLE1, NO_EL0 = 0x5_8080_3519, 0xD508871F, ~0x40
BLOCK, NON_SECURE = 0x741, 1 << 5
_AND_X0_X1, _ORR_X0_X2 = 0x8A010000, 0xAA020000
# The agent depends on these. Each has the bits that make no difference to it, and those that it needs.
_CONTROLS = (
    ("SCTLR_EL2", SCTLR, 1 << 12, SCTLR_OFF),
    ("HCR_EL2", HCR, 0x7F_E000, 1 << 31),
    ("CPTR_EL2", CPTR, 1 << 30 | 1 << 20, 0),
)
_EL1_CONTROLS = (
    ("SCTLR_EL1", at_el1(SCTLR), 1 << 12, SCTLR_OFF),
    ("CPACR_EL1", CPACR, 1 << 28, 3 << 20),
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


def send_sgi(core: int, sgi: int, through: int = ICC_SGI1R) -> Op:
    """On QEMU's board, which has 16 cores in a cluster. Gives zero."""
    return ops.execute(msr(through, 1), b=sgi << 24 | core // 16 << 16 | 1 << core % 16)


def _gigapage(address: int, non_secure: bool) -> int:
    return address & -GIGAPAGE | BLOCK | NON_SECURE * non_secure


def _translation(privilege: str, control: int, invalidate: int, entry_mask: int = -1) -> Translation:
    mair, tcr, ttbr0, sctlr = (own(name, privilege) for name in (MAIR, TCR, TTBR0, SCTLR))
    return Translation(
        lambda address, non_secure: _gigapage(address, non_secure) & entry_mask,
        lambda root: (
            ops.execute(msr(mair, 0), msr(tcr, 1), msr(ttbr0, 2), a=MAIR_NORMAL, b=control, c=root),
            ops.execute(invalidate, msr(sctlr), ISB, a=SCTLR_ON),
        ),
        (ops.execute(msr(sctlr), ISB, invalidate, a=SCTLR_OFF),),
    )


# A write of a lower half clears the upper one, so the lower halves come first.
FLOATING_POINT = [
    Register(label.format(number), ops.execute(move_out | number << 5), ops.execute(move_in | number))
    for label, move_out, move_in in (
        ("d{}", _FMOV_FROM_D, _FMOV_TO_D),
        ("v{}.d[1]", _FMOV_FROM_UPPER, _FMOV_TO_UPPER),
    )
    for number in range(32)
]


def _candidates(controls: tuple[tuple[str, int, int, int], ...], vectors: int) -> Iterator[Register]:
    needed_as_they_are = {vectors, *(name for _, name, _, _ in controls)}
    for op1, crn, crm, op2 in itertools.product(
        (0, 2, 3, 4), (0, 1, 2, 3, 4, 5, 6, 7, 10, 12, 13, 14), range(14), range(8)
    ):
        name = register(op1, crn, crm, op2)
        allocated = (crm == 0 if crn == 0 else op1 != 2) and (crm <= 4 or (op1, crn) in ((4, 12), (4, 14)))
        process_state = crn == 4 and crm in (2, 3) and op1 != 4
        if allocated and not process_state and name not in needed_as_they_are:
            yield Register(f"S3_{op1}_C{crn}_C{crm}_{op2}", read(name), write(name, 0))
    for label, name, harmless, needed in controls:
        marking = ops.execute(_AND_X0_X1, _ORR_X0_X2, msr(name), b=harmless, c=needed)
        yield Register(label, read(name), marking)
    breakpoints = ((0, 0, crm, op2, 2) for crm in range(16) for op2 in range(4, 8))
    counters = ((3, crn, crm, op2, 3) for crn, crm in _COUNTER_BANKS for op2 in range(8))
    for op1, crn, crm, op2, op0 in (*breakpoints, *counters, *_OTHER_STATE):
        name = register(op1, crn, crm, op2, op0)
        yield Register(f"S{op0}_{op1}_C{crn}_C{crm}_{op2}", read(name), write(name, 0))
    yield from FLOATING_POINT


_AT_EL2 = Isa(
    name="aarch64",
    folder="arm",
    core_noun="core",
    emulator="qemu-system-aarch64",
    privileges=("normal-el2", "secure-el2", "realm-el2", *EL1_PRIVILEGES),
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
    translation=_translation("normal-el2", TCR_39_BITS_TO_48, TLBI_ALLE2),
    registers=Registers(
        (),
        partial(_candidates, _CONTROLS, VBAR),
        "S3_4_C13_C0_2",
        tuple(range(4, 31)),
        lambda number: _MOV_FROM_X1 | number,
        (_BR_X2,),
    ),
)
_AT_EL1 = replace(
    _AT_EL2,
    # What EL0 may write, EL1 may not run.
    translation=_translation("realm-el1", TCR_EL1_39_BITS_TO_48, TLBI_VMALLE1, NO_EL0),
    registers=_AT_EL2.registers._replace(
        candidates=partial(_candidates, _EL1_CONTROLS, at_el1(VBAR)), scratch="S3_0_C13_C0_4"
    ),
)
AARCH64 = replace(_AT_EL2, lower_levels=dict.fromkeys(EL1_PRIVILEGES, _AT_EL1))
