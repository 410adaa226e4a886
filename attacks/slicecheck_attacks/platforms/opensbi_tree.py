"""Makes the device tree from which OpenSBI reads its domains."""

import tomllib
from pathlib import Path

import msgspec

from slicecheck_attacks import agent_image
from slicecheck_attacks.build import cache
from slicecheck_attacks.errors import TargetError
from slicecheck_attacks.layout import Address, Core, Hardware, Layout, Name, Table
from slicecheck_attacks.machines import qemu
from slicecheck_attacks.platforms import opensbi_bindings
from slicecheck_attacks.platforms.base import Parts
from slicecheck_attacks.typed_files import read_text
from slicecheck_verifier import devicetree
from slicecheck_verifier.devicetree import Node, cells, strings, wide_cells

SUPERVISOR_MODE = 1
NAME = "machine.dtb"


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


def to_boot(parts: Parts, arguments: list[str]) -> Path:
    """The path of the tree to boot: the user's own, or the emulator's with the domains of a TOML file."""
    path = parts.file("domains")
    with opensbi_bindings.blaming(path):
        if path.suffix == ".toml":
            tree = devicetree.parse(qemu.device_tree(parts.target, arguments))
            _add_domains(tree.root, _with_uart(_instances(path), parts.target.agents_uart))
        else:
            tree = opensbi_bindings.read_tree(path)
            _hand_over_to_agents(tree.root, parts.layout)
        _boot_on_agents_harts(tree.root, parts.layout)
    blob = devicetree.flatten(tree)
    return cache.folder("device-tree", [blob], lambda out: (out / NAME).write_bytes(blob)) / NAME


def _instances(path: Path) -> dict[str, Instance]:
    try:
        return msgspec.convert(tomllib.loads(read_text(path)), dict[Name, Instance])
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise TargetError(f"{path}: {error}") from error


def _with_uart(instances: dict[str, Instance], uart: Hardware | None) -> dict[str, Instance]:
    """Over serial, every domain needs the UART."""
    if uart is None:
        return instances
    permissions = opensbi_bindings.MACHINE_ACCESS | opensbi_bindings.READ | opensbi_bindings.WRITE
    region = Region(uart.base, (uart.size - 1).bit_length(), permissions, mmio=True)
    return {
        name: msgspec.structs.replace(instance, regions=(region, *instance.regions))
        if all(other.base != uart.base for other in instance.regions)
        else instance
        for name, instance in instances.items()
    }


def _hand_over_to_agents(root: Node, layout: Layout) -> None:
    """The agent takes the place of each domain's next stage. No region, hart or permission changes."""
    cpus = opensbi_bindings.harts(root)
    for instance in opensbi_bindings.instances(root):
        for hart in instance.harts:
            if domain := layout.domain_on(hart):
                instance.node.properties |= {
                    "boot-hart": cpus[hart].properties["phandle"],
                    "next-addr": wide_cells(agent_image.entry(domain)),
                    "next-mode": cells(SUPERVISOR_MODE),
                }
                break


def _boot_on_agents_harts(root: Node, layout: Layout) -> None:
    """Whichever hart wins OpenSBI's boot lottery is started, and one without an agent has nothing to run."""
    cpus = opensbi_bindings.harts(root)
    harts = (cpu for hart, cpu in cpus.items() if layout.domain_on(hart))
    handles = b"".join(cpu.properties.get("phandle", b"") for cpu in harts)
    config = next(opensbi_bindings.compatible(root, "opensbi,config"), None)
    if config is None:
        config = Node({"compatible": strings("opensbi,config")})
        root.children.setdefault("chosen", Node()).children["opensbi-config"] = config
    config.properties.setdefault("cold-boot-harts", handles)


def _add_domains(root: Node, instances: dict[str, Instance]) -> None:
    last = max(handle for _, node, _ in root.walk() for handle in node.numbers("phandle"))
    cpus = opensbi_bindings.harts(root)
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
