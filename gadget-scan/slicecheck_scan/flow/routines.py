"""A function's blocks, found by following its branches."""

from dataclasses import dataclass, field

from slicecheck_scan.flow import instruction as kinds
from slicecheck_scan.flow import values as v
from slicecheck_scan.flow.graph import Graph
from slicecheck_scan.flow.instruction import Instruction
from slicecheck_scan.flow.lifter import Lifter
from slicecheck_scan.program import Stub

MOST_INSTRUCTIONS = 100_000
UNDECODED = 8  # a way for a block to end, beside those of an instruction

Placed = tuple[int, Instruction]


@dataclass(slots=True)
class Block:
    instructions: list[Placed]
    ending: int = kinds.NEXT
    successors: list[int] = field(default_factory=list)
    """For a branch: where it goes when taken, and then when not."""
    callee: int | None = None
    """A call without successors is the function's last act."""
    stub: Stub | None = None
    is_tail: bool = False

    @property
    def may_return(self) -> bool:
        return self.is_tail or self.ending in (kinds.RETURN, kinds.INDIRECT_JUMP, UNDECODED)


@dataclass(slots=True)
class Routine:
    address: int
    blocks: dict[int, Block]
    size: int
    """In instructions."""


class Decoder:
    def __init__(self, lifter: Lifter) -> None:
        self.lifter, self.program = lifter, lifter.program
        self.starts = set(self.program.functions)

    def decode(self, address: int, tables: dict[int, list[int]] | None = None) -> Routine:
        """`tables` has the targets of indirect jumps. A tail call is a block without instructions."""
        symbol = self.program.functions.get(address)
        end = address + symbol.size if symbol and symbol.size else None
        found: dict[int, Instruction] = {}
        endings: dict[int, Block] = {}
        leaders, pending, blocks = {address}, [address], {}
        while pending and len(found) < MOST_INSTRUCTIONS:
            at = pending.pop()
            if at != address and self._is_elsewhere(at):
                blocks[at] = self._call(at, [], is_tail=True)
            elif ending := self._follow(at, found, leaders, tables or {}, end):
                endings[ending[0]] = ending[1]
                fresh = [target for target in ending[1].successors if target not in leaders]
                leaders.update(fresh)
                pending += fresh
        for leader in leaders - blocks.keys():
            blocks[leader] = _cut(leader, found, endings, leaders)
        return Routine(address, blocks, len(found))

    def _is_elsewhere(self, address: int) -> bool:
        return address in self.starts or address in self.program.stubs

    def _follow(
        self,
        at: int,
        found: dict[int, Instruction],
        leaders: set[int],
        tables: dict[int, list[int]],
        end: int | None,
    ) -> tuple[int, Block] | None:
        """Decodes up to the next instruction that can go elsewhere, and says how that ends its block."""
        section = self.lifter.section_at(at)
        if section is None or not section.executable or at in found:
            return None
        code, base, decode, others = (
            section.data,
            section.address,
            self.lifter.decode,
            self.program.other_successors,
        )
        previous = None
        while at - base < len(code) and (instruction := decode(code, at - base)):
            found[at] = instruction
            following = at + instruction.length
            if instruction.flow != kinds.NEXT or at in others or following in self.starts:
                block = self._ending(at, instruction, previous, tables)
                if block.ending in (kinds.CALL, kinds.INDIRECT_CALL) and (
                    following == end or following in self.starts
                ):
                    block.successors = []  # nothing of this function follows, so the callee does not return
                block.successors += others.get(at, ())
                return at, block
            if following in found:
                leaders.add(following)
                break
            previous, at = (at, instruction), following
        return None

    def _ending(
        self, at: int, instruction: Instruction, previous: Placed | None, tables: dict[int, list[int]]
    ) -> Block:
        flow, target, following = (
            instruction.flow,
            at + instruction.offset & v.ALL_ONES,
            at + instruction.length,
        )
        if flow in (kinds.INDIRECT_CALL, kinds.INDIRECT_JUMP, kinds.RETURN) and (
            fixed := self._fixed_target(at, instruction, previous)
        ):
            flow, target = kinds.CALL if flow == kinds.INDIRECT_CALL else kinds.JUMP, fixed
        if flow == kinds.CALL:
            return self._call(target, [following])
        stub = self.program.stubs.get(target) if flow == kinds.JUMP else None
        if flow == kinds.INDIRECT_JUMP or (stub and stub.kind == "indirect"):
            return Block([], kinds.INDIRECT_JUMP, list(tables.get(at, ())), stub=stub)
        successors = {
            kinds.JUMP: [target],
            kinds.BRANCH: [target, following],
            kinds.NEXT: [following],
            kinds.INDIRECT_CALL: [following],
        }
        return Block([], flow, successors.get(flow, []))

    def _call(self, target: int, successors: list[int], is_tail: bool = False) -> Block:
        stub = self.program.stubs.get(target)
        if stub and stub.kind == "alias":
            target, stub = stub.target, self.program.stubs.get(stub.target)
        if stub and stub.kind in ("return", "nothing"):
            return Block([], kinds.RETURN if is_tail else kinds.CALL, successors, stub=stub)
        if (stub and not stub.returns) or target in self.program.never_return:
            successors, is_tail = [], False
        if stub and stub.kind == "indirect":
            return Block([], kinds.INDIRECT_CALL, successors, stub=stub, is_tail=is_tail)
        return Block([], kinds.CALL, successors, target, stub, is_tail)

    def _fixed_target(self, at: int, instruction: Instruction, previous: Placed | None) -> int | None:
        """Where two instructions make a far call, or a call goes through the GOT."""
        graph, registers = Graph(), dict[int, v.Value]()
        for address, each in filter(None, (previous, (at, instruction))):
            here = {kinds.HERE: address, kinds.PAGE: address & ~0xFFF}
            inputs = [here.get(slot) or registers.get(slot) or v.leaf(v.UNKNOWN) for slot in each.inputs]
            for transfer in each.transfers:
                place = graph.instantiate(transfer.address, inputs)
                if transfer.stored is None and isinstance(place, int):
                    inputs[transfer.input] = (
                        self.lifter.constant_at(place, transfer.size) or inputs[transfer.input]
                    )
            registers |= {slot: graph.instantiate(value, inputs) for slot, value in each.writes}
        target = graph.instantiate(instruction.operand, inputs)
        return target if isinstance(target, int) and self.is_code(target) else None

    def is_code(self, address: int) -> bool:
        section = self.lifter.section_at(address)
        return address in self.program.stubs or bool(section and section.executable)


def _cut(at: int, found: dict[int, Instruction], endings: dict[int, Block], leaders: set[int]) -> Block:
    instructions = []
    while instruction := found.get(at):
        instructions.append((at, instruction))
        if ending := endings.get(at):
            return Block(
                instructions, ending.ending, ending.successors, ending.callee, ending.stub, ending.is_tail
            )
        at += instruction.length
        if at in leaders:
            return Block(instructions, kinds.NEXT, [at])
    return Block(instructions, UNDECODED, callee=at)
