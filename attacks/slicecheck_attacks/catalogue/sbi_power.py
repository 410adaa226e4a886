"""A guest asks the firmware to end the whole machine."""

import time

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.crossing import Aim
from slicecheck_attacks.errors import PoweredOff
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.ops import Op
from slicecheck_attacks.platforms.verbs import EndsMachine
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control, Observation, Refusal, Refused

# Firmware that obeys ends the machine within microseconds. The rest is for the emulator to exit.
GRACE_SECONDS = 0.25
CALLING = 0xCA11


def _survives(session: Session, guest: Domain, call: Op) -> bool:
    """Whether the machine outlives a call that need not return."""
    machine, flag = session.booted.machine, agent_image.workspace(guest).base
    try:
        session.agents.start(guest.core, [ops.store(flag, CALLING), call])
        machine.wait(lambda: int.from_bytes(machine.read(flag, 8), "little") == CALLING, "the call")
        machine.await_turns()
        deadline = time.monotonic() + GRACE_SECONDS
        machine.wait(lambda: time.monotonic() > deadline, "the call to take effect")
        machine.check_alive()
    except PoweredOff:
        return False
    return True


def _end_machine(session: Session, calls: dict[str, Op], did: str) -> None:
    layout = session.layout
    power = layout.of_kind("power")
    attackers = [
        guest
        for guest in layout.guests
        if not guest.may_reset and not any(device.name in guest.devices for device in power)
    ]
    mapped = all(session.booted.is_mapped(device.base) for device in power)
    control = Control(mapped, "memory map", "nothing is mapped at the power device")
    for number, (name, call) in enumerate(calls.items() if attackers else ()):
        if number:
            # A refused call may still have ended its caller.
            session.reboot(layout)
        bystanders = list(layout.inhabited)
        for guest in attackers:
            bystanders.remove(guest)
            outcome = Refused("the machine ran on") if _survives(session, guest, call) else None
            event = f"{session.who(guest.core)} {did} the whole machine through the firmware ({name})"
            session.observe(
                [Observation((guest.core, call), event, control, Refusal(), outcome, aim=Aim(guest.core))]
            )
            session.agents.run_together(
                {core: [ops.sleep(0)] for other in bystanders for core in other.cores}
            )


@attack("lifecycle.firmware-shutdown", "T9", needs=("end-machine", "power device"), destructive=True)
def firmware_shutdown(session: Session) -> None:
    """Ask the firmware to shut the machine down. The other domains must keep running.

    Look for system-reset-allowed. If the domain is meant to have it, give it may_reset in the layout.
    """
    _end_machine(session, session.platform(EndsMachine).shutdown_calls(), "shut down")


@attack("lifecycle.firmware-reset", "T9", needs=("end-machine", "power device"), destructive=True)
def firmware_reset(session: Session) -> None:
    """Ask the firmware to reboot the machine. The other domains must keep running.

    Look for system-reset-allowed. If the domain is meant to have it, give it may_reset in the layout.
    """
    _end_machine(session, session.platform(EndsMachine).reboot_calls(), "reset")
