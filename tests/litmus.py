"""Compiles the litmus set, and reads from the compiler's own assembly what is left of each case."""

import re
import subprocess
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from slicecheck_attacks.build import cache, toolchain

SOURCES = Path(str(files("slicecheck_fixtures") / "litmus"))
FLAGS = ("-std=gnu11", "-g", "-Wall", "-Wextra", "-Werror", "-ffreestanding", "-fno-stack-protector")
ZIG_TARGETS = {
    "x86-64": ("-target", "x86_64-freestanding"),
    "aarch64": ("-target", "aarch64-freestanding"),
    "riscv64": ("-target", "riscv64-freestanding", "-mcpu=generic_rv64+m+a+c", "-mcmodel=medany"),
}
CONDITIONAL_BRANCH = {
    "x86-64": r"j(?!mp)\w+",
    "aarch64": r"b\.\w+|[ct]bn?z",
    "riscv64": r"b(eq|ne|lt|le|gt|ge)[uz]?",
}
# By the second word of a protected case's name: an instruction that its protection cannot do without.
PROTECTION = {
    "fence": r"lfence|isb|sb",
    "mask": r"sbb\w?|cmov\w+|sar\w?|csdb|sltu|sr[al]i",
    "range": r"and\w*|movzb\w+|shr\w?|u?div\w?|u?mul\w*|ubf\w+|lsr|ldrb|lbu|srli|remu|zext\.b",
    "window": r"nop",
    "plain": r".*",
}


class Build(NamedTuple):
    compiler: str
    isa: str
    optimisation: str

    def __str__(self) -> str:
        return "-".join(self)


BUILDS = [
    Build(compiler, isa, optimisation)
    for compiler, isa in [*(("clang", isa) for isa in ZIG_TARGETS), ("gcc", "x86-64")]
    for optimisation in ("O0", "O2", "Os")
]
GCC = "x86_64-linux-gnu-gcc"


class Compiled(NamedTuple):
    path: Path
    vulnerable: set[str]
    """Those that keep a conditional branch, in themselves or a callee."""
    branchless: set[str]
    protected: set[str]
    broken: set[str]
    """Protected cases whose protection the compiler has removed."""


def _compile(build: Build) -> Path:
    if build.compiler == "gcc":
        # Folding would turn one case into a jump to another.
        flags = (*FLAGS, f"-{build.optimisation}", "-fno-ipa-icf")
        identity = subprocess.check_output([GCC, "--version"])
    else:
        flags = (*FLAGS, f"-{build.optimisation}", "-fno-sanitize=all", *ZIG_TARGETS[build.isa])
        identity = toolchain.identity()
    sources = toolchain.read_folder(SOURCES)

    def make(out: Path) -> None:
        toolchain.write_folder(out, sources)
        for stage, name in (("-S", "litmus.s"), ("-c", "litmus.o")):
            arguments = (*flags, f"-fdebug-prefix-map={out}=.", stage, "litmus.c", "-o", name)
            if build.compiler == "gcc":
                subprocess.run([GCC, *arguments], cwd=out, check=True)
            else:
                toolchain.zig("cc", "-Wno-unused-command-line-argument", *arguments, cwd=out)

    return cache.folder("litmus", [identity, *flags, *sources.values()], make)


def _mnemonics(assembly: str) -> dict[str, set[str]]:
    """By function: those of its own instructions, its cold part's and its callees'."""
    bodies: dict[str, list[tuple[str, str]]] = {}
    body: list[tuple[str, str]] = []
    for line in assembly.splitlines():
        if label := re.match(r"([a-z]\w*)[\w.]*:", line):
            body = bodies.setdefault(label[1], [])
        elif instruction := re.match(r"\s*([a-z][\w.]*)\s*(\w*)", line):
            body.append((instruction[1], instruction[2]))

    def reached(name: str) -> set[str]:
        callees = {operand for _, operand in bodies[name] if operand in bodies} - {name}
        return {mnemonic for mnemonic, _ in bodies[name]}.union(*map(reached, callees))

    return {name: reached(name) for name in bodies}


def compiled(build: Build) -> Compiled:
    folder = _compile(build)
    mnemonics = _mnemonics((folder / "litmus.s").read_text())

    def has(name: str, pattern: str) -> bool:
        return any(re.fullmatch(pattern, mnemonic) for mnemonic in mnemonics[name])

    vulnerable = {name for name in mnemonics if name.startswith("vulnerable_")}
    protected = {name for name in mnemonics if name.startswith("protected_")}
    branchless = {name for name in vulnerable if not has(name, CONDITIONAL_BRANCH[build.isa])}
    broken = {name for name in protected if not has(name, PROTECTION[name.split("_")[1]])}
    return Compiled(folder / "litmus.o", vulnerable - branchless, branchless, protected - broken, broken)


def flagged(cases: Compiled) -> dict[str, list[str]]:
    """By case: the gating findings that a scan with the default settings reaches from it."""
    from slicecheck_scan.findings import Entry, Scope
    from slicecheck_scan.load import load
    from slicecheck_scan.scan import scan

    program = load([cases.path]).program
    addresses = {function.name: address for address, function in program.functions.items()}
    entries = tuple(Entry(addresses[name]) for name in sorted(cases.vulnerable | cases.protected))
    found: dict[str, list[str]] = {}
    for finding in scan(program, Scope(entries=entries)).findings:
        for name in finding.entries if finding.gating else ():
            offset = finding.address - addresses.get(finding.function, 0)
            found.setdefault(name, []).append(f"{finding.rule} at {finding.function}{offset:+#x}")
    return found
