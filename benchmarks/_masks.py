"""Finds Linux's x86-64 index masks, and the accesses that each guards, without the scanner's analysis."""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import pypcode
from elftools.elf.elffile import ELFFile
from pypcode import OpCode

from slicecheck_scan.load import Loaded

NOP = bytes.fromhex("0f1f00")
AND_WITHIN = 7
FOLLOWED_INSTRUCTIONS = 60
RAX = frozenset({0})
# RBX, RBP and R12 to R15, by their offsets in SLEIGH's register space, where the last of the 16 ends at 0xC0.
CALLEE_SAVED = frozenset({0x18, 0x28, 0xA0, 0xA8, 0xB0, 0xB8})
REGISTERS_END = 0xC0


class Instruction(NamedTuple):
    address: int
    data: bytes
    mnemonic: str
    operands: list[str]


class Site(NamedTuple):
    function: str
    address: int
    """Of the sbb."""
    accesses: frozenset[int]
    """Loads and stores whose address comes from the masked value by registers, callers' included."""


class Masks:
    def __init__(self, loaded: Loaded) -> None:
        self._loaded, self._program = loaded, loaded.program
        self._context = pypcode.Context("x86:LE:64:default")
        code = list(self._sweep())
        self._at = {instruction.address: instruction for instruction in code}
        self._after_calls = defaultdict(list)
        for address, data, mnemonic, operands in code:
            if mnemonic == "CALL" and operands[0].startswith("0x"):
                self._after_calls[self.function_at(int(operands[0], 16))].append(address + len(data))
        self.sites = [
            Site(self.function_at(sbb.address), sbb.address, self._accesses(sbb))
            for n, sbb in enumerate(code)
            if sbb.mnemonic == "SBB"
            and sbb.operands[0] == sbb.operands[1]
            and len(sbb.data) == len(NOP)
            and sbb.data[0] & 0xF8 == 0x48  # REX.W
            and code[n - 1].mnemonic == "CMP"
            and any(later.mnemonic == "AND" for later in code[n + 1 : n + 1 + AND_WITHIN])
        ]

    def function_at(self, address: int) -> str:
        functions = self._program.functions
        inside = (f for f in functions.values() if 0 <= address - f.address < f.size)
        function = functions.get(address) or next(inside, None)
        return function.name if function else "(no function)"

    def remove(self, sites: Iterable[Site], mutant: Path) -> None:
        """Writes a copy of the file in which a NOP stands for each site's sbb."""
        places = [self._loaded.locate(site.address) for site in sites]
        content = bytearray(places[0].file.read_bytes())
        elf = ELFFile(io.BytesIO(content))
        for place in places:
            section = elf.get_section_by_name(place.section)
            offset = section["sh_offset"] + place.address - section["sh_addr"]
            content[offset : offset + len(NOP)] = NOP
        mutant.write_bytes(content)

    def _sweep(self) -> Iterator[Instruction]:
        for section in self._program.sections:
            offset = 0
            while section.executable and offset < len(section.data):
                try:
                    listing = self._context.disassemble(section.data, section.address + offset, offset)
                except (pypcode.BadDataError, pypcode.UnimplError):
                    offset += 1
                    continue
                for each in listing.instructions:
                    data = section.data[offset : offset + each.length]
                    yield Instruction(each.addr.offset, data, each.mnem, each.body.split(","))
                    offset += each.length

    def _step(self, instruction: Instruction, masked: frozenset[int]) -> tuple[frozenset[int], bool]:
        """The registers that depend on the mask afterwards, and whether an address did."""
        held, accesses = {("register", offset) for offset in masked}, False
        zeroes = instruction.mnemonic == "XOR" and len(set(instruction.operands)) == 1
        for op in self._context.translate(instruction.data, instruction.address, max_instructions=1).ops:
            depends = [(each.space.name, each.offset) in held for each in op.inputs]
            accesses |= op.opcode in (OpCode.LOAD, OpCode.STORE) and depends[1]
            if op.output:
                carries = any(depends) and op.opcode != OpCode.LOAD and not zeroes
                (held.add if carries else held.discard)((op.output.space.name, op.output.offset))
        return frozenset(at for space, at in held if space == "register" and at < REGISTERS_END), accesses

    def _successors(self, at: Instruction, masked: frozenset[int]) -> Iterator[tuple[int, frozenset[int]]]:
        direct = at.operands[0].startswith("0x") and (at.mnemonic[0] == "J" or at.mnemonic == "CALL")
        target = int(at.operands[0], 16) if direct else 0
        stub = self._program.stubs.get(target)
        if at.mnemonic == "RET" or (stub and stub.kind == "return"):
            yield from ((after, masked & RAX) for after in self._after_calls[self.function_at(at.address)])
        elif direct and not stub:
            yield target, masked
        ends = target in self._program.never_return or (stub and not stub.returns)
        if at.mnemonic not in ("JMP", "RET", "INT3", "UD2") and not (at.mnemonic == "CALL" and ends):
            yield at.address + len(at.data), masked & CALLEE_SAVED if at.mnemonic == "CALL" else masked

    def _accesses(self, sbb: Instruction) -> frozenset[int]:
        mask = frozenset({self._context.registers[sbb.operands[0]].offset})
        frontier, seen, found = {(sbb.address + len(sbb.data), mask)}, set(), set()
        for _ in range(FOLLOWED_INSTRUCTIONS):
            seen |= frontier
            following = set()
            for address, before in frontier:
                if before and address in self._at:
                    after, accesses = self._step(self._at[address], before)
                    if accesses:
                        found.add(address)
                    following.update(self._successors(self._at[address], after))
            frontier = following - seen
        return frozenset(found)
