"""What makes a result the same one in another run."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from slicecheck.report.model import Result
from slicecheck_scan.names import plain_name, plain_shape


def fingerprint(result: Result) -> str:
    """Ignores the status and message and, for a scan, addresses, the folder and compilers' suffixes.

    Like findings in one function share a fingerprint, as they do in a baseline.
    """
    parts = [result.check, result.id, result.subject]
    if result.check == "scan":
        function, shape = (str(result.details.get(key) or "") for key in ("function", "shape"))
        parts[2:] = PurePath(result.subject).name, plain_name(function), plain_shape(shape)
        parts += ["not gating"] * (result.details.get("gating") is False)
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def distinct_fingerprints(results: Iterable[Result]) -> Iterator[str]:
    """Each result's fingerprint, numbered from 1 among those that share it."""
    seen: Counter[str] = Counter()
    for each in map(fingerprint, results):
        seen[each] += 1
        yield f"{each}:{seen[each]}"
