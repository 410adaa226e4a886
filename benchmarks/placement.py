"""What the trace costs, against no trace and against QEMU's own execution log."""

import statistics
import time
from dataclasses import replace

from msgspec import structs

from slicecheck_attacks import target as targets
from slicecheck_attacks.machines import trace
from slicecheck_attacks.platforms.verbs import Attests
from slicecheck_attacks.rig import Rig

ROUNDS, TOKENS = 5, 3


def logging(rig: Rig) -> Rig:
    """The log at its cheapest: it is neither stored nor parsed."""
    file = rig.target.file
    arguments = (*file.machine.arguments, "-d", "exec,nochain", "-D", "/dev/null")
    machine = structs.replace(file.machine, arguments=arguments, timeout=300)
    return replace(rig, target=structs.replace(rig.target, file=structs.replace(file, machine=machine)))


def seconds(rig: Rig, *needs: str) -> float:
    start = time.perf_counter()
    with rig.boot(needs=needs) as booted:
        for _ in range(TOKENS):
            booted.platform_as(Attests).attest(booted.layout.guests[0], bytes(64))
        if needs:
            assert booted.trace.read().visits
    return time.perf_counter() - start


def main() -> None:
    for name in ("core-slicing", "bareslice"):
        rig = Rig.build(targets.load(name))
        rounds = [(seconds(rig), seconds(rig, trace.NEED), seconds(logging(rig))) for _ in range(ROUNDS)]
        plain, traced, logged = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name}: a boot and {TOKENS} tokens take {plain * 1000:.0f} ms")
        print(f"  traced: {traced / plain:.2f} times as long")
        print(f"  with -d exec: {logged / traced:.1f} times as long as traced (goal: at least 2)")


if __name__ == "__main__":
    main()
