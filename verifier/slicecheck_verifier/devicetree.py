"""Flattened device trees (Devicetree Specification, chapter 5), read strictly and written."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

MAGIC = 0xD00DFEED
VERSION, OLDEST_COMPATIBLE_VERSION = 17, 16
BEGIN_NODE, END_NODE, PROPERTY, NOP, END = 1, 2, 3, 4, 9
MAX_DEPTH = 32
MAX_NAME = 256

_HEADER = struct.Struct(">10I")
_WORD = struct.Struct(">I")
_PROPERTY = struct.Struct(">II")
_PROPERTY_HEAD = struct.Struct(">III")
_RESERVATION = struct.Struct(">QQ")
_BEGINNING, _ENDING = _WORD.pack(BEGIN_NODE), _WORD.pack(END_NODE)
_PADDING = tuple(bytes(-size % 4) for size in range(4))


class DeviceTreeError(ValueError):
    """The bytes are not a well-formed device tree."""


@dataclass(slots=True)
class Node:
    properties: dict[str, bytes] = field(default_factory=dict)
    children: dict[str, "Node"] = field(default_factory=dict)

    def numbers(self, name: str) -> tuple[int, ...]:
        """A property's 32-bit cells; none if it is absent."""
        value = self.properties.get(name, b"")
        if len(value) % 4:
            raise DeviceTreeError(f"property {name} is not a whole number of cells")
        return struct.unpack(f">{len(value) // 4}I", value)

    def texts(self, name: str) -> list[str]:
        """A property's strings; none if it is absent."""
        return self.properties.get(name, b"").decode(errors="backslashreplace").split("\0")[:-1]

    def walk(self, path: str = "") -> Iterator[tuple[str, "Node", "Node"]]:
        """The path, node and parent of everything below this node."""
        for name, child in self.children.items():
            yield f"{path}/{name}", child, self
            yield from child.walk(f"{path}/{name}")

    def registers(self, child: "Node") -> list[tuple[int, int]]:
        """The (address, size) pairs of a child's `reg`, in this node's address space."""
        return [(base, size) for base, size in child._entries("reg", *self._widths())]

    def windows(self, child: "Node") -> list[tuple[int, int, int]]:
        """A child's `ranges`: each an address on the child, the same on this node, and a length."""
        (inner, length), (outer, _) = child._widths(), self._widths()
        return [(start, at, size) for start, at, size in child._entries("ranges", inner, outer, length)]

    def _widths(self) -> tuple[int, int]:
        """The bytes in an address and in a size of its children."""
        return 4 * (self.numbers("#address-cells") or (2,))[0], 4 * (self.numbers("#size-cells") or (1,))[0]

    def _entries(self, name: str, *widths: int) -> Iterator[list[int]]:
        value, step = self.properties.get(name, b""), sum(widths)
        if value and (not step or len(value) % step):
            raise DeviceTreeError(f"a {name} property does not fit its #address-cells and #size-cells")
        fields = list(pairwise(accumulate(widths, initial=0)))
        for at in range(0, len(value), step or 1):
            yield [int.from_bytes(value[at + start : at + end]) for start, end in fields]


@dataclass(slots=True)
class Tree:
    root: Node
    reservations: list[tuple[int, int]] = field(default_factory=list)
    boot_cpu: int = 0


def cells(*values: int) -> bytes:
    return struct.pack(f">{len(values)}I", *values)


def wide_cells(*values: int) -> bytes:
    return struct.pack(f">{len(values)}Q", *values)


def strings(*values: str) -> bytes:
    return "\0".join((*values, "")).encode()


def parse(blob: bytes) -> Tree:
    """Refuses repeated names and misplaced properties, on which two readers could disagree."""
    try:
        magic, total, nodes_at, names_at, reserved_at, version, oldest, boot_cpu, names_size, nodes_size = (
            _HEADER.unpack_from(blob)
        )
        if magic != MAGIC:
            raise DeviceTreeError("it does not start with the device tree magic number")
        if not oldest <= VERSION <= version:
            raise DeviceTreeError(f"device tree version {version} is not supported")
        if not max(nodes_at + nodes_size, names_at + names_size) <= total <= len(blob):
            raise DeviceTreeError("the device tree is cut short")
        if nodes_at % 4 or reserved_at % 8:
            raise DeviceTreeError("a block of the device tree is misaligned")
        reservations: list[tuple[int, int]] = []
        while (entry := _RESERVATION.unpack_from(blob, reserved_at + 16 * len(reservations))) != (0, 0):
            reservations.append(entry)
        root = _parse_nodes(blob[nodes_at : nodes_at + nodes_size], blob[names_at : names_at + names_size])
    except DeviceTreeError:
        raise
    except (struct.error, ValueError) as error:
        raise DeviceTreeError("the device tree is cut short or has an unreadable name") from error
    return Tree(root, reservations, boot_cpu)


def _name(block: bytes, at: int) -> str:
    return block[at : block.index(0, at, at + MAX_NAME)].decode("ascii")


def _parse_nodes(block: bytes, names: bytes) -> Node:
    above_root = Node()
    path = [above_root]
    at = 0
    while (token := _WORD.unpack_from(block, at)[0]) != END:
        at += 4
        node = path[-1]
        if token == PROPERTY and node is not above_root and not node.children:
            size, name_at = _PROPERTY.unpack_from(block, at)
            name = _name(names, name_at)
            if name in node.properties:
                raise DeviceTreeError(f"the device tree repeats the property {name}")
            node.properties[name] = block[at + 8 : at + 8 + size]
            at += 8 + (size + 3 & ~3)
        elif token == BEGIN_NODE:
            name = _name(block, at)
            if name in node.children:
                raise DeviceTreeError(f"the device tree repeats the node {name}")
            if len(path) > MAX_DEPTH:
                raise DeviceTreeError(f"the device tree is nested more than {MAX_DEPTH} deep")
            path.append(node.children.setdefault(name, Node()))
            at += len(name) + 4 & ~3
        elif token == END_NODE and node is not above_root:
            path.pop()
        elif token != NOP:
            raise DeviceTreeError(f"the device tree has a misplaced token {token:#x}")
    if len(path) != 1 or list(above_root.children) != [""]:
        raise DeviceTreeError("the device tree does not have exactly one root")
    return above_root.children[""]


def flatten(tree: Tree) -> bytes:
    pieces: list[bytes] = []
    names, name_offsets = bytearray(), dict[str, int]()

    def write(name: str, node: Node) -> None:
        label = name.encode() + b"\0"
        pieces.extend((_BEGINNING, label, _PADDING[len(label) % 4]))
        for key, value in node.properties.items():
            if (offset := name_offsets.get(key)) is None:
                offset = name_offsets[key] = len(names)
                names.extend(key.encode() + b"\0")
            size = len(value)
            pieces.extend((_PROPERTY_HEAD.pack(PROPERTY, size, offset), value, _PADDING[size % 4]))
        for child_name, child in node.children.items():
            write(child_name, child)
        pieces.append(_ENDING)

    write("", tree.root)
    nodes = b"".join(pieces) + _WORD.pack(END)
    reserved = b"".join(wide_cells(*entry) for entry in [*tree.reservations, (0, 0)])
    nodes_at = _HEADER.size + len(reserved)
    names_at = nodes_at + len(nodes)
    header = cells(MAGIC, names_at + len(names), nodes_at, names_at, _HEADER.size, VERSION)
    header += cells(OLDEST_COMPATIBLE_VERSION, tree.boot_cpu, len(names), len(nodes))
    return header + reserved + nodes + names
