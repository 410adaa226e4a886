"""What Linux and Xen say about their code in tables and thunks."""

import pytest

from elf_builder import compiled, linked, number, read, section_at, stubs_by_name
from slicecheck_scan.errors import ScanError
from slicecheck_scan.load import load

LFENCE = bytes.fromhex("0faee8")
ENTRY_TAILS = {
    "linux-5.10": ".short 114 | {inverted} << 15; .byte {old}, {new}, 0",
    "linux-6.1": ".short 114 | {inverted} << 15; .byte {old}, {new}",
    "linux-6.12": ".short 114, {inverted}; .byte {old}, {new}",
    "xen": ".short 623; .byte {old}, {new}, 0, 0",
}


def alternative(original, *replacements, layout="linux-6.1", inverted=0):
    text = f"1: {original}; 2:\n"
    tail = ENTRY_TAILS[layout].format(old="2b - 1b", new="4b - 3b", inverted=inverted)
    for replacement in replacements:
        text += f'.pushsection .altinstr_replacement,"ax"; 3: {replacement}; 4: .popsection\n'
        text += f'.pushsection .altinstructions,"a"; .long 1b - ., 3b - .; {tail}; .popsection\n'
    return text


def assembled(tmp_path, text, isa="x86_64"):
    loaded = load([compiled(tmp_path / "module.s", f"f: {text}", isa=isa)])
    return loaded, loaded.function_named("f").address


def edges(loaded, start):
    return {site - start: [t - start for t in to] for site, to in loaded.program.other_successors.items()}


# Some counts of entries make a table's size a multiple of another layout's too.
@pytest.mark.parametrize("count", [1, 6, 7, 78])
@pytest.mark.parametrize("layout", ENTRY_TAILS)
def test_fences_are_patched_in(tmp_path, layout, count):
    loaded, start = assembled(tmp_path, alternative(".skip 3, 0x90", "lfence", layout=layout) * count)
    assert read(loaded, start, 3 * count) == LFENCE * count
    assert f"applied, as on affected hardware ({count})" in loaded.notes[0]


def test_a_fence_that_only_some_processors_get_is_not_assumed(tmp_path):
    loaded, start = assembled(
        tmp_path, alternative("rdtsc; nop; nop; nop", "lfence; rdtsc", "rdtscp") + "ret"
    )
    assert LFENCE not in read(loaded, start, 5)
    assert len(loaded.program.other_successors[start]) == 2


def test_xen_keeps_its_fences_and_what_it_sets_at_boot_is_not_constant(tmp_path):
    text = "f:" + alternative("lfence", "", layout="xen") + "ret\n.section .rodata\n"
    text += "__ro_after_init_start: .quad 0; __ro_after_init_end: .quad 1"
    script = tmp_path / "xen.ld"
    script.write_text(
        "SECTIONS { . = 0xffff82d040200000; .text : { *(.text .altinstr_replacement) }"
        " .rodata : { *(.rodata) }"
        " .init.data : { __alt_instructions = .; *(.altinstructions) __alt_instructions_end = .; } }"
    )
    loaded = load([linked(tmp_path / "xen-syms", "-e0", "-T", script, compiled(tmp_path / "a.s", text))])
    start = loaded.function_named("f").address
    assert read(loaded, start, 3) == LFENCE
    assert not loaded.program.other_successors
    assert "kept, as on affected hardware (1)" in loaded.notes[0]
    assert [section_at(loaded, start + offset).writable for offset in (4, 12)] == [True, False]


def test_every_other_replacement_is_a_path(tmp_path):
    text = alternative(".skip 5, 0x90", "jmp other") + alternative("{disp32} jmp other", "")
    loaded, start = assembled(tmp_path, text + alternative("call slow", "call other") + "ret; other: ret")
    found = edges(loaded, start)
    assert (found[0], found[5]) == ([16], [10])
    (copy,) = loaded.program.other_successors[start + 10]
    assert copy + 5 + number(loaded, copy + 1, 4) == start + 16
    assert copy + 10 + number(loaded, copy + 6, 4) == start + 15
    assert loaded.locate(copy)[1:] == (5, ".altinstr_replacement")


