"""Follows a value that was loaded out of bounds to whatever gives it away."""

from slicecheck_scan.analysis.reach import Reach
from slicecheck_scan.analysis.summary import Channel, Sink, Site, Table
from slicecheck_scan.flow import instruction as kinds
from slicecheck_scan.flow import values as v
from slicecheck_scan.flow.machine import Access
from slicecheck_scan.flow.values import Node, Value


def sink_of(access: Access, reach: Reach, distance: int, table: Table | None) -> Sink:
    leak: tuple[Channel, int | None] = ("store" if access.loaded is None else "load", None)
    if access.size == 0:
        leak = "computed-branch", None
    elif table and isinstance(access.loaded, Node):
        leak = _transmitter(access, access.loaded, reach)
    return Sink(Site(access.spot.frame.routine.address, access.at), *leak, distance, table)


def _transmitter(access: Access, secret: Node, reach: Reach) -> tuple[Channel, int | None]:
    known = {secret: True}
    origins, first = secret.sources, access.spot.index

    def holds_secret(value: Value, depth: int = 32) -> bool:
        if isinstance(value, int) or value.sources & origins != origins:
            return False
        if value not in known and depth and (value.op != v.PHI or value.c.index > first):
            known[value] = False
            for part in v.operands(value):
                if known[part] if part in known else holds_secret(part, depth - 1):
                    known[value] = True
                    break
        return known.get(value, False)

    found: dict[Channel, int] = {}
    for spot in (spot for spot in reach.distances if spot.index >= first):
        effects, block = reach.evaluation.effects[spot.index], spot.block
        for other in effects.accesses:
            if holds_secret(other.address) and reach.distance(spot, other.position) is not None:
                return "cache", other.at
        if holds_secret(effects.operand) and reach.distance(spot, len(block.instructions) - 1) is not None:
            if block.ending != kinds.BRANCH:
                is_switch = block.ending == kinds.INDIRECT_JUMP and bool(spot.successors)
                return "jump-table" if is_switch else "indirect-branch", spot.address
            found.setdefault("port", spot.address)
    return ("port", found["port"]) if found else ("load", None)
