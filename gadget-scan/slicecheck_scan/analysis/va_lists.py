"""Recognises va_arg, which compares an offset that only the compiler's own code sets."""

from slicecheck_scan.analysis.guards import Guard
from slicecheck_scan.flow import values as v
from slicecheck_scan.flow.graph import Graph
from slicecheck_scan.flow.values import Node
from slicecheck_scan.isa.base import Isa

OFFSET_BYTES = 4


def is_va_arg(address: Node, guard: Guard, graph: Graph, isa: Isa) -> bool:
    """The limit is the ABI's, and both of the list's pointers are loaded from where the ABI has them."""
    shapes = [shape for shape in isa.va_offsets if guard.limit in shape.limits]
    checked = [root for root in v.roots(guard.value, True) if root.op != v.PHI] if shapes else []
    if len(checked) != 1 or (offset := checked[0]).op != v.LOAD or offset.size != OFFSET_BYTES:
        return False

    def pointer(distance: int) -> Node | None:
        return graph.nodes.get((v.LOAD, 8, graph.make(v.ADD, 8, offset.a, distance & v.ALL_ONES)))

    parts = v.roots(address, True)
    return any(pointer(shape.to_saved) in parts and pointer(shape.to_stacked) for shape in shapes)
