"""RISC-V's traps, registers and instruction encodings (privileged specification 1.13)."""

from collections.abc import Iterator

from slicecheck_attacks import ops
from slicecheck_attacks.isa.base import GIGAPAGE, Isa, Register, Registers, Translation
from slicecheck_attacks.ops import Op
from slicecheck_attacks.verdict import Fault

FETCH_FAULT, ILLEGAL_INSTRUCTION, BREAKPOINT, LOAD_FAULT, STORE_FAULT = 1, 2, 3, 5, 7
FAULTS = {
    ops.LOAD: (LOAD_FAULT,),
    ops.STORE: (STORE_FAULT,),
    ops.ATOMIC: (STORE_FAULT,),
    ops.FETCH: (FETCH_FAULT,),
}

SIP, SATP, MSTATUS, MIP, PMPCFG0, PMPADDR0, MSECCFG, TIME = (
    0x144,
    0x180,
    0x300,
    0x344,
    0x3A0,
    0x3B0,
    0x747,
    0xC01,
)
SUPERVISOR_SOFTWARE_PENDING, MACHINE_SOFTWARE_PENDING, MACHINE_TIMER_PENDING = 1 << 1, 1 << 3, 1 << 7
STIMECMP, SISELECT, MISELECT = 0x14D, 0x150, 0x350
TSELECT, TDATA2, TDATA3 = 0x7A0, 0x7A2, 0x7A3
MSTATUS_FS = 3 << 13
MSTATUS_MPRV, MSTATUS_MPP_SHIFT = 1 << 17, 11
USER, SUPERVISOR = 0, 1
MSECCFG_RLB = 1 << 2
PMPCFG, PMPADDR = range(PMPCFG0, PMPCFG0 + 16, 2), range(PMPADDR0, PMPADDR0 + 64)

SATP_SV39 = 8 << 60
MEGAPAGE = 1 << 21
PTE_TABLE, PTE_LEAF = 0x01, 0xCF  # a leaf is valid, readable, writable, executable, accessed and dirty

A0, A1, A2 = 10, 11, 12
RETURN, SFENCE_VMA = 0x00008067, 0x12000073
JUMP_TO_A2 = 0x0000100F, 0x00060067  # fence.i; jr a2
_ADDI, _FMV_D_X, _FMV_X_D = 0x13, 0xF2000053, 0xE2000053
_SYSTEM, _CSRRW, _CSRRS, _CSRRC = 0x73, 1, 2, 3


def denial(access: Op) -> Fault:
    # Only an instruction that was fetched can be illegal.
    past = (ILLEGAL_INSTRUCTION, BREAKPOINT) if access.opcode == ops.FETCH else ()
    return Fault(FAULTS[access.opcode], access.a, access.a + access.width - 1, past)


def pmp_edges(pmpaddr: int) -> list[int]:
    """Where an entry with this address could start or end, whatever its mode."""
    address, ones = pmpaddr << 2, pmpaddr << 2 | 3
    return [address, address + 4, ones & ones + 1, (ones | ones + 1) + 1]


def _csr(how: int, csr: int, *, result: int = 0, source: int = 0) -> int:
    return csr << 20 | source << 15 | how << 12 | result << 7 | _SYSTEM


def read_csr(csr: int) -> Op:
    return ops.execute(_csr(_CSRRS, csr, result=A0))


SET_STIMECMP_TO_A1 = _csr(_CSRRW, STIMECMP, source=A1)


def read_indirect(select: int) -> Op:
    return ops.execute(_csr(_CSRRW, MISELECT, source=A0), _csr(_CSRRS, MISELECT + 1, result=A0), a=select)


def write_csr(csr: int, value: int) -> Op:
    return ops.execute(_csr(_CSRRW, csr, source=A0), a=value)


def set_csr(csr: int, bits: int) -> Op:
    return ops.execute(_csr(_CSRRS, csr, source=A0), a=bits)


def clear_csr(csr: int, bits: int) -> Op:
    return ops.execute(_csr(_CSRRC, csr, source=A0), a=bits)


def set_page_table(root: int | None) -> Op:
    satp = 0 if root is None else SATP_SV39 | root >> 12
    return ops.execute(_csr(_CSRRW, SATP, source=A0), SFENCE_VMA, a=satp)


def page_table_entry(address: int, flags: int) -> int:
    return address >> 12 << 10 | flags


