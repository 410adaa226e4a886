"""What a machine has behind its physical addresses."""

import bisect
from collections.abc import Mapping

from slicecheck_sdk.layout import Range


class MemoryMap:
    def __init__(self, names: Mapping[Range, str]) -> None:
        """The ranges must not overlap."""
        self.names = dict(sorted(names.items()))
        self._edges = [edge for region in self.names for edge in (region.base, region.end)]

    def __contains__(self, address: int) -> bool:
        return bisect.bisect_right(self._edges, address) % 2 == 1
