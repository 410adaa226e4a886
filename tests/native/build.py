"""Compilers and sources for the native tests."""

import subprocess
from pathlib import Path

import ziglang

ROOT = Path(__file__).parents[2]
SDK = ROOT / "sdk/slicecheck_sdk/c"
COMMON = ROOT / "fixtures/slicecheck_fixtures/firmware/common"
BAREMETAL = ROOT / "attacks/slicecheck_attacks/baremetal"
ZIG = Path(ziglang.__file__).with_name("zig")
WARNINGS = ["-Wall", "-Wextra", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def build_driver(gcc, driver):
    crypto = driver.with_name("crypto.o")
    # Debug keeps Zig's own bounds checks, and compiles fastest.
    run(
        ZIG,
        "build-obj",
        "-ODebug",
        "-fPIC",
        "-fstrip",
        "-fcompiler-rt",
        COMMON / "crypto.zig",
        cwd=crypto.parent,
    )
    sources = [
        source for folder in (SDK, COMMON, Path(__file__).parent / "c") for source in folder.glob("*.c")
    ]
    includes = ["-I", SDK, "-iquote", BAREMETAL, "-iquote", COMMON]
    hooks = "-Wl,--wrap=crypto_sha256,--wrap=crypto_sign"
    run(gcc, "-g", "-pthread", *WARNINGS, *SANITIZERS, *includes, *sources, crypto, hooks, "-o", driver)
