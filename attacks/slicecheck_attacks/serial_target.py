"""Turns a target into one whose agents are reached over its UART."""

from msgspec.structs import replace

from slicecheck_attacks import platforms
from slicecheck_attacks.errors import TargetError
from slicecheck_attacks.layout import Hardware
from slicecheck_attacks.target import Target

QEMU_VIRT_UARTS = {
    "riscv": Hardware("uart", "uart", 0x1000_0000, 0x100),
    "arm": Hardware("uart", "uart", 0x900_0000, 0x1000),
}


def over_serial(target: Target) -> Target:
    """Every domain with an agent gets the layout's UART, or else QEMU's, and the driver asks for it."""
    file, layout = target.file, target.layout
    if target.isa.folder not in QEMU_VIRT_UARTS:
        raise TargetError(f"the agent on {target.isa.name} has no UART driver: leave out --transport")
    uart = replace(next(iter(layout.of_kind("uart")), QEMU_VIRT_UARTS[target.isa.folder]), shared=True)
    domains = tuple(
        replace(domain, devices=(*domain.devices, uart.name))
        if domain.cores and uart.name not in domain.devices
        else domain
        for domain in layout.domains
    )
    options = file.platform.options | platforms.driver_of(target).serial_options
    try:
        layout = replace(
            layout, domains=domains, devices=tuple((layout.hardware | {uart.name: uart}).values())
        )
        machine, platform = replace(file.machine, transport="serial"), replace(file.platform, options=options)
        return replace(target, file=replace(file, layout=layout, machine=machine, platform=platform))
    except ValueError as error:
        raise TargetError(f"{target.name}: {error}") from error
