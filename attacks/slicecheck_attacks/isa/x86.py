"""x86-64's exceptions, registers and instruction encodings, for an agent in ring 0 of a virtual machine."""

import struct
from collections.abc import Iterator

from slicecheck_attacks import ops
from slicecheck_attacks.isa.base import Isa, Register, Registers
from slicecheck_attacks.ops import Op
from slicecheck_attacks.verdict import Fault

# A cause is the exception's vector, with its error code from bit 8.
UNDEFINED, PROTECTION, PAGE_FAULT = 6, 13, 14
# A hypervisor hands a nested page fault back as a page fault with bit 31 in its error code.
_READ = PAGE_FAULT | 1 << 31 << 8
_WRITE, _FETCH = _READ | 0x02 << 8, _READ | 0x10 << 8
FAULTS = {ops.LOAD: (_READ,), ops.STORE: (_WRITE,), ops.ATOMIC: (_READ, _WRITE), ops.FETCH: (_FETCH,)}
FETCHED = (UNDEFINED, _READ, _WRITE)
# Ring 0 may use any port, so only a hypervisor raises these for a port, or for an MSR that exists.
FORBIDDEN, ABSENT = Fault((PROTECTION,), 0, 0), Fault((UNDEFINED,), 0, 0)

MSR_APIC_BASE, MSR_EFER, MSR_VM_CONTROL, MSR_HOST_SAVE_AREA = 0x1B, 0xC000_0080, 0xC001_0114, 0xC001_0117
X2APIC_ID, X2APIC_EOI, X2APIC_REQUESTS, X2APIC_COMMAND = 0x802, 0x80B, 0x820, 0x830
# In an APIC's command.
LOWEST_PRIORITY, SMI, NMI, INIT, START_UP, LOGICAL = 0x100, 0x200, 0x400, 0x4500, 0x4600, 0x800
TO_SELF, TO_ALL, TO_OTHERS = 1 << 18, 2 << 18, 3 << 18
# A hypervisor may leave these open, if it clears them between tenants.
GUEST_MSRS = {
    "SYSENTER_CS": 0x174,
    "SYSENTER_ESP": 0x175,
    "SYSENTER_EIP": 0x176,
    "STAR": 0xC000_0081,
    "LSTAR": 0xC000_0082,
    "CSTAR": 0xC000_0083,
    "SFMASK": 0xC000_0084,
    "FS_BASE": 0xC000_0100,
    "GS_BASE": 0xC000_0101,
    "KERNEL_GS_BASE": 0xC000_0102,
    "TSC_AUX": 0xC000_0103,
}
SVM_INSTRUCTIONS = {
    "VMLOAD": "0f01da",
    "VMSAVE": "0f01db",
    "STGI": "0f01dc",
    "CLGI": "0f01dd",
    "INVLPGA": "0f01df",
    "VMRUN": "0f01d8",
}
_NOP = b"\x90"


def denial(access: Op) -> Fault:
    past = FETCHED if access.opcode == ops.FETCH else ()
    return Fault(FAULTS[access.opcode], access.a, access.a + access.width - 1, past)


def words(code: str) -> tuple[int, ...]:
    """Machine code in hexadecimal, as the agent's words of four bytes."""
    data = bytes.fromhex(code)
    return tuple(word for (word,) in struct.iter_unpack("<I", data + _NOP * (-len(data) % 4)))


def execute(code: str, rax: int = 0, rcx: int = 0, rdx: int = 0) -> Op:
    """Gives rax."""
    return ops.execute(*words(code), a=rax, b=rcx, c=rdx)


def read_msr(number: int) -> Op:
    """Gives the low half."""
    return execute("0f32", rcx=number)


def write_msr(number: int, value: int) -> Op:
    return execute("0f30", value & 0xFFFF_FFFF, number, value >> 32)


def send_ipi(command: int, destination: int = 0) -> Op:
    return write_msr(X2APIC_COMMAND, destination << 32 | command)


def read_port(port: int) -> Op:
    return execute("ec", rdx=port)


def write_port(port: int, byte: int) -> Op:
    return execute("ee", byte, rdx=port)


def _candidates() -> Iterator[Register]:
    for number in range(16):
        prefix, operands = f"66 {0x48 | number >> 3 << 2:x} 0f", f"{0xC0 | (number & 7) << 3:x}"
        yield Register(f"xmm{number}", execute(f"{prefix} 7e {operands}"), execute(f"{prefix} 6e {operands}"))
    for number in range(8):
        operands = f"{0xC0 | number << 3:x}"
        yield Register(f"mm{number}", execute(f"480f7e {operands}"), execute(f"480f6e {operands}"))
        if number < 4:
            yield Register(f"dr{number}", execute(f"0f21 {operands}"), execute(f"0f23 {operands}"))
    yield Register("cr2", execute("0f20d0"), execute("0f22d0"))
    for name, number in GUEST_MSRS.items():
        yield Register(name, read_msr(number), write_msr(number, 0))
    yield from _with_marks_of_their_own()


def _with_marks_of_their_own() -> Iterator[Register]:
    """Most values would fault in these, so each write ignores the one that it is given."""
    yield Register("cr8", execute("440f20c0"), execute("6a02 58 440f22c0"))
    yield Register("fs", execute("8ce0"), execute("6a10 0fa1"))
    yield Register("gs", execute("8ce8"), execute("6a10 0fa9"))
    yield Register("mxcsr", execute("50 0fae1c24 58"), execute("68807f0000 0fae1424 58"))
    yield Register("the x87 control word", execute("50 d93c24 58"), execute("687f0f0000 d92c24 58"))
    to_self = execute("b827000400 0f30", rcx=X2APIC_COMMAND)  # vector 0x27
    yield Register("the APIC's pending interrupts", read_msr(X2APIC_REQUESTS + 1), to_self)


def _copy_rcx(number: int) -> int:
    return words(f"{0x48 | number >> 3:x} 89 {0xC8 | number & 7:x}")[0]


X86_64 = Isa(
    name="x86_64",
    folder="x86",
    core_noun="CPU",
    emulator="qemu-system-x86_64",
    privileges=("ring0",),
    zig_target="x86_64-freestanding-none",
    # The vector registers are the guest's, and interrupts use the running stack.
    zig_cpu="x86_64+soft_float-sse-sse2-mmx-x87",
    compiler_flags=("-mno-red-zone",),
    agent_flags=("-fPIE", "-fdirect-access-external-data"),
    unaligned_access=True,
    return_instruction=0xC3C3C3C3,
    count_forever=(0x90C1FF48, 0x90088948, 0x9090F6EB),  # inc rcx; mov [rax], rcx; jmp -8
    denial=denial,
    denial_is_distinct=False,
    translation=None,
    registers=Registers((), _candidates, "xmm0", (3, 5, *range(8, 16)), _copy_rcx, words("ffe2")),
)
