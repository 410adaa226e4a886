"""What the scanner reads besides its TOML and JSON: ELF files, Kasper's logs and traces."""

import lzma
import struct
from contextlib import suppress

from elf_builder import ISAS, compiled, linked
from fuzz.engine import Fuzzer, require
from fuzz.mutate import in_bytes, in_lines, in_words
from slicecheck_scan import load, manifest_trace
from slicecheck_scan.errors import ScanError
from slicecheck_scan.interop import kasper

SOURCE = """struct s { int a[4]; }; int g(int), v; int (*p)(int) = g;
int f(struct s *s) { return v < 4 ? g(s->a[v]) + p(1) : 0; }
asm(".section __ex_table,\\"a\\"; .long .Lf - ., .Lf - ., 0; .text; .Lf: nop");"""
KASPER = b"""[ 1.0] vvvv BEGIN RESTART vvvv
[ 1.1] vvvv BEGIN REPORT vvvv
[ 1.2] *** CC report with data_label = 0, ptr_label = 7, in_spec = true, report_spec_length = 9
[ 1.3] BUG: KASAN: slab-out-of-bounds in dfs$f.isra.0+0x10/0x80 kernel/sys.c:30
[ 1.4] Write of size 8 at addr ffff888003a0c0c0
[ 1.5] ^^^^  END REPORT  ^^^^
"""
TRACES = [
    b"# slicecheck trace, version 1\nf  # ran\ng\n",
    b"# entries-in-buffer/entries-written: 2/2\n sh-1 [0] 1.5: f <-g\n sh-1 [0] 1.6: h [kvm]\n",
    b" 0)  |  f() {\n 0)  0.5 us |    g [kvm]();\n 0)  1.0 us |  }\n",
]


def _tables(data):
    """The place of the file's header, the section and segment tables, and each section."""
    segments, sections, segment_count, count = struct.unpack_from("<QQ8xH2xH", data, 32)
    contents = [struct.unpack_from("<QQ", data, sections + 64 * index + 24) for index in range(count)]
    return [(0, 64), (segments, 56 * segment_count), *[(sections, 64 * count)] * count, *contents]


def elf_files(folder, isas=ISAS):
    """Only 64-bit little-endian programs load, and all of their code comes from the file."""
    seeds = []
    for isa in isas:
        unit = compiled(folder / "a.c", SOURCE, "-g", "-O1", "-fPIC", "-fasynchronous-unwind-tables", isa=isa)
        seeds += [unit.read_bytes(), linked(folder / "a.so", "-shared", unit).read_bytes()]
        seeds.append(linked(folder / "a.so", "-shared", "--strip-all", unit).read_bytes())
    stripped = seeds[-1][:40] + bytes(8) + seeds[-1][48:60] + bytes(4) + seeds[-1][64:]
    path = folder / "module.ko"

    def mutate(data, rng):
        with suppress(struct.error, OverflowError):
            start, size = rng.choice(_tables(data))
            if rng.random() < 0.9 and 8 <= size <= len(data) - start:
                return data[:start] + in_words(data[start : start + size], rng) + data[start + size :]
        return rng.choice((in_words, in_words, in_bytes))(data, rng)

    def check(data):
        path.write_bytes(data)
        loaded = load.load([path])
        plain = lzma.decompress(data) if data.startswith(b"\xfd7z") else data
        require(plain.startswith(b"\x7fELF\2\1"), "a file of another kind")
        code = sum(len(section.data) for section in loaded.program.sections if section.executable)
        require(0 < code <= len(plain) + (1 << 20), "code that is not in the file")
        for address in loaded.program.functions:
            loaded.source_line(address)
        with suppress(ScanError):
            loaded.field("s.a")
        return "accepted"

    return Fuzzer([*seeds, stripped, lzma.compress(seeds[0], preset=0)], mutate, check, (ScanError,))


def kasper_logs(folder):
    """A speculative, tainted report is never dropped in silence, and none is made up."""
    path = folder / "kasper.log"
    whole = KASPER.split(b"\n", 1)[1]

    def check(data):
        path.write_bytes(data)
        log = kasper.read(path)
        require(len(log.reports) <= data.count(b"in_spec = true"), "a report that the log lacks")
        if b"ptr_label = 7, in_spec = true" in data and b"in_spec = false" not in data:
            require(log.reports or log.unreadable or b"label = 0, in" in data, "a report that is passed over")
        return "accepted"

    others = whole.replace(b"CC", b"KASAN") + whole.replace(b"true", b"false")
    return Fuzzer([KASPER, KASPER + others], in_lines, check, (ScanError,))


def traces(folder):
    path = folder / "trace.txt"

    def check(data):
        path.write_bytes(data)
        listed = manifest_trace.read(path)
        require(listed.names and all(name.encode() in data for name in listed.names), "a name that it lacks")
        return "accepted"

    return Fuzzer([*TRACES, b"f\ng # why\n"], in_lines, check, (ScanError,))
