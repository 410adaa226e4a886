"""The machine that a device tree describes: its RAM, harts and devices."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from slicecheck_attacks.layout import MAX_CORES, PAGE_SIZE, Hardware
from slicecheck_attacks.platforms.opensbi_bindings import compatible, harts, number
from slicecheck_sdk.layout import Range
from slicecheck_verifier.devicetree import DeviceTreeError, Node

MAX_DEVICES = 1024
KINDS = {
    "sifive,test0": "power",
    "qemu,fw-cfg-mmio": "fw-cfg",
    "virtio,mmio": "virtio-mmio",
    "riscv,aplic": "aplic",
    "riscv,iommu": "iommu",
    "pci-host-ecam-generic": "pci-config",
    "riscv,plic0": "plic",
}
# Options of QEMU's virt board, by a device that only they give it. A later one outranks an earlier.
VIRT_OPTIONS = {
    "riscv,aplic": ("aia", "aplic"),
    "riscv,imsics": ("aia", "aplic-imsic"),
    "riscv,aclint-mtimer": ("aclint", "on"),
    "riscv,iommu": ("iommu-sys", "on"),
}
CLINT_MTIMECMP, CLINT_MTIME = 0x4000, 0xBFF8
MACHINE_EXTERNAL_INTERRUPT = 11


class Device(NamedTuple):
    """One range of registers in the tree, and what attacks know in it."""

    place: Range
    hardware: list[Hardware]


class Board(NamedTuple):
    cores: int
    ram: Range
    timer_hz: int
    devices: list[Device]


def as_name(text: str) -> str:
    return re.sub(r"[^\w@.,+/-]", "_", text)[:48]


def read(root: Node) -> Board:
    cpus = harts(root)
    if not cpus or max(cpus) >= MAX_CORES:
        raise DeviceTreeError(f"/cpus must list harts, with ids below {MAX_CORES}")
    banks, devices = [], []
    for name, node, places in _mapped(root, [(Range(0, 1 << 64), 0)]):
        if node.texts("device_type") == ["memory"]:
            banks += places
        else:
            devices += [
                _device(as_name(name), node, index, place, cpus) for index, place in enumerate(places)
            ]
    if len(devices) > MAX_DEVICES:
        raise DeviceTreeError(f"it has more devices than the limit of {MAX_DEVICES}")
    if not banks:
        raise DeviceTreeError("it has no memory node")
    ram = Range(min(banks).base, sum(bank.size for bank in banks))
    if max(banks).end != ram.end:
        raise DeviceTreeError("its memory is not one unbroken range, which the harness needs")
    timer_hz = number(root.children["cpus"], "timebase-frequency")
    if not timer_hz:
        raise DeviceTreeError("/cpus has no timebase-frequency")
    return Board(max(cpus) + 1, ram, timer_hz, sorted(devices, key=lambda device: device.place))


def virt_machine(root: Node) -> str | None:
    """The -machine argument that gives QEMU's virt board these devices. None for any other board."""
    if "riscv-virtio" not in root.texts("compatible"):
        return None
    options = dict(option for name, option in VIRT_OPTIONS.items() if any(compatible(root, name)))
    for imsic in compatible(root, "riscv,imsics"):
        if bits := number(imsic, "riscv,guest-index-bits"):
            options["aia-guests"] = str((1 << min(bits, 8)) - 1)
    return ",".join(["virt", *map("=".join, options.items())])


def _mapped(bus: Node, windows: list[tuple[Range, int]]) -> Iterator[tuple[str, Node, list[Range]]]:
    """Nodes with their physical ranges. Each window is a range of the bus, and what to add to it."""

    def physical(address: int, size: int) -> list[Range]:
        return [Range(address + shift, size) for window, shift in windows if size and address in window][:1]

    for name, node in bus.children.items():
        if name in ("cpus", "reserved-memory") or node.texts("device_type") == ["cpu"]:
            continue
        yield name, node, [place for entry in bus.registers(node) for place in physical(*entry)]
        if "ranges" in node.properties and node.texts("device_type") != ["pci"]:
            inner = [
                (Range(child, size), place.base - child)
                for child, parent, size in bus.windows(node)
                for place in physical(parent, size)
            ]
            yield from _mapped(node, inner if node.properties["ranges"] else windows)


def _device(name: str, node: Node, index: int, place: Range, cpus: dict[int, Node]) -> Device:
    models = set(node.texts("compatible"))
    name += f".{index}" if index else ""

    def per_core(kind: str, size: int, offset: int = 0) -> Hardware:
        if _served(node, cpus) != sorted(cpus):
            raise DeviceTreeError(
                f"{name} does not serve every hart in order; several sockets are not supported"
            )
        return Hardware(f"{kind}@{place.base + offset:x}", kind, place.base + offset, size, "core")

    def mtime(offset: int = 0) -> Hardware:
        return Hardware(f"mtime@{place.base + offset:x}", "mtime", place.base + offset, 8)

    if models & {"riscv,clint0", "sifive,clint0"}:
        hardware = [per_core("msip", 4), per_core("mtimecmp", 8, CLINT_MTIMECMP), mtime(CLINT_MTIME)]
    elif "riscv,aclint-mtimer" in models:
        is_clock = index == 0 and len(node.numbers("reg")) > 4
        hardware = [mtime() if is_clock else per_core("mtimecmp", 8)]
    elif "riscv,aclint-mswi" in models:
        hardware = [per_core("msip", 4)]
    elif "riscv,aclint-sswi" in models:
        hardware = [per_core("sswi", 4)]
    elif "riscv,imsics" in models:
        level = "m" if MACHINE_EXTERNAL_INTERRUPT in node.numbers("interrupts-extended")[1::2] else "s"
        hardware = [per_core(f"imsic-{level}", PAGE_SIZE << min(number(node, "riscv,guest-index-bits"), 8))]
    else:
        kind = next((kind for model, kind in KINDS.items() if model in models), "other")
        hardware = [Hardware(name if "@" in name else f"{name}@{place.base:x}", kind, place.base, place.size)]
    return Device(place, hardware)


def _served(node: Node, cpus: dict[int, Node]) -> list[int | None]:
    """The harts that an interrupt controller has registers for, in the order of those registers."""
    by_handle = {number(child, "phandle"): h for h, cpu in cpus.items() for child in cpu.children.values()}
    return list(dict.fromkeys(map(by_handle.get, node.numbers("interrupts-extended")[::2])))
