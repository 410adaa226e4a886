"""Builds the agent. No mutant can reach its source."""

from slicecheck_attacks import agent_image
from slicecheck_attacks.build import toolchain
from slicecheck_attacks.errors import TargetError
from slicecheck_attacks.isa import Isa
from slicecheck_attacks.target import Target

ROOM = agent_image.WORKSPACE_OFFSET - agent_image.CODE_OFFSET
UART_DRIVERS = {"riscv": "baremetal/uart_16550.c", "arm": "baremetal/uart_pl011.c"}


def configured_for(target: Target, privilege: str) -> bytes:
    """The agent as this target runs it."""
    machine, uart = target.file.machine, target.agents_uart
    code = build(target.isa, privilege, machine.transport)
    return agent_image.configured(code, machine.timer_hz, uart.base if uart else 0)


def build(isa: Isa, privilege: str, transport: str = "mailbox") -> bytes:
    """A flat image that runs at any page-aligned address."""
    main_loop = ["agent/mailbox.c"]
    if transport == "serial":
        if isa.folder not in UART_DRIVERS:
            raise TargetError(f'the agent on {isa.name} has no UART driver: use transport = "mailbox"')
        main_loop = ["agent/serial.c", "agent/line.c", f"agent/{isa.folder}/translation.c"]
        main_loop.append(UART_DRIVERS[isa.folder])
    units = [
        *(f"agent/{isa.folder}/{name}" for name in ("entry.S", "arch.c")),
        *("agent/interpret.c", *main_loop, "sdk/slice_guest.c", "baremetal/string.c"),
    ]
    sources = toolchain.read_folder(toolchain.HARNESS / "agent", "agent/")
    flags = (f"-DPRIVILEGE_{privilege.upper().replace('-', '_')}", "-fno-jump-tables", *isa.agent_flags)
    return toolchain.program(isa, f"agent-{privilege}", sources, units, 0, ROOM, flags).read_bytes()
