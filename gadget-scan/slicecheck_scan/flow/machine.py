"""Runs one block on symbolic values, and notes what it does."""

from dataclasses import dataclass, field
from typing import NamedTuple

from slicecheck_scan.findings import Scope
from slicecheck_scan.flow import instruction as kinds
from slicecheck_scan.flow import values as v
from slicecheck_scan.flow.graph import Graph
from slicecheck_scan.flow.lifter import Lifter
from slicecheck_scan.flow.spots import Spot, is_bit_search
from slicecheck_scan.flow.values import Node, Value

NO_FENCE = 1 << 30
ESCAPED_BYTES = 64
"""How much of the stack a callee is taken to use through a pointer to it."""
RESULT_ARGUMENTS = 3
CALLERS_STACK = -10
"""Less a copied callee's depth: the slot among the registers that keeps its caller's stack pointer."""

Pending = tuple[dict[int, Value], list[Value]]
"""A flag's template among others, and the inputs to work it out from."""
Registers = dict[int, Value | Pending]
Memory = dict[Value, tuple[int, Value]]
"""What was last stored at each address, with its size."""


class Access(NamedTuple):
    spot: Spot
    position: int
    at: int
    address: Node
    size: int
    """Zero for a jump to the address."""
    loaded: Value | None
    """None for a store."""


@dataclass(slots=True)
class Effects:
    accesses: list[Access] = field(default_factory=list)
    masks: list[tuple[int, Node]] = field(default_factory=list)
    """Values that may be an index with a mask on it, by instruction."""
    fence: int = NO_FENCE
    """The position of the first."""
    operand: Value = 0
    """A branch's condition, or an indirect target."""
    result: Value = 0
    """The result register after a call or at a return."""
    arguments: list[Value] = field(default_factory=list)
    behind_arguments: list[int] = field(default_factory=list)
    """For each argument that points to the stack, the sources of what lies there."""


