"""Measures how much a series of timings says about the bits that were sent."""

import bisect
import math
import random
import statistics
from collections import Counter
from collections.abc import Sequence

from slicecheck_attacks.verdict import Channel

SHUFFLES = 60
BINS = 4


def _mutual_information(bits: Sequence[int], bins: Sequence[int]) -> float:
    total, by_bit, by_bin = len(bits), Counter(bits), Counter(bins)
    joint = Counter(zip(bits, bins, strict=True))
    return (
        sum(count * math.log2(count * total / (by_bit[x] * by_bin[y])) for (x, y), count in joint.items())
        / total
    )


def measure(bits: Sequence[int], timings: Sequence[int], rng: random.Random) -> Channel:
    """A finite sample always shows some information. Shuffling the bits shows how much is chance."""
    cuts = statistics.quantiles(timings, n=BINS, method="inclusive")
    bins = [bisect.bisect_left(cuts, timing) + bisect.bisect_right(cuts, timing) for timing in timings]
    chance = [_mutual_information(rng.sample(bits, len(bits)), bins) for _ in range(SHUFFLES)]
    return Channel(_mutual_information(bits, bins) - statistics.fmean(chance), statistics.pstdev(chance))
