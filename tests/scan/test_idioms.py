"""Code that looks like a gadget, beside the nearest thing that is one."""

import pytest

from scanning import assemble, function, scan
from slicecheck_attacks.build import toolchain

VARIADIC = """#include <stdarg.h>
struct pair { long a, b; };
int two(va_list *list) { int first = va_arg(*list, int); return first + va_arg(*list, int); }
double real(va_list list) { return va_arg(list, double); }
long pair(va_list list) { struct pair both = va_arg(list, struct pair); return both.a + both.b; }
long loop(int n, va_list list) { long sum = 0; while (n--) sum += va_arg(list, long); return sum; }
struct buffer { unsigned at; char *unused, *bytes; };
char lookalike(struct buffer *buffer) { return buffer->at <= 40 ? buffer->bytes[buffer->at] : 0; }
"""


@pytest.mark.parametrize(
    ("step", "code"), [("add 16(%rdi), %rax", 0), ("shl $3, %rax; add 16(%rdi), %rax", 1)]
)
def test_gccs_va_arg_is_no_bounds_check(slicecheck, tmp_path, step, code):
    body = f"mov (%rdi), %eax; cmp $0x2f, %eax; ja 1f; {step}; jmp 2f\n"
    body += "1: mov 8(%rdi), %rax\n2: mov (%rax), %rax; ret"
    assert scan(slicecheck, assemble(tmp_path / "program.o", function("entry", body))).code == code


@pytest.mark.parametrize(("isa", "level"), [("x86_64", "-O0"), ("x86_64", "-O2"), ("aarch64", "-O2")])
def test_clangs_va_arg_is_no_bounds_check(slicecheck, tmp_path, isa, level):
    (tmp_path / "lists.c").write_text(VARIADIC)
    flags = ("-target", f"{isa}-freestanding", level, "-fno-sanitize=all")
    toolchain.zig("cc", *flags, "-c", "lists.c", "-o", "lists.o", cwd=tmp_path)
    assert scan(slicecheck, tmp_path / "lists.o").functions("fail") == {"lookalike"}


@pytest.mark.parametrize(("callee", "code"), [("find_first_bit", 0), ("first_word", 1)])
def test_a_search_of_a_bitmap_gives_no_wild_index(slicecheck, tmp_path, callee, code):
    body = f"call {callee}; cmp $16, %rax; jae 1f; lea table(%rip), %rcx; mov (%rcx,%rax,8), %rax\n1: ret"
    functions = function("entry", body), function(callee, "mov (%rdi), %rax; ret")
    assert scan(slicecheck, assemble(tmp_path / "program.o", *functions)).code == code


@pytest.mark.parametrize(("bits", "code"), [(52, 0), (12, 1)])
def test_a_test_of_error_bits_bounds_no_table(slicecheck, tmp_path, bits, code):
    body = f"mov %rdi, %rax; shr ${bits}, %rax; jnz 1f; mov (%rsi,%rdi,8), %rax\n1: ret"
    assert scan(slicecheck, assemble(tmp_path / "program.o", function("entry", body))).code == code


@pytest.mark.parametrize("safe_access", ["", "mov %edi, %eax; and $15, %eax; mov (%rcx,%rax,8), %rax"])
def test_a_safe_access_in_a_loop_hides_no_gadget(slicecheck, tmp_path, safe_access):
    body = f"cmp $16, %rdi; jae 2f; lea table(%rip), %rcx\n1: {safe_access}\n"
    body += "add $1, %rdi; mov (%rcx,%rdi,8), %rdx; dec %rsi; jnz 1b\n2: ret"
    assert scan(slicecheck, assemble(tmp_path / "program.o", function("entry", body))).code == 1
