"""A function's control flow with its small callees copied in, so that checks and masks in helpers count."""

import functools
import heapq
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from slicecheck_scan.flow import instruction as kinds
from slicecheck_scan.flow.routines import UNDECODED, Block, Decoder, Routine
from slicecheck_scan.program import Program

# A callee is copied in if it has no more instructions than this, together with what it copies in.
SMALL_ROUTINE = 72
SMALL_SYMBOL_BYTES = 400
NEVER = 1 << 20
DEEPEST_COPY = 3
MOST_SPOTS_FOR_COPIES = 3000
BIT_SEARCHES = re.compile(r"_*find_(first|next|last)\w*_bit")


def is_bit_search(program: Program, address: int | None) -> bool:
    """Linux's and Xen's searches of a bitmap give at most the size that they were told."""
    named = program.stubs.get(address or 0) or program.functions.get(address or 0)
    return bool(named and BIT_SEARCHES.fullmatch(named.name))


@dataclass(eq=False, slots=True)
class Frame:
    routine: Routine
    depth: int = 0
    caller: "Spot | None" = None
    spots: dict[int, "Spot"] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Spot:
    """A block in one frame."""

    block: Block
    frame: Frame
    index: int = -1
    """In reverse post-order."""
    successors: list["Spot"] = field(default_factory=list)
    predecessors: list["Spot"] = field(default_factory=list)
    enters: Frame | None = None
    leaves: list[Frame] = field(default_factory=list)
    """The frames that end with it, innermost first."""

    @property
    def address(self) -> int:
        """Of its last instruction, or of the jump that led to it."""
        return self.block.instructions[-1][0] if self.block.instructions else self._origin()

    def _origin(self) -> int:
        before = (spot for spot in self.predecessors if spot.block.instructions)
        return next((spot.address for spot in before), self.frame.routine.address)


class Expander:
    def __init__(self, decoder: Decoder, boundaries: frozenset[int]) -> None:
        self._decoder, self._boundaries = decoder, boundaries
        self._small = functools.lru_cache(maxsize=8192)(self._decode_if_small)
        self._cost = functools.lru_cache(maxsize=None)(self._cost_of_copying)
        self.call_length = functools.lru_cache(maxsize=None)(self._shortest_call)
        self._returns = functools.lru_cache(maxsize=None)(self._can_return)

    def _decode_if_small(self, address: int) -> Routine | None:
        symbol = self._decoder.program.functions.get(address)
        if address in self._decoder.program.stubs or (symbol and symbol.size > SMALL_SYMBOL_BYTES):
            return None
        return self._decoder.decode(address)

    def _cost_of_copying(self, address: int, depth: int) -> int | None:
        routine = self._small(address) if depth <= DEEPEST_COPY and address not in self._boundaries else None
        if routine is None or routine.size > SMALL_ROUTINE or is_bit_search(self._decoder.program, address):
            return None
        cost = routine.size
        for block in routine.blocks.values():
            if block.ending in (kinds.INDIRECT_JUMP, UNDECODED):
                return None
            if block.ending == kinds.CALL and block.callee is not None:
                cost += self._cost(block.callee, depth + 1) or 0
        return cost if cost <= SMALL_ROUTINE * 3 // 2 else None

    def _can_return(self, address: int) -> bool:
        routine = self._small(address)
        return routine is None or any(block.may_return for block in routine.blocks.values())

    def _shortest_call(self, address: int, depth: int = 1) -> int:
        """The fewest instructions in which a function returns. A way through a fence does not count."""
        if address in self._decoder.program.stubs or address in self._boundaries:
            return 0
        blocks, pending, seen = self._decoder.decode(address).blocks, [(0, address)], set()
        while pending:
            length, at = heapq.heappop(pending)
            block = blocks[at]
            specials = {instruction.special for _, instruction in block.instructions}
            if at in seen or "fence" in specials or specials >= {"dsb", "isb"}:
                continue
            seen.add(at)
            length += len(block.instructions)
            if depth and block.ending == kinds.CALL and block.callee is not None:
                length += self.call_length(block.callee, depth - 1)
            if block.may_return:
                return length
            for successor in block.successors:
                heapq.heappush(pending, (length, successor))
        return NEVER

    def expand(self, routine: Routine) -> list[Spot]:
        """In reverse post-order."""
        made = 0

        def spot_at(frame: Frame, address: int) -> Spot:
            nonlocal made
            if address not in frame.spots:
                made += 1
                frame.spots[address] = Spot(frame.routine.blocks[address], frame)
            return frame.spots[address]

        def link(spot: Spot) -> Iterator[Spot]:
            block, frame = spot.block, spot.frame
            callee = block.callee if block.ending == kinds.CALL else None
            small = (
                callee is not None and made < MOST_SPOTS_FOR_COPIES and self._cost(callee, frame.depth + 1)
            )
            if callee is not None and small and (copied := self._small(callee)):
                spot.enters = Frame(copied, frame.depth + 1, spot)
                spot.successors = [spot_at(spot.enters, callee)]
            elif callee is not None and not self._returns(callee):
                pass
            elif block.ending == kinds.RETURN or block.is_tail:
                while (caller := frame.caller) and not spot.successors:
                    spot.leaves.append(frame)
                    frame = caller.frame
                    spot.successors = [spot_at(frame, address) for address in caller.block.successors]
                    if not caller.block.is_tail:
                        break
            else:
                spot.successors = [spot_at(frame, address) for address in block.successors]
            return iter(spot.successors)

        entry = spot_at(Frame(routine), routine.address)
        seen, stack, order = {entry}, [(entry, link(entry))], []
        while stack:
            spot, successors = stack[-1]
            if (successor := next(successors, None)) is None:
                order.append(stack.pop()[0])
                continue
            successor.predecessors.append(spot)
            if successor not in seen:
                seen.add(successor)
                stack.append((successor, link(successor)))
        order.reverse()
        for index, spot in enumerate(order):
            spot.index = index
        return order
