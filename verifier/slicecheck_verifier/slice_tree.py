"""The device tree that a host hands to a slice."""

from collections.abc import Mapping

from slicecheck_sdk.layout import ADDRESS_LIMIT, Range, Resources
from slicecheck_verifier.devicetree import Node, Tree, cells, flatten, strings, wide_cells

# A policy pins the names of images, so the tenant and not the host decides which kind of tree is right.
SBI_IMAGE, INITRAMFS_IMAGE = "opensbi", "initramfs"

# No token attests these, so the host may not choose them: it could take away the guest's entropy (Zkr).
ISA = "rv64imafdc_zicsr_zifencei_zkr_sstc"
TIMER_HZ, UART_HZ = 10_000_000, 3_686_400

MAX_HARTS = 64
SOFTWARE_INTERRUPT, TIMER_INTERRUPT = 3, 7


class UnbootableError(ValueError):
    """No tree can describe these resources to OpenSBI."""


def describe(resources: Resources, command_line: str, images: Mapping[str, Range] | None = None) -> bytes:
    """A flattened tree that lists exactly these resources. `images` says where each image is loaded."""
    return flatten(tree_of(resources, command_line, images))


def tree_of(resources: Resources, command_line: str, images: Mapping[str, Range] | None = None) -> Tree:
    def located(window: Range, **texts: str) -> Node:
        properties = {key: strings(text) for key, text in texts.items()}
        return Node({**properties, "reg": wide_cells(window.base, window.size)})

    cpus = Node({"#address-cells": cells(1), "#size-cells": cells(0)})
    for core in resources.cores:
        cpus.children[f"cpu@{core:x}"] = Node({"device_type": strings("cpu"), "reg": cells(core)})
    root = Node(
        {"#address-cells": cells(2), "#size-cells": cells(2), "compatible": strings("slicecheck,slice")},
        {"chosen": Node({"bootargs": strings(command_line)}), "cpus": cpus},
    )
    for window in resources.memory:
        root.children[f"memory@{window.base:x}"] = located(window, device_type="memory")
    for device in resources.devices:
        node = located(device.window, compatible=f"slicecheck,{device.name}")
        root.children[f"{device.name}@{device.window.base:x}"] = node
    if images and SBI_IMAGE in images:
        _add_harts(cpus, resources)
        _add_timer_and_interrupts(root, resources)
        _add_console(root, resources)
        if initramfs := images.get(INITRAMFS_IMAGE):
            if initramfs.end == ADDRESS_LIMIT:
                raise UnbootableError("the end of the initramfs does not fit in 64 bits")
            root.children["chosen"].properties |= {
                "linux,initrd-start": wide_cells(initramfs.base),
                "linux,initrd-end": wide_cells(initramfs.end),
            }
    return Tree(root, boot_cpu=min(resources.cores, default=0))


def _harts(resources: Resources) -> range:
    """OpenSBI finds a hart's registers by counting from hart 0, so lower harts are listed too."""
    count = max(resources.cores, default=0) + 1
    if count > MAX_HARTS:
        raise UnbootableError(f"a slice that runs OpenSBI needs cores below {MAX_HARTS}")
    return range(count)


def _phandle(hart: int) -> int:
    return hart + 1


def _add_harts(cpus: Node, resources: Resources) -> None:
    cpus.properties["timebase-frequency"] = cells(TIMER_HZ)
    for hart in _harts(resources):
        cpu = cpus.children.setdefault(
            f"cpu@{hart:x}", Node({"device_type": strings("cpu"), "reg": cells(hart)})
        )
        cpu.properties |= {
            "compatible": strings("riscv"),
            "status": strings("okay" if hart in resources.cores else "disabled"),
            "riscv,isa": strings(ISA),
            "mmu-type": strings("riscv,sv39"),
        }
        cpu.children["interrupt-controller"] = Node(
            {
                "compatible": strings("riscv,cpu-intc"),
                "interrupt-controller": b"",
                "#interrupt-cells": cells(1),
                "phandle": cells(_phandle(hart)),
            }
        )


def _bank(resources: Resources, name: str, size: int) -> tuple[int, int]:
    """The base and size of the array in which each of the slice's cores has its attested register."""
    windows = {(device.core, device.window) for device in resources.devices if device.name == name}
    bases = {window.base - (core or 0) * size for core, window in windows}
    whole = {(core, window.size) for core, window in windows} == {(core, size) for core in resources.cores}
    if not whole or len(bases) != 1 or min(bases) < 0:
        raise UnbootableError(f"a slice that runs OpenSBI needs each core's own {name}, all in one array")
    return min(bases), size * len(_harts(resources))


def _add_timer_and_interrupts(root: Node, resources: Resources) -> None:
    clocks = [device.window for device in resources.devices if device.name == "mtime"]
    if len(clocks) != 1:
        raise UnbootableError("a slice that runs OpenSBI needs one mtime")
    for name, interrupt, registers in (
        ("mswi", SOFTWARE_INTERRUPT, _bank(resources, "msip", 4)),
        ("mtimer", TIMER_INTERRUPT, (clocks[0].base, clocks[0].size, *_bank(resources, "mtimecmp", 8))),
    ):
        wires = b"".join(cells(_phandle(hart), interrupt) for hart in _harts(resources))
        properties = {"compatible": strings(f"riscv,aclint-{name}"), "reg": wide_cells(*registers)}
        root.children[f"aclint-{name}"] = Node({**properties, "interrupts-extended": wires})


def _add_console(root: Node, resources: Resources) -> None:
    for device in resources.devices:
        if device.name == "uart":
            name = f"uart@{device.window.base:x}"
            root.children[name].properties |= {
                "compatible": strings("slicecheck,uart", "ns16550a"),
                "clock-frequency": cells(UART_HZ),
            }
            root.children["chosen"].properties["stdout-path"] = strings(f"/{name}")
