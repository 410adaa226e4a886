"""Whatever is not code that can be scanned is refused by name."""

import contextlib
import gzip
import lzma
import random
import subprocess

import pytest

from elf_builder import ISAS, compiled, linked
from required import program
from slicecheck_scan.errors import ScanError
from slicecheck_scan.load import elf, load

SOURCE = "struct s { int a[4]; }; int g(int), v; int f(struct s *p) { return g(p->a[v]) + 1; }"


@pytest.fixture
def good(tmp_path):
    return compiled(tmp_path / "good.c", SOURCE, "-g")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _: b"", "is empty"),
        (lambda _: b"int main;", "is not an ELF file"),
        (lambda _: b"MZ".ljust(0x202, b"\0") + b"HdrS", "is a compressed Linux kernel"),
        (lambda data: data[:40], "is truncated"),
        (lambda data: data[:-1], "is truncated"),
        (lambda data: data[:16] + b"\4" + data[17:], "is a core dump"),
        (lambda data: lzma.compress(data)[:-40], "is a truncated or damaged .xz"),
        (lambda data: lzma.compress(data[:99]) + lzma.compress(data[99:]), "holds more than one xz stream"),
        (lambda data: (lzma.compress(data) + bytes(8)) * 2, "holds more than one xz stream"),
        (lambda data: data[:5] + b"\3" + data[6:], "is damaged: its word size or byte order"),
        (gzip.compress, "is compressed with gzip"),
    ],
)
def test_other_files(good, change, message):
    good.write_bytes(change(good.read_bytes()))
    with pytest.raises(ScanError, match=f"good.o {message}"):
        load([good])


@pytest.mark.parametrize(
    ("isa", "message"),
    [
        ("i386", "32-bit i386"),
        ("riscv32", "32-bit RISC-V"),
        ("aarch64_be", "big-endian aarch64"),
        ("powerpc64le", "PowerPC"),
    ],
)
def test_other_isas(tmp_path, isa, message):
    with pytest.raises(ScanError, match=f"a.o is {message} code"):
        load([compiled(tmp_path / "a.s", "nop", isa=isa)])


def test_files_that_cannot_be_one_program(tmp_path, good):
    with pytest.raises(ScanError, match=r"good\.o is x86-64 but .*a\.o is aarch64"):
        load([good, compiled(tmp_path / "a.s", "nop", isa="aarch64")])
    start = compiled(tmp_path / "start.s", ".globl _start; _start: ret")
    with pytest.raises(ScanError, match="overlap; scan the files one at a time"):
        load([linked(tmp_path / name, start) for name in ("one", "two")])


def test_files_without_code(tmp_path, good):
    subprocess.run([program("objcopy", "binutils"), "--only-keep-debug", good], check=True)
    for path, message in {
        good: "only debug information",
        compiled(tmp_path / "data.c", "int x = 1;"): "no machine code",
        tmp_path: "not a regular file",
        tmp_path / "absent": "No such file",
    }.items():
        with pytest.raises(ScanError, match=message):
            load([path])


def test_files_past_the_limits(good, monkeypatch):
    good.write_bytes(lzma.compress(bytes(2 << 20), preset=0))
    monkeypatch.setattr(elf, "MAX_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(ScanError, match="unpacks to more than the limit of 1 MiB"):
        load([good])
    with good.open("wb") as file:
        file.truncate(elf.MAX_FILE_BYTES + 1)
    with pytest.raises(ScanError, match="larger than the limit"):
        load([good])


def test_a_relocation_that_cannot_be_applied(tmp_path):
    with pytest.raises(ScanError, match=r"relocation type 5 at \.text\+0x0 is not supported"):
        load([compiled(tmp_path / "a.s", ".reloc ., R_X86_64_COPY, x; .quad 0")])
    with pytest.raises(ScanError, match="cannot reach x"):
        load([compiled(tmp_path / "b.s", "tbz x0, 0, x; .skip 0x10000", isa="aarch64")])


@pytest.mark.parametrize("isa", ISAS)
def test_damage_is_never_a_crash(tmp_path, isa):
    source = compiled(tmp_path / "a.c", SOURCE, "-g", "-fPIC", isa=isa)
    originals = [source.read_bytes(), linked(tmp_path / "a.so", "-shared", source).read_bytes()]
    generator, refused = random.Random(isa), 0
    for attempt in range(400):
        data = bytearray(originals[attempt % 2])
        for _ in range(6):
            data[generator.randrange(len(data))] = generator.choice([0, 1, 0xFF, generator.randrange(256)])
        source.write_bytes(data)
        try:
            loaded = load([source])
        except ScanError:
            refused += 1
            continue
        for address in loaded.program.functions:
            loaded.source_line(address)
        with contextlib.suppress(ScanError):
            loaded.field("s.a")
    assert 0 < refused < 400
