"""The harness's whole-process time, as a multiple of a bare QEMU boot of the same machine."""

import struct
import tempfile
from pathlib import Path

from _timing import SLICECHECK, side_by_side

from slicecheck_attacks import target as targets
from slicecheck_attacks.machines import qemu

# Stores 0x5555 to the board's test device at 0x100000, which powers it off.
POWER_OFF = struct.pack("<5I", 0x001002B7, 0x00005337, 0x55530313, 0x0062A023, 0x10500073)


def bare_boot(name: str, image: Path) -> list[str]:
    target = targets.load(name)
    size = ["-smp", str(target.layout.cores), "-m", f"{target.layout.ram.size}B"]
    return [str(qemu.program_of(target).path), *qemu.CUT_OFF, *size, "-machine", "virt", "-bios", str(image)]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        image = Path(folder, "off.bin")
        image.write_bytes(POWER_OFF)
        for name in ("core-slicing", "opensbi-domains"):
            two_families = [SLICECHECK, "attack", name, "--only", "pmp", "--only", "ipi"]
            times = side_by_side({"bare": bare_boot(name, image), "pmp and ipi": two_families}, rounds=7)
            bare = times.pop("bare")
            print(f"{name}: a bare boot takes {bare * 1000:.0f} ms")
            for what, taken in times.items():
                print(f"  {what}: {taken:.2f} s, {taken / bare:.1f} boots (goal: at most 25)")


if __name__ == "__main__":
    main()
