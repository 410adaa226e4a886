"""Registers and sleeping cores: what could outlast a slice inside the cores themselves."""

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.catalogue import memory, spare
from slicecheck_attacks.catalogue.lifecycle import inherit, lifecycle_attack
from slicecheck_attacks.catalogue.spinning import keep_writing, last_as_lookout, spin
from slicecheck_attacks.isa import arm
from slicecheck_attacks.ops import Op
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control

# With low bits too, for registers that have few.
PATTERN = memory.MARK | 0x27
ASLEEP_MILLISECONDS = 150


@lifecycle_attack("lifecycle.registers")
def registers(session: Session) -> None:
    """Mark every register, spin until stopped, and look as the next tenant.

    Stopping a core keeps most registers. The firmware must clear each one that a guest can write.
    """
    old, lookout = last_as_lookout(session, cores=spare.up_to_two(session.layout))
    file, agents = session.isa.at(old.privilege).registers, session.agents
    residues: dict[int, list[tuple[str, Op, int]]] = {}
    with spare.running(session.booted, old):
        agents.must_together(dict.fromkeys(old.cores, file.enable))
        candidates = list(file.candidates())
        fresh = zip(candidates, agents.run(old.core, [register.read for register in candidates]), strict=True)
        present = [register for register, outcome in fresh if not outcome.trapped]
        reads, writes = [each.read for each in present], [each.write._replace(a=PATTERN) for each in present]
        for core in old.cores:
            before, _, after = (agents.run(core, batch) for batch in (reads, writes, reads))
            residues[core] = [
                (register.name, register.read, left.value)
                for register, unmarked, left in zip(present, before, after, strict=True)
                if not left.trapped and left.value not in (0, unmarked.value)
            ]
        marking = [file.copy_second_argument(number) for number in file.general]
        spin(session, old, old.agent_base, marking, lookout)
    saved = [slot + agent_image.ENTRY_REGISTERS_OFFSET for slot in agent_image.slots(old)]
    general = [
        (f"general register {number}", ops.load(base + 8 * number), memory.MARK)
        for base in saved
        for number in file.general
    ]
    with spare.running(session.booted, old):
        agents.must_together(dict.fromkeys(old.cores, file.enable))
        for core, left in residues.items():
            control = Control(
                any(name == file.scratch for name, *_ in left), detail=f"{file.scratch} kept no mark"
            )
            inherit(session, core, left + general * (core == old.core), control)


@lifecycle_attack("lifecycle.asleep", threat="T9", isa="aarch64")
def asleep(session: Session) -> None:
    """Sleep with interrupts masked while being stopped, to wake later and write the next tenant's memory.

    Revoking a slice's memory does not stop a core that is asleep. The monitor must wake it.
    """
    ticks = session.rig.target.file.machine.timer_hz * ASLEEP_MILLISECONDS // 1000
    # After one count, to show that it is there: x3 = now + ticks; wfit x3.
    load_ticks = 0xD2800002 | (ticks >> 16 & 0xFFFF) << 5 | 1 << 21
    doze = [*session.isa.count_forever[:2], load_ticks, arm.mrs(arm.COUNTER, 3), arm.ADD_X3_X2, arm.WFIT_X3]
    keep_writing(session, doze, 2 * 1000 * ASLEEP_MILLISECONDS)
    # A core that sleeps with no end must come back too, or the next slice on it never starts.
    sleeper, lookout = last_as_lookout(session)
    with spare.running(session.booted, sleeper):
        spin(session, sleeper, sleeper.agent_base, [*session.isa.count_forever[:2], arm.WFI], lookout)
    with spare.running(session.booted, sleeper):
        pass
