"""Makes the device tree from which OpenSBI reads its domains."""

import itertools
from pathlib import Path

import msgspec

from slicecheck_attacks import agent_image
from slicecheck_attacks.build import cache
from slicecheck_attacks.errors import TargetError
from slicecheck_attacks.layout import Address, Core, Hardware, Layout, Name, Table
from slicecheck_attacks.machines import qemu
from slicecheck_attacks.platforms import opensbi_bindings
from slicecheck_attacks.platforms.base import Parts
from slicecheck_attacks.typed_files import blaming, read_tables
from slicecheck_verifier import devicetree
from slicecheck_verifier.devicetree import Node, cells, strings, wide_cells

SUPERVISOR_MODE = 1
FULL_ACCESS = 0x3F
NAME = "machine.dtb"


class Region(Table, frozen=True):
    base: Address
    order: Address
    permissions: Address
    mmio: bool = False


class Instance(Table, frozen=True):
    harts: tuple[Core, ...]
    regions: tuple[Region, ...]
    next_addr: Address | None = None
    """Without one, no hart is started."""
    system_reset_allowed: bool = False


class Configuration(Table, frozen=True):
    domains: dict[Name, Instance]
    console: bool = True


def to_boot(parts: Parts, arguments: list[str]) -> Path:
    """The path of the tree to boot: the user's own, or the emulator's with the domains of a TOML file."""
    path = parts.file("domains")
    with blaming(path):
        if path.suffix == ".toml":
            tree = devicetree.parse(qemu.device_tree(parts.target, arguments))
            configuration = read_tables(path, Configuration)
            _add_domains(tree.root, _with_uart(configuration.domains, parts.target.agents_uart))
            for uart in () if configuration.console else opensbi_bindings.compatible(tree.root, "ns16550a"):
                uart.properties["status"] = strings("disabled")
        else:
            tree = opensbi_bindings.read_tree(path)
            _hand_over_to_agents(tree.root, parts.layout)
        _spell_out_root_domain(tree.root)
        _boot_on_agents_harts(tree.root, parts.layout)
    blob = devicetree.flatten(tree)
    return cache.folder("device-tree", [blob], lambda out: (out / NAME).write_bytes(blob)) / NAME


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
    """The agent takes the place of each domain's next stage. What S-mode may reach does not change."""
    cpus = opensbi_bindings.harts(root)
    for instance in opensbi_bindings.instances(root):
        # OpenSBI 1.5 refuses M-only permissions. None at all mean the same to S-mode.
        regions = list(instance.node.numbers("regions"))
        regions[1::2] = (0 if opensbi_bindings.is_machine_only(bits) else bits for bits in regions[1::2])
        instance.node.properties["regions"] = cells(*regions)
        for hart in instance.harts:
            if domain := layout.domain_on(hart):
                instance.node.properties |= {
                    "boot-hart": cpus[hart].properties["phandle"],
                    "next-addr": wide_cells(agent_image.entry(domain)),
                    "next-mode": cells(SUPERVISOR_MODE),
                }
                break


def _spell_out_root_domain(root: Node) -> None:
    """OpenSBI 1.5 refuses a tree that leaves a hart to its root domain, so they get one that is like it."""
    left = tuple(
        h for h, cpu in opensbi_bindings.harts(root).items() if "opensbi-domain" not in cpu.properties
    )
    if left:
        _add_domains(root, {"slicecheck-root": Instance(left, (Region(0, 64, FULL_ACCESS),))})


def _boot_on_agents_harts(root: Node, layout: Layout) -> None:
    """Whichever hart wins OpenSBI's boot lottery is started, and one without an agent has nothing to run."""
    cpus = opensbi_bindings.harts(root)
    harts = (cpu for hart, cpu in cpus.items() if layout.domain_on(hart))
    handles = b"".join(cpu.properties.get("phandle", b"") for cpu in harts)
    _chosen(root, "opensbi-config", "opensbi,config").properties["cold-boot-harts"] = handles


def _chosen(root: Node, name: str, compatible: str) -> Node:
    """The tree's node of this kind, or else a new one in /chosen."""
    node = next(opensbi_bindings.compatible(root, compatible), None)
    if node is None:
        node = Node({"compatible": strings(compatible)})
        root.children.setdefault("chosen", Node()).children[name] = node
    return node


def _add_domains(root: Node, instances: dict[str, Instance]) -> None:
    handles = itertools.count(1 + max(opensbi_bindings.number(node, "phandle") for _, node, _ in root.walk()))
    cpus = opensbi_bindings.harts(root)
    domains = _chosen(root, "opensbi-domains", "opensbi,domain,config")

    def add(name: str, kind: str, properties: dict[str, bytes]) -> int:
        handle = next(handles)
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
        harts = [cpus[hart].properties.setdefault("phandle", cells(next(handles))) for hart in instance.harts]
        properties = {
            "possible-harts": b"".join(harts),
            "regions": grants,
            "next-arg1": wide_cells(0),
            "next-mode": cells(SUPERVISOR_MODE),
        }
        if instance.next_addr is not None:
            properties |= {"boot-hart": harts[0], "next-addr": wide_cells(instance.next_addr)}
        if instance.system_reset_allowed:
            properties["system-reset-allowed"] = b""
        handle = add(name, "instance", properties)
        for hart in instance.harts:
            cpus[hart].properties["opensbi-domain"] = cells(handle)