@pytest.mark.parametrize("layout", ["linux-6.1", "linux-6.12"])
def test_a_paravirtual_call_takes_its_native_form(tmp_path, layout):
    loaded, start = assembled(tmp_path, alternative("call *pv_ops+8(%rip)", "cli", layout=layout, inverted=1))
    assert read(loaded, start, 6) == b"\xfa" + b"\x90" * 5


def test_a_table_of_unknown_layout_is_refused(tmp_path):
    with pytest.raises(ScanError, match=r"layout of \.altinstructions"):
        assembled(tmp_path, 'ret; .section .altinstructions,"a"; .skip 11, 1')


@pytest.mark.parametrize(
    ("isa", "nop", "jump", "trap", "length"),
    [
        ("x86_64", ".byte 0x66, 0x90", "jmp", "ud2", 2),
        ("aarch64", "nop", "b", "brk 0x800", 4),
        ("riscv64", ".option norvc; nop", "j", "ebreak", 4),
    ],
)
def test_static_keys_fix_ups_and_warnings_are_paths(tmp_path, isa, nop, jump, trap, length):
    text = f"""1: {nop}; 2: {jump} 6f; 3: {nop}; 4: {trap}; 5: {trap}; 6: ret
    .section __jump_table,"aw"; .long 1b - ., 6b - .; .quad 0; .long 2b - ., 6b - .; .quad 0
    .section __ex_table,"a"; .long 3b - ., 6b - ., 1
    .section __bug_table,"aw"; .long 4b - ., 0; .short 9, 1; .long 5b - ., 0; .short 9, 0"""
    expected = {site * length: [target * length] for site, target in {0: 5, 1: 2, 2: 5, 3: 4}.items()}
    assert edges(*assembled(tmp_path, text, isa)) == expected


def test_thunks_and_hooks_are_known_by_name(tmp_path):
    kinds = {
        "__fentry__": ("nothing", ""),
        "__x86_return_thunk": ("return", ""),
        "__x86_indirect_thunk_rax": ("indirect", "RAX"),
        "__llvm_retpoline_r11": ("indirect", "R11"),
        "__SCT__elsewhere": ("import", ""),
    }
    loaded, _ = assembled(tmp_path, "".join(f"call {name};" for name in kinds) + "__llvm_retpoline_r11: ret")
    assert {name: (stub.kind, stub.register) for name, stub in stubs_by_name(loaded).items()} == kinds
    assert [function.name for function in loaded.program.functions.values()] == ["f"]


def test_a_stripped_retpoline_is_known_by_its_code(tmp_path):
    source = compiled(
        tmp_path / "a.c", "int _start(int (*f)(void)) { return f() + 1; }", "-O2", "-mretpoline"
    )
    (stub,) = load([linked(tmp_path / "a", "-s", source)]).program.stubs.values()
    assert (stub.kind, stub.register) == ("indirect", "R11")


def test_static_calls_follow_their_keys_and_the_one_vendor_module(tmp_path):
    def table(name, entries):
        return f".data; .type {name},@object; {name}: .quad {entries}; .size {name}, 16\n"

    text = """mov kvm_x86_ops+8(%rip), %rdx; mov $__SCT__kvm_x86_run, %rsi; tracer: ret
    __SCT__kvm_x86_run: ret; __SCT__trace: ret
    .data; __SCK__kvm_x86_run: .quad 0; __SCK__trace: .quad tracer\n"""
    kvm = compiled(tmp_path / "kvm.s", text + table("kvm_x86_ops", "0, 0"))
    amd, intel = (
        compiled(tmp_path / f"{v}.s", f"nop; {v}_run: ret;" + table(f"{v}_x86_ops", f"0, {v}_run"))
        for v in ("svm", "vmx")
    )
    loaded = load([kvm, amd])
    assert stubs_by_name(loaded)["__SCT__trace"].target == loaded.function_named("tracer").address
    assert stubs_by_name(loaded)["__SCT__kvm_x86_run"].target == loaded.function_named("svm_run").address
    for files in ([kvm], [kvm, amd, intel]):
        assert stubs_by_name(load(files))["__SCT__kvm_x86_run"].kind == "import"
