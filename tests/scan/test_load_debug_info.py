"""Source lines, and structure fields through DWARF and BTF."""

import struct
import subprocess

import pytest

from elf_builder import ISAS, compiled, linked
from required import program
from slicecheck_scan.errors import ScanError
from slicecheck_scan.load import load

SOURCE = """struct arch { char flag; long regs[4]; union { int low; short grid[2][3]; }; int a:9, b:10; };
typedef struct vcpu { long id; const struct arch arch; struct vcpu *next; char tail[]; } vcpu_t;
void outside(void);
long first(vcpu_t *v) { outside(); outside(); return v->id; }
long second(vcpu_t *v) { return v->arch.regs[1]; }
"""
FIELDS = {
    "vcpu.arch.regs": range(16, 48),
    "vcpu_t.arch.regs[3]": range(40, 48),
    "struct arch.low": range(40, 44),
    "arch.grid[1][1]": range(48, 50),
    "arch.b": range(53, 55),
    "vcpu.tail[2]": range(74, 75),
}


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("flags", [["-gdwarf-4"], ["-gdwarf-5", "-ffunction-sections"]])
def test_lines_and_fields_from_dwarf(tmp_path, isa, flags):
    source = compiled(tmp_path / "a.c", SOURCE, "-O1", "-fPIC", *flags, isa=isa)
    for path in (source, linked(tmp_path / "a.so", "-shared", "--compress-debug-sections=zlib", source)):
        loaded = load([path])
        lines = [loaded.source_line(loaded.function_named(name).address) for name in ("first", "second")]
        assert lines == [("a.c", 4), ("a.c", 5)]
        assert {name: loaded.field(name) for name in FIELDS} == FIELDS


def test_there_is_no_line_or_field_without_debug_information(tmp_path):
    loaded = load([compiled(tmp_path / "a.c", SOURCE)])
    assert loaded.source_line(loaded.function_named("first").address) is None
    with pytest.raises(ScanError, match="no file has BTF or DWARF"):
        loaded.field("vcpu.id")


@pytest.mark.parametrize("flag", ["-gbtf", "-gdwarf-2", "-gdwarf-5"])
def test_fields_from_gcc(tmp_path, flag):
    (tmp_path / "a.c").write_text(SOURCE)
    subprocess.run([program("gcc"), flag, "-c", "a.c"], cwd=tmp_path, check=True)
    loaded = load([tmp_path / "a.o"])
    # GCC's BTF has had an array's dimensions in either order.
    fields = {name: offsets for name, offsets in FIELDS.items() if "grid" not in name}
    assert {name: loaded.field(name) for name in fields} == fields
    for path, message in {
        "vcpu.arch.reg": "vcpu.arch has no field reg; did you mean regs",
        "vcp.id": "no structure vcp; did you mean vcpu",
        "vcpu.next.id": "vcpu.next is a pointer",
        "arch.regs[4]": "no element 4",
        "vcpu.tail": "has no size",
        "vcpu->id": "is not a field",
    }.items():
        with pytest.raises(ScanError, match=message):
            loaded.field(path)


def btf(words, strings):
    types = struct.pack(f"<{len(words)}I", *words)
    return struct.pack("<HBB5I", 0xEB9F, 1, 0, 24, 0, len(types), len(types), len(strings)) + types + strings


def test_split_btf_needs_its_own_kernel(tmp_path):
    integer = [1, 1 << 24, 8, 64]
    (tmp_path / "base").write_bytes(btf(integer, b"\0long\0regs\0"))
    (tmp_path / "other").write_bytes(btf(integer, b"\0long\0registers\0"))
    (tmp_path / "split").write_bytes(btf([11, 4 << 24 | 1, 24, 6, 1, 128], b"vcpu\0"))
    module = compiled(tmp_path / "a.s", 'ret; .section .BTF; .incbin "split"')
    assert load([module], tmp_path / "base").field("vcpu.regs") == range(16, 24)
    with pytest.raises(ScanError, match="continues its kernel's"):
        load([module]).field("vcpu.regs")
    with pytest.raises(ScanError, match="was not made for the kernel"):
        load([module], tmp_path / "other").field("vcpu.regs")
