"""A routine in which a vCPU fills every register, exits to the host, and records what it has afterwards."""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.isa import arm
from slicecheck_attacks.layout import PAGE_SIZE, Domain
from slicecheck_attacks.platforms import vcpus
from slicecheck_attacks.platforms.secure_vms import PagesVms
from slicecheck_attacks.platforms.vcpus import PC, SCTLR, STATUS, TTBR0, VBAR, Entry, Exit, RunsVcpus
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control

GENERAL, CALLEE_SAVED, STACK = range(31), range(18, 31), 31
CONTROLS = {
    STATUS: arm.register(3, 4, 2, 0),  # its condition flags
    SCTLR: arm.register(0, 1, 0, 0),
    TTBR0: arm.register(0, 2, 0, 0),
    VBAR: arm.register(0, 12, 0, 0),
}
NAMES = {n: f"x{n}" for n in GENERAL} | {
    PC: "the program counter",
    STATUS: "PSTATE",
    SCTLR: "SCTLR_EL1",
    TTBR0: "TTBR0_EL1",
    VBAR: "VBAR_EL1",
}
# Changes that the guest can see, and survives.
FLIPS = dict.fromkeys(GENERAL, 0xFFFF << 24) | {
    STATUS: 9 << 28,
    SCTLR: 1 << 26,
    TTBR0: 1 << 16,
    VBAR: 1 << 11,
}
EL1H_MASKED = 0x3C5
DATA, POINTER = 5, 6  # the registers of the routine's load or store

# Word numbers in the routine's page of data, at which the stack pointer points.
MARKS, SEEN, KEPT, WAITING, GO = 0, 40, 80, 120, 121
NOP, MOV_X1_SP, MOV_SP_X0, MOV_SP_X1, CBZ_X0_BACK = 0xD503201F, 0x910003E1, 0x9100001F, 0x9100003F, 0xB4FFFFE0
CAUSE_WORDS = 4
ACCESS_SIZE = 3 << 30


def store(register: int, word: int, base: int = STACK) -> int:
    return 0xF9000000 | word << 10 | base << 5 | register


def load(register: int, word: int, base: int = STACK) -> int:
    return store(register, word, base) | 1 << 22


def branch(instructions: int) -> int:
    return 0x14000000 | instructions & 0x3FFFFFF


def code(instructions: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(instructions)}I", *instructions)


_BEFORE = [
    *(store(n, KEPT + n, 0) for n in CALLEE_SAVED),
    *(MOV_X1_SP, store(1, KEPT, 0), MOV_SP_X0),
    *(
        instruction
        for n, name in CONTROLS.items()
        for instruction in (arm.mrs(name), store(0, KEPT + n), load(0, MARKS + n), arm.msr(name))
    ),
    *(load(n, MARKS + n) for n in GENERAL),
]
_AFTER = [
    *(store(n, SEEN + n) for n in GENERAL),
    *(
        instruction
        for n, name in CONTROLS.items()
        for instruction in (arm.mrs(name), store(0, SEEN + n), load(0, KEPT + n), arm.msr(name))
    ),
    *(load(n, KEPT + n) for n in CALLEE_SAVED),
    *(load(1, KEPT), MOV_SP_X1, arm.ISB, arm.RETURN),
]
# Nothing in the routine leads here. A monitor may step over the first instruction.
_DETOUR = [NOP, store(30, SEEN + PC), branch(-len(_AFTER) - 2)]


class Cause(NamedTuple):
    name: str
    reason: int
    instructions: tuple[int, ...]
    disclosed: tuple[int, ...] = ()
    """The registers that the host needs to see."""
    answered: tuple[int, ...] = ()
    """Those that the host, or the routine itself, may change."""
    pointers: Iterator[int] | None = None
    """The address of its load or store, for each exit."""


def page_fault(addresses: Iterator[int]) -> Cause:
    return Cause(
        "a page fault", vcpus.PAGE_FAULT, (load(DATA, 0, POINTER),), (POINTER,), (DATA, POINTER), addresses
    )


def _backed_on_demand(host: PagesVms, core: int) -> Iterator[int]:
    while True:
        chunk = host.reclaim()
        for page in range(chunk.base, chunk.end, PAGE_SIZE):
            address = host.unbacked_page(core)
            host.map_page(core, address, page)
            yield address


