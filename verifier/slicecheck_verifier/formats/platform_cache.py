"""What earlier tokens showed, so that a known machine costs one signature and a known slice no second proof.

Entries are found by exact bytes. They record what those bytes say, which key signed them, and what one
policy makes of them. Trust in that key, the second signature, the nonce, revocations and periods are
checked anew each time.
"""

from threading import Lock
from typing import TYPE_CHECKING, TypeVar

from slicecheck_verifier.formats.evidence import Evidence, Lasting, PlatformPart
from slicecheck_verifier.keys import PublicKey

if TYPE_CHECKING:
    from slicecheck_verifier.rules.findings import Findings

MAX_ENTRIES = 1024
MAX_PART_SIZE = 8 * 1024

Key = TypeVar("Key")
Value = TypeVar("Value")


class PlatformCache:
    """Bounded, oldest out first, and safe to share between threads and between policies.

    Add only what a whole signature chain holds for, so that forgeries push nothing out.
    """

    def __init__(self, entries: int = MAX_ENTRIES) -> None:
        self._limit = entries
        self._entries: dict[tuple[str, bytes], tuple[PlatformPart, PublicKey]] = {}
        self._slices: dict[Lasting, tuple[Evidence, object, Findings]] = {}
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
        if len(part.encoded) <= MAX_PART_SIZE:
            self._keep(self._entries, (part.format, part.encoded), (part, signer))

    def earlier(self, lasting: Lasting) -> Evidence | None:
        """The reading of a token that differed at most in its challenge and second signature."""
        entry = self._slices.get(lasting)
        return entry and entry[0]

    def findings(self, lasting: Lasting, policy: object) -> "Findings | None":
        """`policy` is a `Policy.identity`."""
        entry = self._slices.get(lasting)
        return entry[2] if entry and entry[1] is policy else None

    def add_slice(self, evidence: Evidence, policy: object, findings: "Findings") -> None:
        if evidence.lasting and all(len(part or b"") <= MAX_PART_SIZE for part in evidence.lasting):
            self._keep(self._slices, evidence.lasting, (evidence, policy, findings))

    def _keep(self, entries: dict[Key, Value], key: Key, value: Value) -> None:
        with self._writing:
            entries[key] = value
            if len(entries) > self._limit:
                del entries[next(iter(entries))]
