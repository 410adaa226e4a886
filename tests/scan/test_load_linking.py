"""Objects and linked files become one program, as a real linker would make it."""

import lzma
import re
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from elf_builder import ISAS, compiled, linked, number, read, section_at, stubs_by_name
from required import program
from slicecheck_scan.errors import ScanError
from slicecheck_scan.load import load

REFERENCES = {
    "x86_64": "call far; jne far; lea value+8(%rip), %rax; mov $value, %eax; mov value(,%rax,8), %rax\n"
    "movabs $value, %rax; cmpl $7, value(%rip)",
    "aarch64": "bl far; b far; b.ne far; tbz x0, 3, far; cbz x0, far; adr x0, value; ldr x0, value\n"
    "adrp x0, value; add x0, x0, :lo12:value; ldrb w1, [x0, :lo12:value]; ldrh w1, [x0, :lo12:value]\n"
    "ldr w1, [x0, :lo12:value]; ldr x1, [x0, :lo12:value]; ldr q1, [x0, :lo12:value]\n"
    "movz x0, :abs_g3:value; movk x0, :abs_g2_nc:value; movk x0, :abs_g1_nc:value; movk x0, :abs_g0_nc:value",
    "riscv64": "call far; tail far; jal far\n"
    "lui a0, %hi(value); addi a0, a0, %lo(value); sd a1, %lo(value)(a0)\n"
    "j 2f; 1: ld a1, %pcrel_lo(2f)(a0); sd a1, %pcrel_lo(2f)(a0); ret; 2: auipc a0, %pcrel_hi(value + 8)\n"
    "3: call far; beq a0, a1, 3b; c.beqz a0, 3b; c.j 3b; j 1b; c.bnez a0, 4f; c.j 4f; call far; 4: ret\n"
    ".pushsection .rodata; .word 4b - 1b; .half 4b - 1b; .byte 4b - 1b; .uleb128 4b - start; .popsection",
}
FAR = '.section .far,"ax"; .globl far, value; .skip 0x9a4; far: nop\n'
FAR += '.section .values,"aw"; .balign 16; .skip 0xe70; value: .quad far; .long far - .'
CALLER = """
extern int helper(int), table[]; extern void panic(void);
int entry(int i) { if (i < 0) panic(); return helper(i) + table[i]; }
static int hidden(int i) { return i * 3; }
int (*const operations[])(int) = {hidden};
"""


@pytest.mark.parametrize("isa", ISAS)
def test_relocated_bytes_are_those_that_lld_writes(tmp_path, isa):
    text = f".globl start; start: {REFERENCES[isa]}\n.section .rodata; .quad value + 3; .long far - ."
    files = [compiled(tmp_path / "a.s", text, isa=isa), compiled(tmp_path / "b.s", FAR, isa=isa)]
    loaded = load(files)
    places = {loaded.locate(s.address).section: s for s in loaded.program.sections}
    names = (".text", ".far", ".rodata", ".values")
    script = tmp_path / "layout.ld"
    script.write_text("SECTIONS {" + "".join(f"{n} {places[n].address} : {{ *({n}) }} " for n in names) + "}")
    with linked(tmp_path / "out", "--no-relax", "-e", "start", "-T", script, *files).open("rb") as file:
        reference = ELFFile(file)
        for name in names:
            assert places[name].data == reference.get_section_by_name(name).data()[: places[name].size], name


@pytest.mark.parametrize("isa", ISAS)
def test_a_load_through_the_got_finds_the_symbol(tmp_path, isa):
    code = {
        "x86_64": "mov far@GOTPCREL(%rip), %rax",
        "aarch64": "adrp x0, :got:far; ldr x0, [x0, :got_lo12:far]",
        "riscv64": ".option norvc; 1: auipc a0, %got_pcrel_hi(far); ld a0, %pcrel_lo(1b)(a0)",
    }[isa]
    loaded = load(
        [compiled(tmp_path / "a.s", f"f: {code}", isa=isa), compiled(tmp_path / "b.s", FAR, isa=isa)]
    )
    start = loaded.function_named("f").address
    first, second = number(loaded, start, 4), number(loaded, start + 4, 4)
    pages = first >> 29 & 3 | first >> 3 & 0x1FFFFC
    slot = {
        "x86_64": start + 7 + number(loaded, start + 3, 4),
        "aarch64": (start & -4096) + 4096 * pages + 8 * (second >> 10 & 0xFFF),
        "riscv64": start + (first & -4096) + (second >> 20),
    }[isa]
    assert number(loaded, slot) == loaded.function_named("far").address
    assert not section_at(loaded, slot).writable


@pytest.mark.parametrize("isa", ISAS)
def test_what_is_undefined_is_an_import_until_a_file_defines_it(tmp_path, isa):
    caller = compiled(tmp_path / "a.c", CALLER, "-O2", isa=isa)
    alone = load([caller])
    assert stubs_by_name(alone)["helper"].returns
    assert not stubs_by_name(alone)["panic"].returns
    (table,) = (address for address, stub in alone.program.stubs.items() if stub.name == "table")
    assert section_at(alone, table + 4096).writable
    with pytest.raises(ScanError, match="helper is only imported"):
        alone.function_named("helper")

    packed = tmp_path / "b.ko.xz"
    helper = compiled(tmp_path / "b.c", "int helper(int i) { return i; }", isa=isa)
    packed.write_bytes(lzma.compress(helper.read_bytes()))
    together = load([caller, packed, caller])
    assert "helper" not in stubs_by_name(together)
    assert together.locate(together.function_named("helper").address) == (packed, 0, ".text")