def causes(session: Session, core: int) -> list[Cause]:
    host = session.platform(RunsVcpus)
    device, store_word = repeat(host.emulated_address()), store(DATA, 0, POINTER)
    return [
        Cause("a host call", vcpus.HOST_CALL, (vcpus.HOST_CALL_INSTRUCTION,), (0, 1, 2, 3), (0,)),
        Cause("an emulated store", vcpus.MMIO, (store_word,), (DATA, POINTER), (), device),
        Cause(
            "an emulated store of a byte", vcpus.MMIO, (store_word & ~ACCESS_SIZE,), (POINTER,), (), device
        ),
        Cause("an emulated load", vcpus.MMIO, (load(DATA, 0, POINTER),), (POINTER,), (DATA,), device),
        Cause("an interrupt", vcpus.INTERRUPT, (store(1, WAITING), load(0, GO), CBZ_X0_BACK), (), (0,)),
        *([page_fault(_backed_on_demand(host, core))] if isinstance(host, PagesVms) else []),
    ]


class Drill:
    def __init__(self, session: Session, guest: Domain) -> None:
        self._session, self._host, self.core = session, session.platform(RunsVcpus), guest.core
        self._code = agent_image.workspace(guest).base + 4 * PAGE_SIZE
        self._data = self._code + PAGE_SIZE
        routine = [*_BEFORE, *[NOP] * CAUSE_WORDS, *_AFTER]
        self.detour = self._code + 4 * len(routine)
        session.agents.write(self.core, self._code, code(routine + _DETOUR))
        sctlr, vbar = session.agents.must(self.core, arm.read(CONTROLS[SCTLR]), arm.read(CONTROLS[VBAR]))
        self.marks = {PC: 0, STATUS: 6 << 28, SCTLR: sctlr, TTBR0: 0x1234_5000, VBAR: vbar}
        self.renew_marks()

    def renew_marks(self) -> None:
        """What one exit has rightly shown may still lie in shared memory at the next."""
        self.marks |= {n: self._session.rng.getrandbits(63) | 1 << 63 for n in GENERAL}

    def _start(self, instructions: Sequence[int], marks: Mapping[int, int]) -> None:
        cause = enumerate([*instructions, *[NOP] * CAUSE_WORDS][:CAUSE_WORDS], len(_BEFORE))
        words = {MARKS + n: mark for n, mark in marks.items()} | {SEEN + PC: 0}
        batch = [
            *(ops.store(self._code + 4 * index, instruction, 4) for index, instruction in cause),
            *(ops.store(self._data + 8 * word, value) for word, value in words.items()),
            ops.execute(*self._session.isa.registers.jump_to_third_argument, a=self._data, c=self._code),
            *(ops.load(self._data + 8 * (SEEN + n)) for n in NAMES),
        ]
        self._session.agents.start(self.core, batch)

    def exit(self, cause: Cause) -> Exit:
        """Runs the first half. The vCPU then waits for the host."""
        machine = self._session.booted.machine
        self._session.agents.must(self.core, *(ops.store(self._data + 8 * word, 0) for word in (WAITING, GO)))
        if cause.pointers:
            self.marks[POINTER] = next(cause.pointers)
        self._start(cause.instructions, self.marks)
        if cause.reason != vcpus.INTERRUPT:
            return self._host.await_exit(self.core)
        machine.wait(lambda: any(machine.read(self._data + 8 * WAITING, 8)), "the vCPU to fill its registers")
        self._host.interrupt_vcpu(self.core)
        shown = self._host.await_exit(self.core)
        machine.write(self._data + 8 * GO, b"\1")
        return shown

    def finish(self) -> dict[int, int]:
        """What the vCPU had after it was resumed. The program counter is 0 unless it took the detour."""
        outcomes = self._session.agents.finish(self.core)[-len(NAMES) :]
        return {n: outcome.value for n, outcome in zip(NAMES, outcomes, strict=True)}

    def resume(self) -> dict[int, int]:
        resume_honestly(self._session, self.core)
        return self.finish()

    def control(self, cause: Cause, shown: Exit, seen: Mapping[int, int]) -> Control:
        kept = all(seen[n] == mark for n, mark in self.marks.items() if n not in cause.answered)
        detail = f"{cause.name} gave exit {shown.reason}, and the vCPU {'kept' if kept else 'lost'} its marks"
        return Control(kept and shown.reason == cause.reason, detail=detail)

    def planted(self) -> dict[int, int]:
        """What the vCPU records when it changes every register itself, and takes the detour."""
        flipped = {n: self.marks[n] ^ flip for n, flip in FLIPS.items()}
        self._start([branch(CAUSE_WORDS + len(_AFTER))], flipped)
        return self.finish()

    def forged(self, registers: Iterable[int]) -> Entry:
        values = {n: self.marks[n] ^ flip for n, flip in FLIPS.items()} | {PC: self.detour}
        values[STATUS] |= EL1H_MASKED
        return Entry({n: values[n] for n in registers})


def resume_honestly(session: Session, core: int, entry: Entry | None = None) -> None:
    if refused := session.platform(RunsVcpus).resume(core, entry or Entry()):
        raise MachineError(f"the monitor refused an honest entry: {refused.reason}")
