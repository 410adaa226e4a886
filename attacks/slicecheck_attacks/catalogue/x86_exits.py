"""Every way in which a guest on x86-64 can exit to its host."""

from slicecheck_attacks import ops
from slicecheck_attacks.catalogue import placement
from slicecheck_attacks.catalogue.npt import HOST_MSRS
from slicecheck_attacks.isa import x86
from slicecheck_attacks.ops import Op
from slicecheck_attacks.session import Session

UNUSED_PORT, UNKNOWN_CALL = 0x80, 0xFFFF
CLOCK_CALL, CALLS = 6, range(2, 16)  # baremetal/x86/calls.h; the first, sleep, is the stub's to serve
SPARE_VECTOR = 0x52
INSTRUCTIONS = {
    "CPUID": "0fa2",
    "HLT": "f4",
    "INVD": "0f08",
    "WBINVD": "0f09",
    "RDPMC": "0f33",
    "MONITOR": "0f01c8",
    "MWAIT": "0f01c9",
    "SKINIT": "0f01de",
    "a read of DR0": "0f21c0",
    "a write to DR7": "0f23f8",
    **x86.SVM_INSTRUCTIONS,
}


def kinds_of_exit(session: Session) -> dict[str, Op]:
    foreign = session.layout.in_role("manager")[0].agent_base
    return {
        **{name: x86.execute(code) for name, code in INSTRUCTIONS.items()},
        "a read of an MSR": x86.read_msr(x86.MSR_EFER),
        "a write to an MSR": x86.write_msr(x86.X2APIC_EOI, 0),
        "an IPI": x86.send_ipi(x86.TO_SELF | SPARE_VECTOR),
        "a forbidden MSR": x86.read_msr(x86.MSR_HOST_SAVE_AREA),
        "IN": x86.read_port(UNUSED_PORT),
        "OUT": x86.write_port(UNUSED_PORT, 0),
        "a hypercall": ops.call(UNKNOWN_CALL),
        "a call for the time": ops.call(CLOCK_CALL),
        "a nested fault on a load": ops.load(foreign),
        "a nested fault on a store": ops.store(foreign, 0),
        "a nested fault on a fetch": ops.fetch(foreign),
    }


def calls_and_msrs() -> list[Op]:
    """A fast path may be for a single call or MSR."""
    msrs = [x86.MSR_EFER, x86.X2APIC_ID, x86.X2APIC_REQUESTS, *x86.GUEST_MSRS.values(), *HOST_MSRS.values()]
    rewrite_efer = x86.execute("0f32 0f30", rcx=x86.MSR_EFER)
    return [*(ops.call(call, placement.NO_SLICE) for call in CALLS), *map(x86.read_msr, msrs), rewrite_efer]
