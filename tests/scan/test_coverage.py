"""A gadget in code that no path was found to must not leave the scan clean."""

import pytest

from scanning import assemble, function, lookup, scan

GADGET = "cmp $16, %rdi\njae 1f\nlea table(%rip), %rcx\nmov (%rcx,%rdi,8), %rax\n1: ret\n"
GIVES_ITS_ADDRESS = "lea .Lhidden(%rip), %rax\nret"
HIDDEN = {
    "without a symbol": (function("entry", GIVES_ITS_ADDRESS) + ".Lhidden:\n" + GADGET, False),
    "short and stripped": (function("entry", GIVES_ITS_ADDRESS) + ".Lhidden:\n" + GADGET, True),
    "behind a jump through a pointer": (function("entry", "jmp *(%rsi)\n" + GADGET), False),
}


@pytest.mark.parametrize("case", HIDDEN)
def test_unreached_code_with_a_branch_is_a_gap(slicecheck, tmp_path, case):
    source, strip = HIDDEN[case]
    done = scan(slicecheck, assemble(tmp_path / "program", source, base=0x400000, strip=strip))
    assert (done.code, [result["id"] for result in done.results]) == (3, ["unreached-code"])


def test_padding_is_no_gap(slicecheck, tmp_path):
    functions = function("first", "ret"), ".p2align 8\n.fill 64, 1, 0xcc\n", lookup("second", "lfence")
    assert scan(slicecheck, assemble(tmp_path / "program", *functions, base=0x400000)).code == 0
