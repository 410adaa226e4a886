"""Runs one instruction's P-code on symbols, and so makes its template."""

from collections.abc import Sequence
from typing import Any

from slicecheck_scan.flow import instruction as kinds
from slicecheck_scan.flow import values as v
from slicecheck_scan.flow.graph import Graph
from slicecheck_scan.flow.instruction import Instruction, Transfer
from slicecheck_scan.flow.values import ONES, Value

# Instructions are lifted here. A constant near this address is therefore relative to the instruction.
ORIGIN = 0x5A5A_0000_0800
NEAR = 1 << 33

_BINARY = {
    "INT_ADD": v.ADD,
    "INT_SUB": v.SUB,
    "INT_MULT": v.MUL,
    "INT_DIV": v.DIVIDE,
    "INT_REM": v.REMAINDER,
    "INT_AND": v.AND,
    "INT_OR": v.OR,
    "INT_XOR": v.XOR,
    "BOOL_AND": v.AND,
    "BOOL_OR": v.OR,
    "BOOL_XOR": v.XOR,
    "INT_LEFT": v.LEFT,
    "INT_RIGHT": v.RIGHT,
    "INT_SRIGHT": v.SIGNED_RIGHT,
    "INT_EQUAL": v.EQUAL,
    "INT_LESS": v.LESS,
    "INT_SLESS": v.SIGNED_LESS,
    "INT_CARRY": v.CARRY,
    "INT_SCARRY": v.SIGNED_CARRY,
    "INT_SBORROW": v.SIGNED_BORROW,
}
_NEGATED_AND_SWAPPED = {"INT_NOTEQUAL": v.EQUAL, "INT_LESSEQUAL": v.LESS, "INT_SLESSEQUAL": v.SIGNED_LESS}
_DIVISIONS = ("INT_DIV", "INT_REM", "INT_SDIV", "INT_SREM")
_EXITS = {
    "CALL": kinds.CALL,
    "CALLIND": kinds.INDIRECT_CALL,
    "BRANCHIND": kinds.INDIRECT_JUMP,
    "RETURN": kinds.RETURN,
}

Variables = dict[int, Value]
"""Registers by offset, and temporaries by the complement of theirs."""


