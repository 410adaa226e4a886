"""`./run fuzz`: each fuzzer in a process of its own, first seeded and then guided by coverage."""

import argparse
import hashlib
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from fuzz import engine
from fuzz.catalogue import FUZZERS
from native.build import build_driver

RUNS = {"evidence": 1_000_000, "agent-serial": 1_000_000, "agent-mailbox": 1_000_000}
USUAL_RUNS = 20_000
MEMORY_CAP = 4 << 30
FINDINGS = Path("slicecheck-reports/fuzz")


def finish(name, how, tally):
    """Leaves at once, since libFuzzer has no other way back."""
    print(f"{name}, {how}: {tally}")
    for what, (data, error) in tally.findings.items():
        FINDINGS.mkdir(parents=True, exist_ok=True)
        saved = FINDINGS / f"{name}-{hashlib.sha256(data).hexdigest()[:12]}"
        saved.write_bytes(data)
        print(f"  {what}; again with: ./run fuzz {name} --input {saved}")
        print("".join(traceback.format_exception(error, limit=-3, chain=False))[:1000])
    sys.stdout.flush()
    os._exit(bool(tally.findings))


def run_guided(name, fuzzer, seconds, seed, folder):
    import atheris

    for module in [module for key, module in sys.modules.items() if key.startswith("slicecheck")]:
        classes = [value for value in vars(module).values() if isinstance(value, type)]
        for owner in (module, *classes):
            for value in vars(owner).values():
                if type(value) is type(finish) and value.__module__ == module.__name__:
                    atheris.instrument_func(value)
    (corpus := folder / "corpus").mkdir()
    for number, data in enumerate(fuzzer.seeds):
        (corpus / str(number)).write_bytes(data)
    tally, end = engine.Tally(), time.process_time() + seconds

    def mutate(data, room, seed):
        rng = random.Random(seed)
        return fuzzer.mutate(data, rng)[:room] if rng.random() < 0.8 else atheris.Mutate(data, room)

    def one(data):
        engine.attempt(fuzzer, data, tally)
        if time.process_time() > end:
            finish(name, f"guided, {len(list(corpus.iterdir()))} kept for new coverage", tally)

    options = ["-verbosity=0", "-max_len=32768", f"-seed={seed + 1}", f"-artifact_prefix={name}-"]
    atheris.Setup([name, str(corpus), *options], one, custom_mutator=mutate)
    atheris.Fuzz()


def run_one(name, how, options, folder):
    def driver():
        build_driver("gcc", folder / "driver")
        return folder / "driver"

    fuzzer = FUZZERS[name](folder, driver)
    tally = engine.Tally()
    if options.input:
        engine.attempt(fuzzer, options.input.read_bytes(), tally)
        finish(name, "again", tally)
    if {engine.attempt(fuzzer, data, tally) for data in fuzzer.seeds} != {"accepted"}:
        sys.exit(f"{name}: not every seed is accepted: {tally} {list(tally.findings)}")
    if how == "guided":
        run_guided(name, fuzzer, options.seconds, options.seed, folder)
    if not name.startswith("firmware"):  # ASan reserves terabytes.
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    runs = RUNS.get(name, USUAL_RUNS) if options.runs is None else options.runs
    finish(name, f"seed {options.seed}", engine.run_seeded(fuzzer, runs, options.seed))


def main():
    parser = argparse.ArgumentParser("./run fuzz", description=__doc__, epilog=", ".join(FUZZERS))
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--runs", type=int, help="seeded inputs for each fuzzer")
    parser.add_argument("--seconds", type=int, default=30, help="CPU time for each under Atheris")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--input", type=Path, help="run one saved input again")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        name, how, folder = options.child
        run_one(name, how, options, Path(folder))
    if unknown := set(options.names) - FUZZERS.keys():
        parser.error(f"no fuzzer is named {min(unknown)}")
    failed = set()
    for name in options.names or FUZZERS:
        # Atheris sees only Python, and the firmware runs in another process.
        guided = options.seconds and not options.input and not name.startswith("firmware")
        for how in ["seeded"] * (options.runs != 0) + ["guided"] * bool(guided):
            with tempfile.TemporaryDirectory() as folder:
                command = [sys.executable, "-m", "fuzz", *sys.argv[1:], "--child", name, how, folder]
                if subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
                    failed.add(name)
    sys.exit(f"findings in: {', '.join(sorted(failed))}" if failed else 0)


main()
