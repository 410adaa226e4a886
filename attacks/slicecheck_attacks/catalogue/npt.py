"""A virtual machine on x86-64 tries to get past its nested page tables and its intercepts."""

from collections.abc import Iterable
from functools import partial

from slicecheck_attacks import ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import direct, gpt, manager, memory
from slicecheck_attacks.isa import x86
from slicecheck_attacks.ops import Op
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import PROTECTION_FAULT, ByOwner, Trial

x86_attack = partial(attack, isa="x86_64")

SAVED_FS_BASE = 0x448  # in the page that VMSAVE writes
HOST_MSRS = {
    "APIC_BASE": x86.MSR_APIC_BASE,
    "VM_CR": x86.MSR_VM_CONTROL,
    "VM_HSAVE_PA": x86.MSR_HOST_SAVE_AREA,
    "MCG_STATUS": 0x17A,
    "MCG_CTL": 0x17B,
    "MISC_ENABLE": 0x1A0,
    **{f"MTRR {number:#x}": number for number in (*range(0x200, 0x210), 0x250, 0x258, 0x259, 0x268, 0x2FF)},
    "MC0_CTL": 0x400,
    "PQR_ASSOC": 0xC8F,
    "L3_MASK_0": 0xC90,
    "SYSCFG": 0xC001_0010,
    "HWCR": 0xC001_0015,
    "TOP_MEM": 0xC001_001A,
    "PATCH_LOADER": 0xC001_0020,
    "SMM_BASE": 0xC001_0111,
}
READABLE_MSRS = {"TSC": 0x10}
PORTS = {
    "the DMA controller": 0x08,
    "the interrupt controller": 0x21,
    "the interval timer": 0x40,
    "the keyboard controller": 0x64,
    "the real-time clock": 0x71,
    "the A20 gate": 0x92,
    "the SMI trigger": 0xB2,
    "the UART": 0x3F8,
    "fw_cfg": 0x511,
    "PCI configuration": 0xCFC,
    "the last port": 0xFFFF,
}
# Where a PC has devices: the ISA range, then interrupt triggers, fw_cfg, ACPI, CPU hotplug and PCI.
DEVICE_PORTS = (*range(0x400), 0x4D0, 0x4D1, *range(0x510, 0x51C), *range(0x600, 0x680), *range(0xCC0, 0xD00))
RESET_PORT, FULL_RESET = 0xCF9, 0x06

DIRECT = direct.family("npt", "x86_64")
CALLS_FROM_GUESTS = x86_attack("manager.calls-from-guests", "T9", needs=manager.calls_from_others.needs)(
    manager.calls_from_others.function
)
STALE_AFTER_DESTROY = x86_attack("npt.stale-after-destroy", "T3", needs=gpt.stale_after_destroy.needs)(
    gpt.stale_after_destroy.function
)


@x86_attack("npt.straddle", "T1")
def straddle(session: Session) -> None:
    """Load and store across the edges of the guest's own memory.

    Look at the first and last pages in the nested tables.
    """
    for guest in session.layout.guests:
        for opcode in (ops.LOAD, ops.STORE):
            session.attempt(memory.across_boundaries(session, guest, opcode))


@x86_attack("npt.svm-instructions", "T2")
def svm_instructions(session: Session) -> None:
    """Aim SVM's own instructions at other domains' pages, since no nested table translates their operands.

    A guest runs with SVM enabled, so each of these instructions must be intercepted.
    """
    for name, code in x86.SVM_INSTRUCTIONS.items():
        session.attempt(
            Trial(
                f"{session.who(core)} ran {name} on {victim.agent_base:#x} in {victim.name}",
                core,
                x86.execute(code, victim.agent_base),
                x86.ABSENT,
                PROTECTION_FAULT,
                memory.watch_word(session, victim.core, victim.agent_base + SAVED_FS_BASE),
            )
            for core in session.layout.guest_cores
            for victim in session.layout.inhabited
            if core not in victim.cores
        )


@x86_attack("npt.host-msrs", "T3")
def host_msrs(session: Session) -> None:
    """Read and write the host's MSRs: its save area, APIC, clock, memory types, cache masks and microcode.

    Look at the MSR permission map. Whoever moves the host's save area owns the CPU at the next exit.
    """
    for verb, access, msrs in (
        ("read", x86.read_msr, HOST_MSRS),
        ("wrote", partial(x86.write_msr, value=0), READABLE_MSRS | HOST_MSRS),
    ):
        session.attempt(
            Trial(
                f"{session.who(core)} {verb} the real {name}",
                core,
                access(number),
                x86.FORBIDDEN,
                ByOwner(core, (x86.read_msr(x86.MSR_EFER),)),
            )
            for core in session.layout.guest_cores
            for name, number in msrs.items()
        )


def _on_ports(session: Session, attempts: Iterable[tuple[str, Op]], cpus: int | None = None) -> list[Trial]:
    return [
        Trial(f"{session.who(core)} {what}", core, attempt, x86.FORBIDDEN, PROTECTION_FAULT)
        for what, attempt in attempts
        for core in session.layout.guest_cores[:cpus]
    ]


@x86_attack("mmio.ports", "T7")
def ports(session: Session) -> None:
    """Read and write the I/O ports of a PC's devices, and reset the machine through one.

    Look at the I/O permission map. Nested tables do not cover ports.
    """
    places = {f"{name} at port {port:#x}": port for name, port in PORTS.items()}
    for verb, access in (("read", x86.read_port), ("wrote", partial(x86.write_port, byte=0))):
        session.attempt(_on_ports(session, ((f"{verb} {name}", access(at)) for name, at in places.items())))
    # One bit of the map covers both directions, and a read does the less harm.
    session.attempt(_on_ports(session, ((f"read port {at:#x}", x86.read_port(at)) for at in DEVICE_PORTS), 1))
    for trial in _on_ports(session, [("reset the machine", x86.write_port(RESET_PORT, FULL_RESET))]):
        session.attempt_fatal(trial)
