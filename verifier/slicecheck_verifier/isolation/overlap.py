"""Shows from several tokens of one boot that no two slices held the same thing at the same time.

Slice ids rise, so they are the boot's clock. A slice began at its own id, and was still there at the highest
id of any signed list that names it. Two slices coexisted exactly when those periods meet.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import itemgetter

from msgspec import Struct, msgpack

from slicecheck_sdk.layout import Range
from slicecheck_verifier.claims import Claims
from slicecheck_verifier.isolation.spans import Peaks
from slicecheck_verifier.policy.model import PlatformRules
from slicecheck_verifier.reason import Reason, mismatch

RULE = "overlap"
# Cores, addresses and cache ways lie side by side on one line, so that one search serves all three.
CORES, ADDRESSES, WAYS = range(3)
KIND_SHIFT = 65

Occupant = tuple[int, bytes]
"""A slice's id and what it holds."""


class Tenancy(Struct, frozen=True, gc=False):
    """All that this check needs of a token. It is packed, since a batch keeps one for each."""

    boot: bytes
    slice_id: int
    lists: bytes
    held: bytes


def tenancy_of(rules: PlatformRules, claims: Claims | None) -> Tenancy | None:
    """Pass `Appraisal.claims`, which only an authentic token has: a forgery must not accuse anyone."""
    if claims is None or (host := claims.platform.host) is None or (owned := claims.guest.slice) is None:
        return None
    resources, ways = owned.resources, owned.resources.cache_ways
    places = list(resources.memory)
    for device in resources.devices:
        if not any(window.shared and window.admits(device) for window in rules.devices):
            places.append(device.window)
    held = [(CORES, core, core) for core in resources.cores]
    held += [(ADDRESSES, place.base, place.end - 1) for place in places]
    held += [(WAYS, way, way) for way in range(ways.bit_length()) if ways >> way & 1]
    return Tenancy(
        claims.platform.instance_id + host.boot_id,
        owned.id,
        msgpack.encode((owned.live, owned.live_at_creation)),
        msgpack.encode(sorted(held)),
    )


def find_overlaps(tenancies: Sequence[Tenancy | None]) -> dict[int, Reason]:
    """The position of every token whose slice overlaps another, with one such overlap. O(n log n)."""
    boots = defaultdict(list)
    for position, tenancy in enumerate(tenancies):
        if tenancy:
            boots[tenancy.boot].append(position)
    found = {}
    for positions in boots.values():
        if len(positions) > 1:
            tokens = [tenancy for position in positions if (tenancy := tenancies[position])]
            slices = sorted({(token.slice_id, token.held) for token in tokens})
            last = _last_seen(tokens)
            if len(last) < len(slices):
                # One id stands for two different slices, so the lists cannot show that anything had ended.
                last = dict.fromkeys(last, slices[-1][0])
            reasons = dict(_spoiled_ways(slices, last))
            reasons |= {
                one: _reason(one, other, _in_common(one[1], other[1])) for one, other in _rivals(slices, last)
            }
            for position, token in zip(positions, tokens, strict=True):
                if reason := reasons.get((token.slice_id, token.held)):
                    found[position] = reason
    return found


def _last_seen(tokens: Sequence[Tenancy]) -> dict[int, int]:
    last = {token.slice_id: token.slice_id for token in tokens}
    for token in tokens:
        for live in msgpack.decode(token.lists):
            moment = max([token.slice_id, *live])
            for slice_id in (token.slice_id, *live):
                if last.get(slice_id, moment) < moment:
                    last[slice_id] = moment
    return last


def _spoiled_ways(slices: Sequence[Occupant], last: dict[int, int]) -> Iterator[tuple[Occupant, Reason]]:
    """A slice that is not held to some cache ways can fill those of any other."""
    partitioned = {held for held in {held for _, held in slices} if _spans(held)[-1][0] >> KIND_SHIFT == WAYS}
    if not partitioned:
        return
    loose = [one for one in slices if one[1] not in partitioned]
    last_to_go = list(accumulate(((last[one[0]], one) for one in loose), max))
    for one in slices:
        if one[1] in partitioned and (begun := bisect_right(loose, last[one[0]], key=itemgetter(0))):
            end, other = last_to_go[begun - 1]
            if end >= one[0]:
                yield one, _reason(one, other, "that it is held to no cache ways, so it can fill these")


def _rivals(slices: Sequence[Occupant], last: dict[int, int]) -> Iterator[tuple[Occupant, Occupant]]:
    edges = {edge for held in {held for _, held in slices} for span in _spans(held) for edge in span}

    # Of the earlier slices that held any of the same things, did the last to go outlast this one's start?
    by_end = sorted(slices, key=lambda occupant: last[occupant[0]])
    ranks = {occupant: rank for rank, occupant in enumerate(by_end, 1)}
    peaks = Peaks(edges)
    for one in slices:
        rank = peaks.raise_to(_spans(one[1]), ranks[one])
        if rank and last[by_end[rank - 1][0]] >= one[0]:
            yield one, by_end[rank - 1]

    # Of the later ones, did the first to come start before this one's end?
    peaks.clear()
    for own_rank, one in enumerate(reversed(slices), 1):
        rank = peaks.raise_to(_spans(one[1]), own_rank)
        if rank and slices[-rank][0] <= last[one[0]]:
            yield one, slices[-rank]


@lru_cache(maxsize=256)
def _spans(held: bytes) -> tuple[tuple[int, int], ...]:
    return tuple(
        ((kind << KIND_SHIFT) + first, (kind << KIND_SHIFT) + final + 1)
        for kind, first, final in msgpack.decode(held)
    )


def _reason(one: Occupant, other: Occupant, found: str) -> Reason:
    expected = f"nothing in common with slice {other[0]}, which was live at the same time"
    return mismatch(RULE, expected, found, f"slice {one[0]}")


@lru_cache(maxsize=256)
def _in_common(held: bytes, other: bytes) -> str:
    """The first shared core, addresses and cache way."""
    shared: dict[int, str] = {}
    reach = [0, 0]
    both = sorted((span, owner) for owner, packed in enumerate((held, other)) for span in _spans(packed))
    for (base, end), side in both:
        if (size := min(end, reach[1 - side]) - base) > 0:
            kind, first = divmod(base, 1 << KIND_SHIFT)
            names = f"core {first}", f"addresses {Range(first, size)}", f"cache way {first}"
            shared.setdefault(kind, names[kind])
        reach[side] = max(reach[side], end)
    return ", ".join(shared.values())
