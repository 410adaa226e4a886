"""Builds the agent. No mutant can reach its source."""

from slicecheck_attacks import agent_image
from slicecheck_attacks.build import toolchain
from slicecheck_attacks.isa import Isa

ROOM = agent_image.WORKSPACE_OFFSET - agent_image.CODE_OFFSET


def build(isa: Isa, privilege: str) -> bytes:
    """A flat image that runs at any page-aligned address."""
    units = [
        *(f"agent/{isa.folder}/{name}" for name in ("entry.S", "arch.c")),
        *("agent/interpret.c", "agent/mailbox.c", "sdk/slice_guest.c", "baremetal/string.c"),
    ]
    sources = toolchain.read_folder(toolchain.HARNESS / "agent", "agent/")
    flags = (f"-DPRIVILEGE_{privilege.upper().replace('-', '_')}", "-fno-jump-tables", "-mno-relax")
    return toolchain.program(isa, f"agent-{privilege}", sources, units, 0, ROOM, flags).read_bytes()
