"""Builds small ELF files from text, for the loader's tests."""

import subprocess
from pathlib import Path

import ziglang

ZIG = Path(ziglang.__file__).with_name("zig")
ISAS = ("x86_64", "aarch64", "riscv64")


def compiled(source, text, *flags, isa="x86_64"):
    """The object made from `text`, which is C or assembly as the suffix of `source` says."""
    source.write_text(text + "\n")
    output = source.with_suffix(".o")
    command = [ZIG, "clang", f"--target={isa}-linux-gnu", "-c", *flags, source.name, "-o", output]
    subprocess.run(command, check=True, cwd=source.parent)
    return output


def linked(output, *arguments):
    subprocess.run([ZIG, "ld.lld", "-o", output, *arguments], check=True)
    return output


def section_at(loaded, address):
    (section,) = (s for s in loaded.program.sections if s.address <= address < s.address + s.size)
    return section


def read(loaded, address, size):
    section = section_at(loaded, address)
    return section.data[address - section.address :][:size]


def number(loaded, address, size=8):
    return int.from_bytes(read(loaded, address, size), "little", signed=True)


def stubs_by_name(loaded):
    return {stub.name: stub for stub in loaded.program.stubs.values()}