class Machine:
    def __init__(self, lifter: Lifter, scope: Scope) -> None:
        self._lifter, self._scope, self.graph = lifter, scope, Graph()
        isa, slots = lifter.isa, lifter.slots
        self.stack_slot, self.result_slot = slots[isa.stack_pointer], slots[isa.result]
        self._argument_slots = [slots[name] for name in isa.arguments]
        self.arguments = [v.leaf(v.ARGUMENT, number, 1 << number) for number in range(len(isa.arguments))]
        self.stack = v.leaf(v.UNKNOWN, sources=v.STACK)
        self._unset: dict[int, Value] = {}
        self._escaped = 0

    def at_entry(self) -> Registers:
        return {self.stack_slot: self.stack, **dict(zip(self._argument_slots, self.arguments, strict=True))}

    def read(self, registers: Registers, slot: int) -> Value:
        value = registers.get(slot)
        if value is None:
            return self._unset.get(slot) or self._unset.setdefault(slot, v.leaf(v.UNKNOWN))
        return self.graph.instantiate(value[0][slot], value[1]) if isinstance(value, tuple) else value

    def run(self, spot: Spot, registers: Registers, memory: Memory) -> Effects:
        effects, block, instantiate, half_fence = Effects(), spot.block, self.graph.instantiate, None
        stack_before = registers[self.stack_slot]
        for position, (at, instruction) in enumerate(block.instructions):
            if special := instruction.special:
                if special == "fence" or {special, half_fence} == {"dsb", "isb"}:
                    effects.fence = min(effects.fence, position)
                elif special == "vm-exit" and self._scope.guest_registers:
                    registers.update(
                        {
                            self._lifter.slots[name]: v.leaf(v.RESULT, at, v.GUEST)
                            for name in self._lifter.isa.general
                            if name != "RAX"
                        }
                    )
                half_fence = special if special in ("dsb", "isb") else half_fence
            if not (instruction.inputs or instruction.writes):
                continue
            inputs: list[Value] = []
            for slot in instruction.inputs:
                value = registers.get(slot)
                if type(value) is Node or type(value) is int:
                    inputs.append(value)
                else:
                    inputs.append(
                        self.read(registers, slot) if slot >= 0 else at & ~0xFFF if slot == kinds.PAGE else at
                    )
            for template, size, stored, index in instruction.transfers:
                address, loaded = instantiate(template, inputs), None
                if stored is None:
                    loaded = inputs[index] = self._load(memory, address, size, at)
                else:
                    memory[address] = size, instantiate(stored, inputs)
                if type(address) is Node and address.sources != v.STACK:
                    effects.accesses.append(Access(spot, position, at, address, size, loaded))
            if instruction.flow:
                effects.operand = instantiate(instruction.operand, inputs)
                stack_before = registers[self.stack_slot]
            for slot, template in instruction.writes:
                result = registers[slot] = instantiate(template, inputs)
                if (
                    type(result) is Node
                    and result.op == v.AND
                    and type(result.b) is Node
                    and result not in inputs
                ):
                    effects.masks.append((at, result))
            if flags := instruction.flags:
                registers.update(dict.fromkeys(flags, (flags, inputs)))
        if block.stub and block.stub.kind == "indirect":
            effects.operand = self.read(registers, self._lifter.slots[block.stub.register])
        if block.ending in (kinds.CALL, kinds.INDIRECT_CALL):
            self._call(spot, effects, registers, memory, stack_before)
        if block.ending in (kinds.CALL, kinds.INDIRECT_CALL, kinds.RETURN):
            effects.result = self.read(registers, self.result_slot)
        for frame in spot.leaves:
            registers[self.stack_slot] = registers.pop(CALLERS_STACK - frame.depth, stack_before)
        return effects

    def _load(self, memory: Memory, address: Value, size: int, at: int) -> Value:
        graph = self.graph
        if known := memory.get(address):
            return (
                graph.make(v.TRUNCATE, size, known[1])
                if known[0] >= size
                else graph.make(v.OPAQUE, size, known[1], self.stack)
            )
        if isinstance(address, int) and (constant := self._lifter.constant_at(address, size)) is not None:
            return constant
        key = v.LOAD, size, address
        if key not in graph.nodes:
            origins = v.sources(address)
            base, offset = (
                (address.a, v.top(address.b))
                if isinstance(address, Node) and address.op == v.ADD and isinstance(address.b, int)
                else (address, 0)
            )
            if origins == v.STACK:
                if size == 4 and (wider := memory.get(graph.make(v.SUB, 8, address, 4))) and wider[0] == 8:
                    return graph.make(v.RIGHT, 8, wider[1], 32)
                origins = v.STACK_ARGUMENTS if base is self.stack and offset >> 63 == 0 else self._escaped
            elif self._scope.fields and isinstance(address, Node):
                offset = v.split(address)[0]
                origins |= v.FIELD if any(offset in offsets for offsets in self._scope.fields) else 0
            graph.nodes[key] = Node(v.LOAD, size, address, 0, at, origins & v.CONTROLLED, v.ONES[size])
        return graph.nodes[key]

    def _call(
        self, spot: Spot, effects: Effects, registers: Registers, memory: Memory, stack: Value | Pending
    ) -> None:
        if spot.enters:
            registers[CALLERS_STACK - spot.enters.depth] = stack
        else:
            registers[self.stack_slot] = stack
        if spot.block.stub and spot.block.stub.kind == "nothing":
            return
        effects.arguments = [self.read(registers, slot) for slot in self._argument_slots]
        origins = v.FIELD if self._scope.fields and not spot.block.stub else 0
        for argument in effects.arguments[:RESULT_ARGUMENTS]:
            origins |= v.sources(argument) & v.CONTROLLED
        for argument in effects.arguments:
            behind = 0
            if isinstance(argument, Node) and argument.sources == v.STACK:
                for offset in range(0, ESCAPED_BYTES, 4):
                    if known := memory.get(address := self.graph.make(v.ADD, 8, argument, offset)):
                        behind |= v.sources(known[1]) & v.CONTROLLED
                        # What was only a placeholder before the call is now what the callee put there.
                        if not spot.enters and (offset == 0 or isinstance(known[1], int)):
                            memory[address] = (
                                known[0],
                                v.leaf(v.RESULT, spot.address, origins | behind, min(known[0], 8)),
                            )
                self._escaped |= origins | behind
            effects.behind_arguments.append(behind)
        # Other registers are left: a compiler reads them again only if it knows that the callee keeps them.
        if not spot.enters:
            is_bounded = is_bit_search(self._lifter.program, spot.block.callee)
            registers[self.result_slot] = v.leaf(v.RESULT, spot.address, 0 if is_bounded else origins)
            for address in [address for address in memory if not v.sources(address) & v.STACK]:
                del memory[address]
