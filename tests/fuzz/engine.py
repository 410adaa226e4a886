"""What a fuzzer is, and the two oracles that all of them share: no crash and no hang."""

import random
import signal
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

HUNG_SECONDS = 5
"""Of CPU time, so that a busy machine finds no hang."""
KEPT_INPUTS = 300


class FalseAccept(Exception):
    """The product took an input that the fuzzer's own model says it must refuse, or misread it."""


class Hang(BaseException):
    """Not an Exception, so that the code under test cannot swallow it."""


@dataclass(frozen=True)
class Fuzzer:
    seeds: Sequence[bytes]
    """Each is accepted."""
    mutate: Callable[[bytes, random.Random], bytes]
    check: Callable[[bytes], str]
    """Says how far the input got: "accepted", or where it was refused."""
    refusals: tuple[type[Exception], ...] = ()
    """The product's own errors. Any other exception is a crash."""


@dataclass
class Tally:
    outcomes: Counter = field(default_factory=Counter)
    findings: dict = field(default_factory=dict)
    """The first input and error for each kind and place."""

    def __str__(self):
        outcomes = ", ".join(f"{count:,} {name}" for name, count in self.outcomes.most_common())
        return f"{self.outcomes.total():,} inputs ({outcomes})"


def require(condition, what):
    if not condition:
        raise FalseAccept(what)


def _hung(*_):
    raise Hang


def _place(error):
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    return f"{last.tb_frame.f_code.co_name}:{last.tb_lineno}"


def attempt(fuzzer, data, tally, seconds=HUNG_SECONDS):
    signal.signal(signal.SIGPROF, _hung)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        outcome = fuzzer.check(data)
    except fuzzer.refusals:
        outcome = "refused"
    except (Exception, Hang) as error:
        outcome = {FalseAccept: "false accept", Hang: "hang"}.get(type(error), "crash")
        detail = error if outcome == "false accept" else f"{type(error).__name__} in {_place(error)}"
        tally.findings.setdefault(f"{outcome}: {detail}", (data, error))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    tally.outcomes[outcome] += 1
    return outcome


def run_seeded(fuzzer, runs, seed=0, tally=None):
    """Changes the seeds, and inputs that were accepted after a change, so that changes pile up."""
    rng, tally, kept = random.Random(seed), tally or Tally(), list(fuzzer.seeds)
    for _ in range(runs):
        data = parent = rng.choice(kept if rng.random() < 0.4 else fuzzer.seeds)
        while data == parent or rng.random() < 0.25:
            data = fuzzer.mutate(data, rng)
        if attempt(fuzzer, data, tally) == "accepted" and len(data) < 2 * max(map(len, fuzzer.seeds)):
            kept = [*kept[-KEPT_INPUTS:], data]
    return tally