class Template:
    def __init__(
        self, length: int, flags: frozenset[int], ignored: frozenset[int], page_relative: bool = False
    ) -> None:
        self.graph, self.result = Graph(), Instruction(length)
        self._flags, self._ignored, self._page_relative = flags, ignored, page_relative
        self._inputs: list[int] = []
        self._leaves: dict[int, Value] = {}
        self._transfers: list[Transfer] = []
        self.variables: Variables = {}

    def _new_input(self, kind: int, size: int = 8) -> Value:
        self._inputs.append(kind)
        return v.leaf(v.INPUT, len(self._inputs) - 1, size=size)

    def _input(self, slot: int) -> Value:
        if slot not in self._leaves:
            self._leaves[slot] = self._new_input(slot, 1 if slot in self._flags else 8)
        return self._leaves[slot]

    def register(self, slot: int) -> Value:
        return self.variables[slot] if slot in self.variables else self._input(slot)

    def _constant(self, number: int) -> Value:
        if abs(number - ORIGIN) > NEAR:
            return number
        kind, base = (kinds.PAGE, ORIGIN & ~0xFFF) if self._page_relative else (kinds.HERE, ORIGIN)
        return self.graph.make(v.ADD, 8, self._input(kind), number - base & v.ALL_ONES)

    def _load(self, address: Value, size: int) -> Value:
        self._transfers.append(Transfer(address, size, None, len(self._inputs)))
        return self._new_input(kinds.LOADED, size)

    def _read(self, varnode: Any) -> Value:
        space, offset, size = varnode.space.name, varnode.offset, varnode.size
        if space == "const":
            return self._constant(offset)
        if space == "ram":
            return self._load(self._constant(offset), size)
        if space == "register" and (offset in self._flags or offset in self._ignored):
            return self.register(offset) if offset in self._flags else self.variables.get(offset, 0)
        if space == "register":
            whole = self.register(offset & ~7)
        elif ~offset in self.variables:
            return self.graph.make(v.TRUNCATE, size, self.variables[~offset])
        else:
            whole = self.variables.get(~(offset & ~0x3F), 0)
        shifted = self.graph.make(v.RIGHT, 8, whole, 8 * (offset & 7)) if offset & 7 else whole
        return shifted if size >= 8 else self.graph.make(v.TRUNCATE, size, shifted)

    def _write(self, varnode: Any, value: Value) -> None:
        space, offset, size, make = varnode.space.name, varnode.offset, varnode.size, self.graph.make
        if space == "unique":
            self.variables[~offset] = value
        elif space == "ram":
            self._transfers.append(Transfer(self._constant(offset), size, value, 0))
        elif size >= 8 or offset in self._flags or offset in self._ignored:
            self.variables[offset] = value
        elif size == 4 and not offset & 7:
            # On both ISAs that have 32-bit registers, writing one clears the rest.
            self.variables[offset] = value
        else:
            shift = 8 * (offset & 7)
            rest = make(v.AND, 8, self.register(offset & ~7), ~(ONES[size] << shift) & v.ALL_ONES)
            self.variables[offset & ~7] = make(v.OR, 8, rest, make(v.LEFT, 8, value, shift))

    def _compute(self, name: str, inputs: Sequence[Any], size: int) -> Value:
        make = self.graph.make
        if name == "LOAD":
            return self._load(self._read(inputs[1]), size)
        if name == "CALLOTHER":
            inputs = inputs[1:]
        first, second, *_ = *map(self._read, inputs), 0, 0
        if name in ("COPY", "INT_ZEXT"):
            return first
        if name in _BINARY:
            return make(_BINARY[name], inputs[0].size, first, second)
        if name in _NEGATED_AND_SWAPPED:
            return make(v.XOR, 1, make(_NEGATED_AND_SWAPPED[name], inputs[0].size, second, first), 1)
        if name in ("BOOL_NEGATE", "INT_NEGATE"):
            return make(v.XOR, size, first, 1 if name == "BOOL_NEGATE" else ONES[size])
        if name == "INT_2COMP":
            return make(v.SUB, size, 0, first)
        if name == "INT_SEXT":
            return make(v.EXTEND, size, first, inputs[0].size)
        if name == "SUBPIECE":
            return make(v.TRUNCATE, size, make(v.RIGHT, max(inputs[0].size, 8), first, 8 * v.top(second)))
        # A count of bits is small, whatever it counts.
        counted = make(v.OPAQUE, size, first, second)
        return make(v.AND, size, counted, 0x7F) if name in ("POPCOUNT", "LZCOUNT") else counted

    def run(self, ops: Sequence[Any]) -> None:
        """A branch inside an instruction is not predicted, so its two sides become a selection."""
        division = next((index for index, op in enumerate(ops) if op.opcode.name in _DIVISIONS), -1)
        waiting: dict[int, list[tuple[Value, Variables]]] = {}
        reached: Value = 1
        for index, op in enumerate([*ops, None]):
            for condition, variables in waiting.pop(index, ()):
                self._join(condition, variables, reached)
                reached = self.graph.make(v.OR, 1, reached, condition) if waiting else 1
            if op is None or reached == 0:
                continue
            name, inputs, output = op.opcode.name, op.inputs, op.output
            if output is not None:
                self._write(output, self._compute(name, inputs, output.size))
            elif name == "STORE":
                self._transfers.append(
                    Transfer(self._read(inputs[1]), inputs[2].size, self._read(inputs[2]), 0)
                )
            elif name in ("BRANCH", "CBRANCH"):
                taken, target = self._read(inputs[1]) if name == "CBRANCH" else 1, inputs[0]
                if name == "CBRANCH" and index < division:
                    # Go the way that divides: the special cases, such as a zero divisor, look like a mask.
                    taken = int(target.space.name == "const" and index + target.offset <= division)
                condition = self._both(reached, taken)
                if condition == 0 and index < division:
                    continue
                if target.space.name == "const":
                    step = v.signed(target.offset, target.size)
                    waiting.setdefault(index + step if step > 0 else len(ops), []).append(
                        (condition, dict(self.variables))
                    )
                elif target.offset == ORIGIN + self.result.length or (
                    target.offset == ORIGIN and len(ops) > 2
                ):
                    waiting.setdefault(len(ops), []).append((condition, dict(self.variables)))
                else:
                    self.result.flow = kinds.JUMP if condition == 1 else kinds.BRANCH
                    self.result.offset, self.result.operand = target.offset - ORIGIN, condition
                    continue
                reached = self._both(reached, self.graph.make(v.XOR, 1, taken, 1))
            elif name in _EXITS and self.result.flow == kinds.NEXT:
                self.result.flow = _EXITS[name]
                if name == "CALL":
                    self.result.offset = inputs[0].offset - ORIGIN
                else:
                    self.result.operand = self._read(inputs[0])

    def _both(self, one: Value, other: Value) -> Value:
        return other if one == 1 else one if other == 1 else self.graph.make(v.AND, 1, one, other)

    def _join(self, condition: Value, theirs: Variables, reached: Value) -> None:
        if reached == 0:
            self.variables = theirs
            return
        for key in [*self.variables.keys() | theirs.keys()]:
            untouched = self._input(key) if key >= 0 and key not in self._ignored else 0
            self.variables[key] = self.graph.select(
                condition, theirs.get(key, untouched), self.variables.get(key, untouched)
            )

    def finish(self) -> Instruction:
        result = self.result
        written = [
            (slot, value) for slot, value in self.variables.items() if slot >= 0 and slot not in self._ignored
        ]
        result.writes = tuple(pair for pair in written if pair[0] not in self._flags)
        result.flags = {slot: value for slot, value in written if slot in self._flags} or None
        result.inputs, result.transfers = tuple(self._inputs), tuple(self._transfers)
        return result
