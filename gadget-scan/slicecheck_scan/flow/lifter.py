"""Decodes a program's instructions. Each encoding is lifted once."""

import bisect
from dataclasses import replace

import pypcode

from slicecheck_scan.flow import instruction as kinds
from slicecheck_scan.flow.instruction import Instruction
from slicecheck_scan.flow.pcode import ORIGIN, Template
from slicecheck_scan.isa import ISAS
from slicecheck_scan.isa.base import MODEL_OFFSET, Extra
from slicecheck_scan.program import Program, Section, Symbol

MOST_ENCODINGS_KEPT = 150_000
UNDECODABLE = (
    pypcode.BadDataError,
    pypcode.UnimplError,
    pypcode.LowlevelError,
    pypcode.DecoderError,
    IndexError,
    ValueError,
)


class Lifter:
    def __init__(self, program: Program) -> None:
        self.program, self.isa = program, ISAS[program.isa]
        self._context = pypcode.Context(self.isa.language)
        self.slots: dict[str, int] = {
            name: register.offset for name, register in self._context.registers.items()
        }
        self._flags = frozenset(self.slots[name] for name in self.isa.flags)
        self._ignored = frozenset(self.slots[name] for name in self.isa.ignored if name in self.slots)
        self._known: dict[bytes, Instruction] = {}
        # No encoding starts with another, so it is enough to try the lengths seen after the same first byte.
        self._lengths: list[list[int]] = [[] for _ in range(256)]
        self._section_starts = [section.address for section in program.sections]
        self._object_starts = [symbol.address for symbol in program.objects]

    def section_at(self, address: int) -> Section | None:
        index = bisect.bisect_right(self._section_starts, address) - 1
        section = self.program.sections[index] if index >= 0 else None
        return section if section and address < section.address + section.size else None

    def object_at(self, address: int) -> Symbol | None:
        index = bisect.bisect_right(self._object_starts, address) - 1
        symbol = self.program.objects[index] if index >= 0 else None
        return symbol if symbol and address < symbol.address + symbol.size else None

    def constant_at(self, address: int, size: int) -> int | None:
        section = self.section_at(address)
        if section is None or section.writable:
            return None
        offset = address - section.address
        data = section.data[offset : offset + size]
        return int.from_bytes(data, "little") if len(data) == size else None

    def decode(self, code: bytes, offset: int) -> Instruction | None:
        lengths = self._lengths[code[offset]]
        for length in lengths:
            if found := self._known.get(code[offset : offset + length]):
                return found
        found = self._lift(code[offset : offset + self.isa.lengths[-1]])
        if found is None or offset + found.length > len(code):
            return None
        if len(self._known) > MOST_ENCODINGS_KEPT:
            self._known.clear()
        self._known[code[offset : offset + found.length]] = found
        if found.length not in lengths:
            lengths.append(found.length)
        return found

    def _lift(self, code: bytes) -> Instruction | None:
        if len(code) < self.isa.lengths[0]:
            return None
        if extra := self.isa.extra(code):
            return self._from_table(extra)
        # A branch to itself or to the next instruction is lifted as a loop or a choice within one.
        if (branch := self.isa.branch(code)) and branch.offset not in (0, len(branch.model), MODEL_OFFSET):
            model = self.decode(branch.model, 0)
            return model and replace(model, offset=branch.offset)
        try:
            mark, *ops = self._context.translate(code, ORIGIN, max_instructions=1).ops
        except UNDECODABLE:
            return None
        template = Template(mark.inputs[0].size, self._flags, self._ignored, self.isa.is_page_relative(code))
        template.run(ops)
        return template.finish()

    def _from_table(self, extra: Extra) -> Instruction:
        template = Template(extra.length, self._flags, self._ignored)
        if extra.compute:
            values = [
                0 if self.slots[name] in self._ignored else template.register(self.slots[name])
                for name in extra.operands
            ]
            template.variables[self.slots[extra.result]] = extra.compute(template.graph, values)
        result = template.finish()
        result.special = extra.special
        result.flow = {"trap": kinds.STOP, "return": kinds.RETURN}.get(extra.special, kinds.NEXT)
        return result

    def instruction_at(self, address: int) -> Instruction | None:
        section = self.section_at(address)
        inside = section and address - section.address < len(section.data)
        return self.decode(section.data, address - section.address) if section and inside else None

    def disassemble(self, address: int) -> str:
        section = self.section_at(address)
        code = section.data[address - section.address :][: self.isa.lengths[-1]] if section else b""
        try:
            (first,) = self._context.disassemble(code, address, max_instructions=1).instructions
        except UNDECODABLE:
            return f"(bytes {code[:4].hex(' ')})"
        return f"{first.mnem} {first.body}".strip().lower()
