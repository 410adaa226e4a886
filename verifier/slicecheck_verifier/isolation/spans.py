"""Sets of addresses."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise

from slicecheck_sdk.layout import Range


class Spans:
    """The union of some ranges."""

    def __init__(self, ranges: Iterable[Range]) -> None:
        # Starts and ends alternate, so an address is inside when an odd number of edges is at or below it.
        self._edges: list[int] = []
        for base, end in sorted([(span.base, span.base + span.size) for span in ranges]):
            if self._edges and base <= self._edges[-1]:
                self._edges[-1] = max(self._edges[-1], end)
            else:
                self._edges += base, end

    def first_outside(self, base: int, end: int) -> int | None:
        at = bisect_right(self._edges, base)
        address = self._edges[at] if at % 2 else base
        return address if address < end else None

    def first_inside(self, base: int, end: int) -> int | None:
        at = bisect_right(self._edges, base)
        if at == len(self._edges):
            return None
        address = base if at % 2 else self._edges[at]
        return address if address < end else None


def collisions(ranges: Iterable[Range]) -> Iterator[tuple[Range, Range]]:
    """Yields at least one pair if any two ranges overlap."""
    return (pair for pair in pairwise(sorted(ranges)) if pair[0].overlaps(pair[1]))


class Peaks:
    """The highest number put on each point of a line, as a segment tree. Spans start and end at `edges`."""

    def __init__(self, edges: Iterable[int]) -> None:
        self._edges = sorted(edges)
        self._leaves = 1 << len(self._edges).bit_length()
        self._nodes = lru_cache(maxsize=256)(self._find_nodes)
        self.clear()

    def clear(self) -> None:
        self._everywhere = [0] * (2 * self._leaves)
        self._somewhere = [0] * (2 * self._leaves)

    def raise_to(self, spans: tuple[tuple[int, int], ...], height: int) -> int:
        """Raises each (base, end) to at least `height`, and returns the highest that was there, or 0."""
        inside, touched = self._nodes(spans)
        everywhere, somewhere = self._everywhere, self._somewhere
        before = max([0, *map(somewhere.__getitem__, inside), *map(everywhere.__getitem__, touched)])
        for heights, nodes in ((everywhere, inside), (somewhere, touched)):
            for node in nodes:
                if heights[node] < height:
                    heights[node] = height
        return before

    def _find_nodes(self, spans: tuple[tuple[int, int], ...]) -> tuple[set[int], set[int]]:
        """The nodes that make up the spans, and those together with all above them."""
        inside: set[int] = set()
        touched: set[int] = set()
        for span in spans:
            low, high = (self._leaves + bisect_left(self._edges, edge) for edge in span)
            while low < high:
                if low % 2:
                    inside.add(low)
                if high % 2:
                    inside.add(high - 1)
                low, high = (low + 1) // 2, high // 2
        for node in inside:
            while node and node not in touched:
                touched.add(node)
                node //= 2
        return inside, touched