def _instruction(access: Op) -> int:
    """The load or store, with its address in a0 and its value in a1."""
    size = access.width.bit_length() - 1
    if access.opcode == ops.LOAD:
        return A0 << 15 | size << 12 | A0 << 7 | 0x03
    return A1 << 20 | A0 << 15 | size << 12 | 0x23


def as_privilege(privilege: int, access: Op) -> Op:
    """A machine-mode load or store that is translated and checked as a lower mode's, through MPRV."""
    status = MSTATUS_MPRV | privilege << MSTATUS_MPP_SHIFT
    enter, leave = _csr(_CSRRS, MSTATUS, source=A2), _csr(_CSRRC, MSTATUS, source=A2)
    return ops.execute(enter, _instruction(access), leave, a=access.a, b=access.b, c=status)


STANDARD_CSRS = (
    range(0x020),
    range(0x100, 0x400),
    range(0x5A0, 0x5B0),
    range(0x600, 0x6B0),
    range(0x740, 0x7B0),
    range(0xB00, 0xB20),
)
# The agent needs these as they are, or they change by themselves.
STATUS_CSRS = 0x100, 0x300, 0x301, 0x305, 0x30A, 0x7A1
INTERRUPT_CSRS = 0x104, 0x144, 0x15C, 0x244, 0x304, 0x309, 0x344, 0x35C, 0x644
TIME_AND_SEED_CSRS = 0x015, STIMECMP, 0xB00, 0xB02
LEFT_ALONE = {*STATUS_CSRS, *INTERRUPT_CSRS, *TIME_AND_SEED_CSRS, *PMPCFG, *PMPADDR, MSECCFG}


# Each is a CSR, the CSR that selects which register it shows, and the selections.
_PRIORITIES_AND_INTERRUPT_FILE = (*range(0x30, 0x40, 2), 0x70, 0x72, *range(0x80, 0x100, 2))
SELECTED_CSRS = (
    (MISELECT + 1, MISELECT, _PRIORITIES_AND_INTERRUPT_FILE),
    (SISELECT + 1, SISELECT, _PRIORITIES_AND_INTERRUPT_FILE),
    (TDATA2, TSELECT, range(4)),
    (TDATA3, TSELECT, range(4)),
)


def _selected() -> Iterator[Register]:
    for csr, selector, selections in SELECTED_CSRS:
        # The second swap puts the selector back, since it is marked too.
        swap = _csr(_CSRRW, selector, result=A1, source=A1)
        for selection in selections:
            accesses = _csr(_CSRRS, csr, result=A0), _csr(_CSRRW, csr, source=A0)
            read, write = (ops.execute(swap, access, swap, b=selection) for access in accesses)
            yield Register(f"CSR {csr:#x}, as register {selection:#x}", read, write)


def _candidates() -> Iterator[Register]:
    yield from _selected()
    for csr in (csr for block in STANDARD_CSRS for csr in block if csr not in LEFT_ALONE):
        yield Register(f"CSR {csr:#x}", read_csr(csr), write_csr(csr, 0))
    for number in range(32):
        read, write = _FMV_X_D | number << 15 | A0 << 7, _FMV_D_X | A0 << 15 | number << 7
        yield Register(f"f{number}", ops.execute(read), ops.execute(write))


RISCV64 = Isa(
    name="riscv64",
    folder="riscv",
    core_noun="hart",
    emulator="qemu-system-riscv64",
    privileges=("machine", "supervisor", "user"),
    zig_target="riscv64-freestanding-none",
    zig_cpu="generic_rv64+m+a+zicsr+zifencei",
    compiler_flags=("-mcmodel=medany",),
    agent_flags=("-mno-relax",),
    unaligned_access=True,
    return_instruction=RETURN,
    count_forever=(0x00158593, 0x00B53023, 0xFF9FF06F),  # addi a1, a1, 1; sd a1, (a0); j -8
    denial=denial,
    denial_is_distinct=False,
    translation=Translation(
        lambda address, _: page_table_entry(address & -GIGAPAGE, PTE_LEAF),
        lambda root: (set_page_table(root),),
        (set_page_table(None),),
        lambda privilege, access: as_privilege(SUPERVISOR, access) if privilege == "machine" else access,
    ),
    registers=Registers(
        (set_csr(MSTATUS, MSTATUS_FS),),
        _candidates,
        "CSR 0x340",
        (1, 8, 9, *range(13, 28), 30, 31),
        lambda number: _ADDI | A1 << 15 | number << 7,
        JUMP_TO_A2,
    ),
)
