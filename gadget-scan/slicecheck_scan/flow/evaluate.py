"""Runs a whole function on symbolic values. Where paths meet, values that differ become a PHI."""

from dataclasses import dataclass

from slicecheck_scan.findings import Scope
from slicecheck_scan.flow import instruction as kinds
from slicecheck_scan.flow import values as v
from slicecheck_scan.flow.lifter import Lifter
from slicecheck_scan.flow.machine import Effects, Machine, Memory, Registers
from slicecheck_scan.flow.spots import Spot
from slicecheck_scan.flow.values import Node, Value

MOST_PASSES = 6

State = tuple[Registers, Memory]


@dataclass(slots=True)
class Evaluation:
    spots: list[Spot]
    effects: list[Effects]
    machine: Machine
    settled: bool
    """False if its loops were too tangled to find everything that they change."""


def evaluate(spots: list[Spot], lifter: Lifter, scope: Scope) -> Evaluation:
    """Each pass assumes that a loop changes only what it is known to, and learns what else it does."""
    stack_slot, result_slot = lifter.slots[lifter.isa.stack_pointer], lifter.slots[lifter.isa.result]
    headers = [spot for spot in spots if any(before.index >= spot.index for before in spot.predecessors)]
    changed = {
        header: (_written_in_loop(header, result_slot) - {stack_slot}, set[int]()) for header in headers
    }
    for _ in range(MOST_PASSES):
        attempt = _Pass(Machine(lifter, scope), changed)
        effects = [attempt.visit(spot) for spot in spots]
        if settled := attempt.close_loops():
            break
    return Evaluation(spots, effects, attempt.machine, settled)


def _written_in_loop(header: Spot, result_slot: int) -> set[int]:
    body, pending = {header}, [spot for spot in header.predecessors if spot.index >= header.index]
    while pending:
        if (spot := pending.pop()) not in body and spot.index > header.index:
            body.add(spot)
            pending += spot.predecessors
    own = [spot.block for spot in body if spot.frame is header.frame]
    written = {
        slot for block in own for _, instruction in block.instructions for slot, _ in instruction.writes
    }
    return written | {result_slot for block in own if block.ending in (kinds.CALL, kinds.INDIRECT_CALL)}


class _Pass:
    def __init__(self, machine: Machine, changed: dict[Spot, tuple[set[int], set[int]]]) -> None:
        """`changed` has, for each loop, the registers and the offsets from the stack that it changes."""
        self.machine, self._changed = machine, changed
        self._after: dict[Spot, State] = {}
        self._at_header: dict[Spot, State] = {}

    def visit(self, spot: Spot) -> Effects:
        earlier = [before for before in spot.predecessors if before.index < spot.index]
        if len(earlier) > 1:
            registers, memory = self._merge_registers(spot, earlier), self._merge_memory(spot, earlier)
        elif earlier:
            registers, memory = self._after[earlier[0]]
            if len(earlier[0].successors) > 1 or spot in self._changed:
                registers, memory = registers.copy(), memory.copy()
        else:
            registers, memory = self.machine.at_entry(), {}
        if spot in self._changed:
            self._open_loop(spot, earlier[0] if earlier else spot, registers, memory)
        self._after[spot] = registers, memory
        return self.machine.run(spot, registers, memory)

    def _phi(self, spot: Spot, earlier: list[Spot], values: list[Value], size: int | None = None) -> Node:
        """With `size`, it is a loop's, and more values will come."""
        key, nodes = (spot, *values) if size is None else object(), self.machine.graph.nodes
        if known := nodes.get(key):
            return known
        origins = high = 0
        for value in values:
            if isinstance(value, Node):
                origins |= value.sources
                value = value.top
            if value > high:
                high = value
        phi = nodes[key] = Node(v.PHI, 8, 0, 0, spot, origins, v.ONES[size] if size else high)
        phi.incoming = list(zip(earlier, values, strict=True))
        return phi

    def _merge_registers(self, spot: Spot, earlier: list[Spot]) -> Registers:
        states = [self._after[before][0] for before in earlier]
        merged = states[0].copy()
        slots = {slot for other in states[1:] for slot, value in other.items() if merged.get(slot) != value}
        slots.discard(self.machine.stack_slot)
        for slot in slots:
            values: list[Value] = []
            for state in states:
                value = state.get(slot)
                if slot < 0 or isinstance(value, tuple):
                    merged.pop(slot, None)
                    break
                values.append(self.machine.read(state, slot) if value is None else value)
            else:
                merged[slot] = self._phi(spot, earlier, values)
        return merged

    def _merge_memory(self, spot: Spot, earlier: list[Spot]) -> Memory:
        states = {before: self._after[before][1] for before in earlier}
        merged = states[earlier[0]].copy()
        differing = (other.items() ^ merged.items() for other in states.values() if other != merged)
        for address in {address for items in differing for address, _ in items}:
            having = [before for before in earlier if address in states[before]]
            if len(having) == len(earlier) or v.sources(address) == v.STACK:
                values = [states[before][address][1] for before in having]
                merged[address] = states[having[0]][address][0], self._phi(spot, having, values)
            else:
                merged.pop(address, None)
        return merged

    def _offset(self, address: Value) -> int | None:
        constant, terms = v.split(address)
        return constant if terms == [self.machine.stack] else None

    def _open_loop(self, header: Spot, before: Spot, registers: Registers, memory: Memory) -> None:
        slots, offsets = self._changed[header]
        for slot in [slot for slot, value in registers.items() if isinstance(value, tuple)]:
            del registers[slot]
        for slot in slots:
            registers[slot] = self._phi(header, [before], [self.machine.read(registers, slot)], 8)
        for address, (size, value) in list(memory.items()):
            if (offset := self._offset(address)) is None:
                del memory[address]
            elif offset in offsets:
                memory[address] = size, self._phi(header, [before], [value], size)
        self._at_header[header] = registers.copy(), memory.copy()

    def close_loops(self) -> bool:
        """Gives each loop's PHIs their later values. False if a loop changes something that has none."""
        settled = True
        for header, (registers, memory) in self._at_header.items():
            slots, offsets = self._changed[header]
            for latch in (spot for spot in header.predecessors if spot.index >= header.index):
                later_registers, later_memory = self._after[latch]
                for slot, value in registers.items():
                    later = self.machine.read(later_registers, slot)
                    if slot in slots and isinstance(value, Node) and value.op == v.PHI and value.c is header:
                        value.incoming.append((latch, later))
                    elif later != value and slot >= 0 and slot != self.machine.stack_slot:
                        settled = False
                        slots.add(slot)
                for address, (_, value) in memory.items():
                    _, later = later_memory.get(address, (0, value))
                    if later != value and (offset := self._offset(address)) is not None:
                        if (
                            offset in offsets
                            and isinstance(value, Node)
                            and value.op == v.PHI
                            and value.c is header
                        ):
                            value.incoming.append((latch, later))
                        else:
                            settled = False
                            offsets.add(offset)
        if settled and self._at_header:
            self._spread_sources()
        return settled

    def _spread_sources(self) -> None:
        def missing(node: Node) -> int:
            parts = [node.a] if node.op == v.LOAD else v.operands(node)
            origins = 0
            for part in parts:
                origins |= v.sources(part)
            return origins & v.CONTROLLED & ~node.sources

        nodes = self.machine.graph.nodes.values()
        phis = [node for node in nodes if node.op == v.PHI and node.c in self._at_header]
        while any(map(missing, phis)):
            for node in nodes:
                node.sources |= missing(node)
