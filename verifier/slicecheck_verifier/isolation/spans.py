"""Sets of addresses."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import pairwise

from slicecheck_sdk.layout import Range


class Spans:
    """The union of some ranges."""

    def __init__(self, ranges: Iterable[Range]) -> None:
        # Starts and ends alternate, so an address is inside when an odd number of edges is at or below it.
        self._edges: list[int] = []
        for base, end in sorted((span.base, span.end) for span in ranges):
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
