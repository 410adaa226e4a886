"""The registers that an exception leaves as they are, so that a monitor must put them away itself."""

from collections.abc import Sequence

from slicecheck_attacks import ops
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.isa import arm
from slicecheck_attacks.isa.base import Register
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.ops import Op
from slicecheck_attacks.session import Session

FLOATING_POINT_ON = 3 << 20
# Low bits for the registers that have few. A timer that holds them is masked, and far from due.
ALWAYS_SET, TIMER_MASKED, WIDTH = 1 << 47 | 1 << 28 | 0x27, 2, 48
# The drill covers the first. By the others, a guest reaches the virtual GIC and a host the real one.
NOT_BANKED = {arm.read(name) for name in (arm.at_el1(arm.SCTLR), arm.ICC_PMR, arm.ICC_CTLR)}


def _writes(registers: Sequence[Register], values: Sequence[int]) -> list[Op]:
    return [register.write._replace(a=value) for register, value in zip(registers, values, strict=True)]


def overwrite(marks: dict[Register, int]) -> list[Op]:
    """Writes that give each register another value than its mark."""
    return _writes(list(marks), [~value % (1 << WIDTH) | TIMER_MASKED for value in marks.values()])


def _writable(session: Session, core: int, candidates: Sequence[Register]) -> dict[Register, int]:
    """Each that the guest can read and write, with its value."""
    read = zip(candidates, session.agents.run(core, [each.read for each in candidates]), strict=True)
    present = {register: outcome.value for register, outcome in read if not outcome.trapped}
    written = session.agents.run(core, _writes(list(present), list(present.values())))
    return {
        each: present[each] for each, outcome in zip(present, written, strict=True) if not outcome.trapped
    }


def mark(session: Session, guest: Domain) -> tuple[dict[Register, int], list[Op]]:
    """Tries every register that the guest may have. Gives the marks that stay, and writes that undo them."""
    core, file = guest.core, session.isa.at(guest.privilege).registers
    session.agents.must(core, arm.write(arm.CPACR, FLOATING_POINT_ON))
    before = _writable(session, core, [each for each in file.candidates() if each.read not in NOT_BANKED])
    registers, reads = list(before), [register.read for register in before]
    marking = _writes(registers, [session.rng.getrandbits(WIDTH) | ALWAYS_SET for _ in registers])
    first = session.agents.must(core, *marking, *reads)[len(marking) :]
    # A timer's count moves on, and the serial agent clears the callee-saved vector registers.
    _, *second = session.agents.must(core, ops.sleep(1), *reads)
    marks = {
        register: value
        for register, value, again in zip(registers, first, second, strict=True)
        if value == again and value not in (0, before[register])
    }
    if not any(register.name == file.scratch for register in marks):
        raise MachineError(f"{file.scratch} kept no mark")
    return marks, _writes(registers, list(before.values()))
