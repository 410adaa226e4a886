"""Platform parts whose signature has been checked, so that a known machine costs one signature, not two.

An entry records two facts that no policy can change: what these exact bytes say, and that this exact key
signed them. Whether that key is trusted, and everything else about a token, is decided anew each time.
"""

from threading import Lock

from slicecheck_verifier.formats.evidence import PlatformPart
from slicecheck_verifier.keys import PublicKey

MAX_ENTRIES = 1024
MAX_PART_SIZE = 8 * 1024


class PlatformCache:
    """Bounded, oldest out first, and safe to share between threads and between policies."""

    def __init__(self, entries: int = MAX_ENTRIES) -> None:
        self._limit = entries
        self._entries: dict[tuple[str, bytes], tuple[PlatformPart, PublicKey]] = {}
        self._writing = Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def part(self, token_format: str, encoded: bytes) -> PlatformPart | None:
        """An earlier reading of these bytes. It says nothing about trust."""
        entry = self._entries.get((token_format, encoded))
        return entry and entry[0]

    def signer(self, part: PlatformPart) -> PublicKey | None:
        """The key that this part's signature was found to hold under."""
        entry = self._entries.get((part.format, part.encoded))
        return entry and entry[1]

    def add(self, part: PlatformPart, signer: PublicKey) -> None:
        """Only for a token whose whole chain holds, so that forgeries push nothing out."""
        if len(part.encoded) <= MAX_PART_SIZE:
            with self._writing:
                self._entries[part.format, part.encoded] = part, signer
                if len(self._entries) > self._limit:
                    del self._entries[next(iter(self._entries))]
