"""RISC-V physical memory protection, with Smepmp, as a guest in M-mode meets it.

`allows` says what the registers permit as they stand. `find_escape` asks what they could ever permit,
given that the guest may rewrite whatever is not locked.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from slicecheck_sdk.layout import ADDRESS_LIMIT
from slicecheck_verifier.claims import PmpFilter
from slicecheck_verifier.isolation.spans import Spans

R, W, X, LOCKED = 0x01, 0x02, 0x04, 0x80
RWX = R | W | X
MODE, OFF, TOR, NA4, NAPOT = 0x18, 0x00, 0x08, 0x10, 0x18
MML, MMWP, RLB = 0x1, 0x2, 0x4
PHYSICAL_LIMIT = 1 << 56
ENTRY_COUNTS = (16, 64)

Access = Literal["read", "write", "execute"]
_BITS: dict[Access, int] = {"write": W, "read": R, "execute": X}
# Smepmp's shared regions, by lock and permission bits: what M-mode may do there under MML.
_SHARED = {W: R | W, W | X: R | W, LOCKED | W: X, LOCKED | W | X: R | X, LOCKED | RWX: R}

Span = tuple[int, int]


class Escape(NamedTuple):
    address: int
    access: Access
    cause: str


def allows(state: PmpFilter, address: int, size: int, kind: Access) -> bool:
    """Whether M-mode may make this one access with the registers as they stand."""
    mseccfg = state.mseccfg or 0
    for index, config in enumerate(state.config):
        base, end = _span(state, index, config & MODE)
        if max(base, address) < min(end, address + size):
            whole = base <= address and address + size <= end
            return whole and bool(_rights(config, bool(mseccfg & MML)) & _BITS[kind])
    return bool(_default_rights(mseccfg) & _BITS[kind])


def find_escape(state: PmpFilter, readable: Spans, writable: Spans) -> Escape | None:
    """An access outside these sets that the guest can make, if there is one. A fetch counts as a read."""
    for (base, end), rights, cause in _reachable(state):
        for access, bit in _BITS.items():
            if rights & bit:
                address = (writable if bit == W else readable).first_outside(base, end)
                if address is not None:
                    return Escape(address, access, cause)
    return None


def _span(state: PmpFilter, index: int, mode: int) -> Span:
    """The addresses that an entry matches in this mode; none where the end is not above the base."""
    address = (state.addresses[index] << 2) % ADDRESS_LIMIT
    if mode == TOR:
        return (state.addresses[index - 1] << 2) % ADDRESS_LIMIT if index else 0, address
    if mode == NA4:
        return address, address + 4
    if mode == NAPOT:
        ones = address | 3
        return ones & (ones + 1), min((ones | (ones + 1)) + 1, ADDRESS_LIMIT)
    return 0, 0


def _rights(config: int, lockdown: bool) -> int:
    if lockdown:
        return _SHARED.get(config & (LOCKED | RWX), config & RWX if config & LOCKED else 0)
    return config & RWX if config & LOCKED else RWX


def _default_rights(mseccfg: int) -> int:
    if mseccfg & MMWP:
        return 0
    return R | W if mseccfg & MML else RWX


def _reachable(state: PmpFilter) -> Iterator[tuple[Span, int, str]]:
    """Each span that the guest can come to use, with its rights there and the reason."""
    mseccfg = state.mseccfg or 0
    undecided = [(0, ADDRESS_LIMIT)]
    if mseccfg & RLB:
        yield (0, PHYSICAL_LIMIT), RWX, "mseccfg.RLB is set, so locked entries can be rewritten"
    for index, config in enumerate(state.config):
        if not undecided:
            return
        if config & LOCKED:
            span = _span(state, index, config & MODE)
            # The guest can set MML at any time, which changes what the reserved encodings grant.
            rights = _rights(config, True) | _rights(config, bool(mseccfg & MML))
            if rights and config & MODE == TOR and span[0] >= span[1]:
                # No loader means this, and a core that computes `top - 1` would wrap around.
                cause = f"entry {index} grants an empty TOR range, which might match it"
                yield from ((part, rights, cause) for part in undecided)
            elif rights:
                yield from ((part, rights, f"entry {index} grants it") for part in _within(undecided, span))
            undecided = _without(undecided, *span)
        else:
            for span in _rewritten_spans(state, index):
                yield from ((part, RWX, f"entry {index} is not locked") for part in _within(undecided, span))
    for part in _within(undecided, (0, PHYSICAL_LIMIT)):
        yield part, _default_rights(mseccfg), "no locked entry denies it"
        if len(state.config) not in ENTRY_COUNTS:
            yield (
                part,
                RWX,
                f"only {len(state.config)} entries are reported, and a further one could grant it",
            )


def _rewritten_spans(state: PmpFilter, index: int) -> list[Span]:
    """What an unlocked entry can be made to match."""
    following = state.config[index + 1] if index + 1 < len(state.config) else 0
    if following & (LOCKED | MODE) != LOCKED | TOR:
        return [(0, PHYSICAL_LIMIT)]
    # A locked TOR entry freezes the address below it, but not that entry's mode.
    # If its own base could move, the entry below would already have reached everything.
    return [_span(state, index, NAPOT), _span(state, index, TOR)]


def _without(spans: list[Span], low: int, high: int) -> list[Span]:
    if low >= high:
        return spans
    rest = []
    for base, end in spans:
        if base < low:
            rest.append((base, end if end < low else low))
        if high < end:
            rest.append((base if base > high else high, end))
    return rest


def _within(spans: list[Span], bounds: Span) -> list[Span]:
    low, high = bounds
    if low >= high:
        return []
    return [
        (base if base > low else low, end if end < high else high)
        for base, end in spans
        if base < high and low < end
    ]
