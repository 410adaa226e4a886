"""Reads OpenSBI's domains from a device tree, by the bindings in its docs/domain_support.md."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from slicecheck_attacks.typed_files import TREE_LIMIT_MIB
from slicecheck_sdk.layout import Range
from slicecheck_sdk.typed_files import read_bytes
from slicecheck_verifier import devicetree
from slicecheck_verifier.devicetree import DeviceTreeError, Node, Tree

MAX_DOMAINS, MAX_REGIONS = 64, 64
MACHINE_ACCESS = 0o07
READ, WRITE, EXECUTE = 0o10, 0o20, 0o40
GUEST_ACCESS = READ | WRITE | EXECUTE
ORDERS = range(3, 65)


class Region(NamedTuple):
    name: str
    place: Range
    permissions: int


class Instance(NamedTuple):
    name: str
    node: Node
    harts: tuple[int, ...]
    """Those assigned to it, which `possible-harts` alone does not do."""
    regions: tuple[Region, ...]
    """Smallest first, which is the order in which they take effect."""

    def region_at(self, address: int) -> Region | None:
        return next((region for region in self.regions if address in region.place), None)


def read_tree(path: Path) -> Tree:
    blob = read_bytes(path, TREE_LIMIT_MIB)
    if not blob.startswith(devicetree.cells(devicetree.MAGIC)):
        raise DeviceTreeError("this is not a compiled device tree; compile a source with dtc -O dtb")
    return devicetree.parse(blob)


def compatible(root: Node, name: str) -> Iterator[Node]:
    return (node for _, node, _ in root.walk() if name in node.texts("compatible"))


def number(node: Node, name: str) -> int:
    """A property of any number of cells; zero if it is absent."""
    return int.from_bytes(node.properties.get(name, b""))


def is_enabled(node: Node) -> bool:
    return node.texts("status") in ([], ["okay"], ["ok"])


def is_machine_only(permissions: int) -> bool:
    return bool(permissions & MACHINE_ACCESS) and not permissions & GUEST_ACCESS


def harts(root: Node) -> dict[int, Node]:
    nodes = root.children.get("cpus", Node()).children.values()
    return {number(node, "reg"): node for node in nodes if node.texts("device_type") == ["cpu"]}


def instances(root: Node) -> list[Instance]:
    by_handle = {number(node, "phandle"): (path, node) for path, node, _ in root.walk()}
    by_handle.pop(0, None)
    cpus = {hart: cpu for hart, cpu in sorted(harts(root).items()) if is_enabled(cpu)}
    config = next(compatible(root, "opensbi,domain,config"), Node())
    nodes = {n: c for n, c in config.children.items() if "opensbi,domain,instance" in c.texts("compatible")}
    if not nodes:
        raise DeviceTreeError("it has no OpenSBI domains (opensbi,domain,instance); see docs/opensbi.md")
    if len(nodes) > MAX_DOMAINS:
        raise DeviceTreeError(f"it has more domains than the limit of {MAX_DOMAINS}")
    found = []
    for name, node in nodes.items():
        handle, cells = number(node, "phandle"), node.numbers("regions")
        assigned = tuple(h for h, cpu in cpus.items() if handle and number(cpu, "opensbi-domain") == handle)
        for hart in assigned:
            if number(cpus[hart], "phandle") not in node.numbers("possible-harts"):
                raise DeviceTreeError(f"hart {hart} is assigned to {name}, but not among its possible-harts")
        if len(cells) % 2 or len(cells) > 2 * MAX_REGIONS or not by_handle.keys() >= set(cells[::2]):
            raise DeviceTreeError(
                f"the regions of {name} must be at most {MAX_REGIONS} pairs of a phandle and permissions"
            )
        regions = [_region(*by_handle[h], bits) for h, bits in zip(cells[::2], cells[1::2], strict=True)]
        found.append(Instance(name, node, assigned, tuple(sorted(regions, key=lambda r: r.place.size))))
    return found


def _region(path: str, node: Node, permissions: int) -> Region:
    base, order = number(node, "base"), number(node, "order")
    if "opensbi,domain,memregion" not in node.texts("compatible"):
        raise DeviceTreeError(f"{path} is used as a region, but is not an opensbi,domain,memregion")
    if len(node.numbers("base")) != 2 or order not in ORDERS or base % (1 << order):
        raise DeviceTreeError(f"{path} needs an order of 3 to 64, and a base of two cells aligned to 2^order")
    return Region(path.rpartition("/")[2], Range(base, 1 << order), permissions)
