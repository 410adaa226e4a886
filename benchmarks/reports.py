"""`slicecheck report` on many results, against Python reading and writing the same JSON."""

import sys
import tempfile
from pathlib import Path

from _timing import SLICECHECK, processor_seconds

from slicecheck.report.model import Result, report
from slicecheck.report.output import FORMATS, render

COPY = "import json, sys; print(json.dumps(json.load(open(sys.argv[1]))))"
SIZES = 10_000, 100_000


def _result(number: int) -> Result:
    """Nine in ten are waived, which every format lists one by one. The exit code is still 0."""
    name, target = f"family{number % 12}.attack{number}", f"target{number % 7}"
    details: dict[str, object] = {"probes": number, "fidelity": "enforced"}
    if number % 10 == 0:
        return Result(name, target, "pass", "contained", details)
    details |= {"advice": "look at the ranges", "waiver": {"reason": "known", "expires": "2030-01-01"}}
    return Result(name, target, "waived", f"a (hart 1) wrote {number << 12:#x} in b", details)


def main() -> None:
    times = []
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "report.json")
        for size in SIZES:
            file.write_text("\n".join(render(report("attack", list(map(_result, range(size)))), "json")))
            commands = {"copy": [sys.executable, "-c", COPY, str(file)]}
            commands |= {name: [SLICECHECK, "report", str(file), "--format", name] for name in FORMATS}
            times.append({name: processor_seconds(command) for name, command in commands.items()})
    small, large = times
    for name, spent in large.items():
        growth = f"{spent / small[name]:.1f}x the time for a tenth as many"
        print(f"{name:10}{spent:6.2f} s  {spent / large['copy']:.1f}x the copy  {growth}")


if __name__ == "__main__":
    main()
