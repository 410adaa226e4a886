"""Structured logs, and Prometheus metrics that every worker of a node adds to."""

import json
import logging
import mmap
import traceback
from collections.abc import Iterator
from itertools import product

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from slicecheck_verifier.service.audit import timestamp

logger = logging.getLogger("slicecheck.service")
logger.addHandler(logging.NullHandler())

_COUNTERS: dict[str, tuple[str, dict[str, tuple[str, ...]]]] = {
    "sessions": ("Sessions opened.", {"kind": ("attest", "release")}),
    "decisions": ("Decisions made.", {"kind": ("attest", "release"), "verdict": ("pass", "fail")}),
    "problems": ("Requests answered with problem+json.", {"status": tuple(map(str, range(400, 504)))}),
    "requests": ("Requests handled.", {}),
    "request_seconds": ("Time spent on requests.", {}),
}
_SERIES = [(name, *values) for name, (_, labels) in _COUNTERS.items() for values in product(*labels.values())]
_SLOTS = {series: slot for slot, series in enumerate(_SERIES)}


def log(event: str, level: int = logging.INFO, **fields: object) -> None:
    if logger.isEnabledFor(level):  # `logger.log` would also search the stack for a place that is not shown.
        logger.handle(logger.makeRecord(logger.name, level, "", 0, event, (), None, extra={"fields": fields}))


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": timestamp(record.created),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
        }
        if record.exc_info and (error := record.exc_info[1]):
            # The place but not the message, which could quote a value.
            place = traceback.extract_tb(error.__traceback__)[-1]
            line["error"] = f"{type(error).__name__} at {place.filename}:{place.lineno}"
        return json.dumps(line | getattr(record, "fields", {}))


class Metrics:
    """Made before the workers fork. Each writes only its own row of the shared memory, so none locks."""

    def __init__(self, workers: int) -> None:
        self._cells = memoryview(mmap.mmap(-1, 8 * workers * len(_SERIES))).cast("d")
        self.worker = 0
        self.policy_stale = False

    def add(self, *series: str, amount: float = 1) -> None:
        self._cells[self.worker * len(_SERIES) + _SLOTS[series]] += amount

    def collect(self) -> Iterator[Metric]:
        for name, (meaning, labels) in _COUNTERS.items():
            family = CounterMetricFamily(f"slicecheck_{name}", meaning, labels=list(labels))
            for values in product(*labels.values()):
                total = sum(self._cells[_SLOTS[name, *values] :: len(_SERIES)])
                if total or name != "problems":
                    family.add_metric(values, total)
            yield family
        meaning = "1 while the policy file is broken and an older policy is in force."
        yield GaugeMetricFamily("slicecheck_policy_stale", meaning, self.policy_stale)