def test_a_strong_definition_replaces_a_weak_one(tmp_path):
    weak = compiled(tmp_path / "a.s", ".weak hook; f: call hook; hook: ret")
    loaded = load([weak, compiled(tmp_path / "b.s", ".globl hook; hook: ret")])
    call = loaded.function_named("f").address
    assert call + 5 + number(loaded, call + 1, 4) == loaded.function_named("b.o:hook").address


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("packing", ["none", "relr"])
def test_a_stripped_library_has_its_imports_pointers_and_functions(tmp_path, isa, packing):
    source = compiled(tmp_path / "a.c", CALLER, "-O2", "-fPIC", "-fno-asynchronous-unwind-tables", isa=isa)
    flags = ["-shared", f"--pack-dyn-relocs={packing}", source]
    named, loaded = load([linked(tmp_path / "a.so", *flags)]), load([linked(tmp_path / "b.so", "-s", *flags)])
    assert named.program.has_symbols
    assert not loaded.program.has_symbols
    (operations,) = loaded.program.objects
    shown = named.locate(named.function_named("hidden").address).address
    assert loaded.program.functions[number(loaded, operations.address)].name == f"sub_{shown:x}"
    assert loaded.function_named(hex(shown)) == loaded.function_named(f"sub_{shown:x}")
    assert not section_at(loaded, operations.address).writable
    plt = {
        s.name: loaded.locate(a).address
        for a, s in loaded.program.stubs.items()
        if loaded.locate(a).section == ".plt"
    }
    assert plt.keys() == {"helper", "panic"}
    assert abs(plt["helper"] - plt["panic"]) == 16


@pytest.mark.parametrize("flags", [[], ["-fcf-protection", "-Wl,-z,ibtplt"], ["-no-pie"]])
def test_gcc_programs_agree_with_objdump_with_and_without_symbols(tmp_path, flags):
    (tmp_path / "a.c").write_text(
        'int puts(const char *); int f(void) { return puts("x"); } int main() { f(); }'
    )
    for name, strip in (("named", []), ("bare", ["-s"])):
        subprocess.run([program("gcc"), *flags, *strip, "a.c", "-o", name], cwd=tmp_path, check=True)
    listing = subprocess.check_output([program("objdump", "binutils"), "-d", tmp_path / "named"], text=True)
    shown = {name: int(address, 16) for address, name in re.findall(r"^(\w+) <(.*)>:", listing, re.M)}
    loaded = load([tmp_path / "bare"])
    found = {loaded.locate(address).address for address in loaded.program.functions}
    assert {shown[name] for name in ("f", "main", "_start", "frame_dummy")} <= found <= set(shown.values())
    stubs = {loaded.locate(address).address: stub for address, stub in loaded.program.stubs.items()}
    assert stubs[shown["puts@plt"]].name == "puts"


def test_a_file_without_section_headers_is_loaded_by_its_segments(tmp_path):
    path = linked(tmp_path / "a.so", "-shared", compiled(tmp_path / "a.c", CALLER, "-O2", "-fPIC"))
    whole = load([path])
    hidden = whole.function_named("hidden")
    data = bytearray(path.read_bytes())
    data[40:48], data[60:64] = bytes(8), bytes(4)
    path.write_bytes(data)
    loaded = load([path])
    assert hidden.address in loaded.program.functions
    assert read(loaded, hidden.address, hidden.size) == read(whole, hidden.address, hidden.size)
    assert "helper" in stubs_by_name(loaded)


def test_names_of_aliases_labels_clones_and_duplicates(tmp_path):
    def function(name, body="ret"):
        return f".type {name},@function; {name}: {body}; .size {name}, . - {name}\n"

    first = (
        '.file "one.c"; .globl real, __alias; __alias:' + function("real", "nop; inner: ret") + "entry: ret\n"
    )
    first += "".join(map(function, ("twice", "lookup.isra.0", "real.cold", "g.part.0", "g.constprop.1")))
    files = [
        compiled(tmp_path / "a.s", first),
        compiled(tmp_path / "b.s", '.file "two.c";' + function("twice")),
    ]
    loaded = load(files)
    names = {"real", "entry", "one.c:twice", "two.c:twice", "lookup.isra.0", "g.part.0", "g.constprop.1"}
    assert {symbol.name for symbol in loaded.program.functions.values()} == names
    assert loaded.function_named("__alias").name == "real"
    assert loaded.function_named("inner").address == loaded.function_named("real").address + 1
    assert loaded.function_named("lookup").name == "lookup.isra.0"
    assert len(loaded.functions_named("g")) == len(loaded.functions_named("twice")) == 2
    with pytest.raises(ScanError, match=r"one\.c:twice, two\.c:twice"):
        loaded.function_named("twice")
    with pytest.raises(ScanError, match="did you mean entry"):
        loaded.function_named("entyr")
