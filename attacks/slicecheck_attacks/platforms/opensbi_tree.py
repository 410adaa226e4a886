"""Adds OpenSBI's domain nodes (its docs/domain_support.md) to the emulator's own device tree."""

import tomllib
from pathlib import Path

import msgspec

from slicecheck_attacks.build import cache
from slicecheck_attacks.errors import TargetError
from slicecheck_attacks.layout import Address, Core, Name, Table
from slicecheck_attacks.machines import qemu
from slicecheck_attacks.target import Target
from slicecheck_attacks.typed_files import read_text
from slicecheck_verifier import devicetree
from slicecheck_verifier.devicetree import Node, cells, strings, wide_cells

SUPERVISOR_MODE = 1


class Region(Table, frozen=True):
    base: Address
    order: Address
    permissions: Address
    mmio: bool = False


class Instance(Table, frozen=True):
    harts: tuple[Core, ...]
    next_addr: Address
    regions: tuple[Region, ...]
    system_reset_allowed: bool = False


def with_domains(target: Target, arguments: list[str], configuration: Path) -> Path:
    """The path of a device tree with the domains that a TOML file describes."""
    text = read_text(configuration)
    try:
        instances = msgspec.convert(tomllib.loads(text), dict[Name, Instance])
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise TargetError(f"{configuration}: {error}") from error
    command = qemu.command_line(target, arguments)

    def make(folder: Path) -> None:
        tree = devicetree.parse(qemu.device_tree(target, arguments))
        _add_domains(tree.root, instances)
        (folder / "machine.dtb").write_bytes(devicetree.flatten(tree))

    return (
        cache.folder("device-tree", [text, qemu.program_of(target).version, *command], make) / "machine.dtb"
    )


def _add_domains(root: Node, instances: dict[str, Instance]) -> None:
    last = max(handle for _, node, _ in root.walk() for handle in node.numbers("phandle"))
    cpus = {n.numbers("reg")[0]: n for n in root.children["cpus"].children.values() if "reg" in n.properties}
    domains = Node({"compatible": strings("opensbi,domain,config")})
    root.children["chosen"].children["opensbi-domains"] = domains

    def add(name: str, kind: str, properties: dict[str, bytes]) -> int:
        handle = last + 1 + len(domains.children)
        common = {"compatible": strings(f"opensbi,domain,{kind}"), "phandle": cells(handle)}
        domains.children[name] = Node(common | properties)
        return handle

    for name, instance in instances.items():
        if not instance.harts or not cpus.keys() >= set(instance.harts):
            raise TargetError(f"OpenSBI domain {name} needs harts that the machine has")
        grants = b""
        for number, region in enumerate(instance.regions):
            place = {"base": wide_cells(region.base), "order": cells(region.order)}
            flags = {"mmio": b""} if region.mmio else {}
            grants += cells(add(f"{name}-region-{number}", "memregion", place | flags), region.permissions)
        harts = [cpus[hart].properties["phandle"] for hart in instance.harts]
        properties = {
            "possible-harts": b"".join(harts),
            "boot-hart": harts[0],
            "regions": grants,
            "next-addr": wide_cells(instance.next_addr),
            "next-arg1": wide_cells(0),
            "next-mode": cells(SUPERVISOR_MODE),
        }
        if instance.system_reset_allowed:
            properties["system-reset-allowed"] = b""
        handle = add(name, "instance", properties)
        for hart in instance.harts:
            cpus[hart].properties["opensbi-domain"] = cells(handle)
