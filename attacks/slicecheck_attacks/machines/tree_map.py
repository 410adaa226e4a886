"""A machine's memory map, as its device tree gives it."""

from collections.abc import Iterator
from pathlib import Path

from slicecheck_attacks.errors import TargetError
from slicecheck_attacks.layout import subtract
from slicecheck_sdk.layout import Range
from slicecheck_verifier import devicetree
from slicecheck_verifier.devicetree import DeviceTreeError, Node


def read(path: Path) -> dict[Range, str]:
    """Where nodes overlap, the first keeps the addresses."""
    names: dict[Range, str] = {}
    try:
        for base, size, name in _regions(devicetree.parse(path.read_bytes()).root):
            names |= dict.fromkeys(subtract(Range(base, size), names), name)
    except (OSError, ValueError) as error:
        raise TargetError(f"cannot read the device tree {path}: {error}") from error
    return names


def _regions(bus: Node) -> Iterator[tuple[int, int, str]]:
    """What is enabled on a bus, at that bus's addresses."""
    for name, node in bus.children.items():
        if node.texts("status") not in ([], ["okay"], ["ok"], ["reserved"]):
            continue
        yield from ((base, size, name) for base, size in bus.registers(node) if size)
        if node.properties.get("ranges") == b"":
            yield from _regions(node)
        elif "ranges" in node.properties:
            for base, size, inner in _regions(node):
                for start, outside, length in _windows(bus, node):
                    if start <= base <= start + length - size:
                        yield base - start + outside, size, inner


def _windows(parent: Node, bus: Node) -> Iterator[tuple[int, int, int]]:
    """Each entry of `ranges`: an address on the bus, the same on its parent, and a length."""
    inner, outer = (4 * (node.numbers("#address-cells") or (2,))[0] for node in (bus, parent))
    step = inner + outer + 4 * (bus.numbers("#size-cells") or (1,))[0]
    ranges = bus.properties["ranges"]
    if not step or len(ranges) % step:
        raise DeviceTreeError("a ranges property does not fit its #address-cells and #size-cells")
    for entry in (ranges[at : at + step] for at in range(0, len(ranges), step)):
        start, outside, length = entry[:inner], entry[inner : inner + outer], entry[inner + outer :]
        yield int.from_bytes(start), int.from_bytes(outside), int.from_bytes(length)
