"""The harness's whole-process time, as a multiple of a bare QEMU boot of the same machine."""

import json
import mmap
import statistics
import struct
import subprocess
import tempfile
import time
from pathlib import Path

from _timing import SLICECHECK, side_by_side

from slicecheck_attacks import ops
from slicecheck_attacks import target as targets
from slicecheck_attacks.machines import qemu
from slicecheck_attacks.rig import Rig

PROBES = 1_000_000
# Stores 0x5555 to the board's test device at 0x100000, which powers it off.
POWER_OFF = struct.pack("<5I", 0x001002B7, 0x00005337, 0x55530313, 0x0062A023, 0x10500073)


def bare_boot(name: str, image: Path) -> list[str]:
    target = targets.load(name)
    size = ["-smp", str(target.layout.cores), "-m", f"{target.layout.ram.size}B"]
    return [str(qemu.program_of(target).path), *qemu.CUT_OFF, *size, "-machine", "virt", "-bios", str(image)]


def one_boot_per_check(rounds: int = 15) -> float:
    """The usual method at its best: the firmware is built, and the harness is already running."""
    rig = Rig.build(targets.load("core-slicing"))
    attacker, victim, *_ = rig.target.layout.guests
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        with rig.boot() as booted:
            (outcome,) = booted.agents.run(attacker.core, [ops.load(victim.agent_base)])
            assert outcome.trapped
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def campaign() -> None:
    command = [SLICECHECK, "attack", "core-slicing", "--random", str(PROBES), "--seed", "11"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        peak = 0
        while run.poll() is None:
            peak = max(peak, resident_bytes(run.pid))
            time.sleep(0.2)
    assert run.returncode == 0
    rate, usual = PROBES / (time.perf_counter() - start), 1 / one_boot_per_check()
    print(f"random campaign: {rate:,.0f} probes/s against {usual:.1f} with one boot per check")
    print(f"  {rate / usual:,.0f} times as many (goal: at least 1,000)")
    print(f"  {PROBES:,} probes peak at {peak / 1e6:.0f} MB, QEMU included (goal: under 300)")


def resident_bytes(pid: int) -> int:
    """Of a process and its children."""
    try:
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    except OSError:
        return 0
    return pages * mmap.PAGESIZE + sum(resident_bytes(int(child)) for child in children.split())


def same_verdicts(runs: int = 20) -> None:
    command = [SLICECHECK, "attack", "core-slicing", "--seed", "5", "--format", "json"]
    reports = (json.loads(subprocess.run(command, capture_output=True).stdout) for _ in range(runs))
    distinct = {tuple((result["id"], result["status"]) for result in report["results"]) for report in reports}
    print(f"{runs} runs of the catalogue with one seed give {len(distinct)} set(s) of verdicts (goal: 1)")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        image = Path(folder, "off.bin")
        image.write_bytes(POWER_OFF)
        for name in ("core-slicing", "opensbi-domains"):
            everything = [SLICECHECK, "attack", name]
            two_families = [*everything, "--only", "pmp", "--only", "ipi"]
            commands = {
                "bare": bare_boot(name, image),
                "pmp and ipi": two_families,
                "the catalogue": everything,
            }
            times = side_by_side(commands, rounds=7)
            bare = times.pop("bare")
            print(f"{name}: a bare boot takes {bare * 1000:.0f} ms")
            for (what, taken), goal in zip(times.items(), (25, 100), strict=True):
                print(f"  {what}: {taken:.2f} s, {taken / bare:.1f} boots (goal: at most {goal})")
    campaign()
    same_verdicts()


if __name__ == "__main__":
    main()
