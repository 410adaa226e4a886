"""What lifting or scanning one file costs, each in a new process so that nothing is cached."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pypcode

from slicecheck_scan.findings import Scope
from slicecheck_scan.load import load
from slicecheck_scan.program import Program

BATCH, LONGEST_INSTRUCTION = 256, 15
SAMPLE_SECONDS = 0.25


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    count: int
    """Instructions lifted, or functions scanned."""
    megabytes: float
    """The peak of the process and its workers together, with shared pages counted once; sampled."""


def _lift(program: Program) -> int:
    context, instructions = pypcode.Context("x86:LE:64:default"), 0
    for section in program.sections:
        offset = 0
        while section.executable and offset < len(section.data):
            code = section.data[offset : offset + BATCH * LONGEST_INSTRUCTION]
            try:
                ops = context.translate(code, section.address + offset, max_instructions=BATCH).ops
            except (pypcode.BadDataError, pypcode.UnimplError):
                offset += 1
                continue
            for op in ops:
                if op.opcode == pypcode.OpCode.IMARK:
                    instructions += 1
                    offset += op.inputs[0].size
                    continue
                for operand in (op.output, *op.inputs):
                    if operand is not None:
                        _ = operand.space.name, operand.offset, operand.size
    return instructions


def _megabytes(process: str) -> float:
    folder = Path("/proc", process)
    with suppress(OSError, IndexError):  # It has just ended.
        own = int((folder / "smaps_rollup").read_text().split("\nPss:")[1].split()[0]) / 1024
        children = " ".join(path.read_text() for path in folder.glob("task/*/children")).split()
        return own + sum(map(_megabytes, children))
    return 0


def cost(job: str, path: Path) -> Cost:
    """`job` is lift or scan. Only the scan's time includes loading the file."""
    peak = 0.0
    with subprocess.Popen([sys.executable, __file__, job, path], stdout=subprocess.PIPE, text=True) as child:
        while child.poll() is None:
            peak = max(peak, _megabytes(str(child.pid)))
            time.sleep(SAMPLE_SECONDS)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, child.args)
        seconds, cpu_seconds, count = child.stdout.read().split()
    return Cost(float(seconds), float(cpu_seconds), int(count), peak)


def _clocks() -> tuple[float, float]:
    return time.perf_counter(), sum(os.times()[:4])


def _measure(job: str, path: Path) -> None:
    if job == "lift":
        program = load([path]).program
        start = _clocks()
        count = _lift(program)
    else:
        from slicecheck_scan.scan import scan

        start = _clocks()
        count = scan(load([path]).program, Scope()).functions
    print(*(after - before for before, after in zip(start, _clocks(), strict=True)), count)


if __name__ == "__main__":
    _measure(sys.argv[1], Path(sys.argv[2]))
