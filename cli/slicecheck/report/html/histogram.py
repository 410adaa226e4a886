"""The geometry of a timing histogram: for each time, one bar for each bit that was sent."""

from collections import Counter
from typing import NamedTuple

from slicecheck.report.html.shapes import Timings

WIDTH, HEIGHT, MOST_BINS = 280, 90, 16


class Bar(NamedTuple):
    series: int
    x: float
    width: float
    height: float
    label: str


class Histogram(NamedTuple):
    bars: list[Bar]
    ticks: list[tuple[float, int]]
    tallest: int


def _cycles(least: int, step: int) -> str:
    return f"{least} cycles" if step == 1 else f"{least} to {least + step - 1} cycles"


def draw(timings: Timings, beside: Timings) -> Histogram | None:
    """Its time axis also fits `beside`, so that the two can be compared."""
    if not any(timings.values()):
        return None
    times = [time for series in (*timings.values(), *beside.values()) for time, _ in series]
    least = min(times)
    step = (max(times) - least) // MOST_BINS + 1
    bins = (max(times) - least) // step + 1
    names = list(timings)[:2]
    counts: Counter[tuple[int, int]] = Counter()
    for series, name in enumerate(names):
        for time, count in timings[name]:
            counts[series, (time - least) // step] += count
    tallest, room = max([1, *counts.values()]), WIDTH / bins
    width = min(room * 0.45, 24)
    bars = [
        Bar(
            series,
            round((at + 0.5) * room + (series - 1) * width, 1),
            round(width, 1),
            round(max(HEIGHT * count / tallest, 1), 1),
            f"{names[series]}: {count} took {_cycles(least + at * step, step)}",
        )
        for (series, at), count in counts.items()
        if count
    ]
    ticks = [(round((at + 0.5) * room, 1), least + at * step) for at in sorted({0, bins // 2, bins - 1})]
    return Histogram(bars, ticks, tallest)
