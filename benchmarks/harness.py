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
MEMORY_FAMILIES = {
    "core-slicing": "pmp",
    "opensbi-domains": "pmp",
    "bareslice": "gpt",
    "core-gapping": "gpt",
    "quarantine": "npt",
    "twinvisor": "gpt",
}
POWER_OFF = {
    # Stores 0x5555 to the test device at 0x100000.
    "riscv64": ("-machine virt", (0x001002B7, 0x00005337, 0x55530313, 0x0062A023, 0x10500073)),
    # Drives the first pin of the secure GPIO at 0x90b0000.
    "aarch64": (
        "-machine virt,secure=on,virtualization=on,gic-version=3 -cpu max,x-rme=on",
        (0xD2A12160, 0x52800021, 0xB9040001, 0xB9000401, 0xD503207F),
    ),
    # At the reset vector, writes 6 to port 0xcf9. A reset ends QEMU.
    "x86_64": ("-machine q35,smm=off,sata=off,smbus=off", (*[0] * 0x3FFC, 0xB00CF9BA, 0xF4F4EE06, 0, 0)),
}


def bare_boot(name: str, image: Path) -> list[str]:
    target = targets.load(name)
    size = ["-smp", str(target.layout.cores), "-m", f"{target.layout.ram.size}B"]
    machine, code = POWER_OFF[target.isa.name]
    image.write_bytes(struct.pack(f"<{len(code)}I", *code))
    return [str(qemu.program_of(target).path), *qemu.CUT_OFF, *size, *machine.split(), "-bios", str(image)]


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
        for name, memory in MEMORY_FAMILIES.items():
            everything = [SLICECHECK, "attack", name]
            two_families = [*everything, "--only", memory, "--only", "ipi"]
            commands = {
                "bare": bare_boot(name, image),
                "memory and ipi": two_families,
                "the catalogue": everything,
            }
            times = side_by_side(commands, rounds=7)
            bare = times.pop("bare")
            print(f"{name}: a bare boot takes {bare * 1000:.0f} ms")
            for (what, taken), goal in zip(times.items(), (25, 100), strict=True):
                print(f"  {what}: {taken:.2f} s, {taken / bare:.1f} boots (goal: at most {goal})", flush=True)
    campaign()
    same_verdicts()


if __name__ == "__main__":
    main()
