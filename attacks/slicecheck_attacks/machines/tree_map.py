"""A machine's memory map, as its device tree gives it."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TypeVar

from slicecheck_attacks.errors import TargetError
from slicecheck_attacks.layout import subtract
from slicecheck_attacks.typed_files import TREE_LIMIT_MIB
from slicecheck_sdk.layout import Range
from slicecheck_sdk.typed_files import read_bytes
from slicecheck_verifier import devicetree
from slicecheck_verifier.devicetree import DeviceTreeError, Node

MOST_REGIONS = 4096

T = TypeVar("T")


def read(path: Path) -> dict[Range, str]:
    """Where nodes overlap, the first keeps the addresses."""
    names: dict[Range, str] = {}
    try:
        root = devicetree.parse(read_bytes(path, TREE_LIMIT_MIB)).root
        for base, size, name in _limited(_regions(root)):
            names |= dict.fromkeys(subtract(Range(base, size), names), name)
    except (OSError, ValueError) as error:
        raise TargetError(f"cannot read the device tree {path}: {error}") from error
    return names


def _limited(entries: Iterable[T]) -> list[T]:
    found = list(islice(entries, MOST_REGIONS + 1))
    if len(found) > MOST_REGIONS:
        raise DeviceTreeError(f"it has more regions than the limit of {MOST_REGIONS}")
    return found


def _regions(bus: Node) -> Iterator[tuple[int, int, str]]:
    """What is enabled on a bus, at that bus's addresses."""
    for name, node in bus.children.items():
        if node.texts("status") not in ([], ["okay"], ["ok"], ["reserved"]):
            continue
        yield from ((base, size, name) for base, size in bus.registers(node) if size)
        if node.properties.get("ranges") == b"":
            yield from _regions(node)
        elif "ranges" in node.properties:
            regions = _limited(_regions(node))
            windows = _limited(bus.windows(node)) if regions else []
            for base, size, inner in regions:
                for start, outside, length in windows:
                    if start <= base <= start + length - size:
                        yield base - start + outside, size, inner
