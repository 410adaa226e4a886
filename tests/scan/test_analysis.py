"""What the litmus set does not show: opt-in rules, jump tables, the attacker's arguments, and gaps."""

import random

import pytest

from scanning import assemble, calls, function, lookup, scan
from slicecheck_scan.findings import Entry, Scope
from slicecheck_scan.load import load
from slicecheck_scan.program import Program, Section, Symbol
from slicecheck_scan.scan import scan as scan_program

SWITCH = """cmp $2, %rsi; ja 1f
lea cases(%rip), %rcx; movslq (%rcx,%rsi,4), %rax; add %rcx, %rax; jmp *%rax
.Lquiet: ret
.Lcalling: call leaky
1: ret
.pushsection .rodata
cases: .long .Lquiet - cases, .Lquiet - cases, .Lcalling - cases
.popsection"""
RETPOLINE = "__x86_indirect_thunk_rax"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    functions = (
        lookup("leaky"),
        calls("passes", "leaky"),
        function("swaps", "mov %rsi, %rdi; call leaky; ret"),
        function("fixes", "mov $3, %edi; call leaky; ret"),
        function("switch", SWITCH),
        function("computed", "lea 1f(%rip), %rax; add %rdi, %rax; jmp *%rax; 1: ret"),
        function("pointer", "call *%rdi; ret"),
        function("hardened", f"call {RETPOLINE}; jmp __x86_return_thunk"),
        function("trapped", "ret; int3"),
        function("hidden", "ret; .fill 600, 1, 0x90; ret"),
    )
    return load([assemble(tmp_path_factory.mktemp("analysis") / "program.o", *functions)]).program


def scanned(program, name, arguments=None, **options):
    (address,) = (address for address, symbol in program.functions.items() if symbol.name == name)
    return scan_program(program, Scope(entries=(Entry(address, arguments),), **options))


@pytest.mark.parametrize(
    ("rule", "open_to_it", "closed"),
    [
        ("unprotected-indirect-branch", "pointer", "hardened"),
        ("unprotected-return", "trapped", "hardened"),
        ("straight-line", "pointer", "trapped"),
    ],
)
def test_an_opt_in_rule_tells_hardened_code_apart(program, rule, open_to_it, closed):
    rules = frozenset([rule])
    assert [finding.rule for finding in scanned(program, open_to_it, opt_in=rules).findings] == [rule]
    assert not scanned(program, closed, opt_in=rules).findings
    assert not scanned(program, open_to_it).findings


def test_a_switch_is_followed_to_its_last_case_and_does_not_gate(program):
    result = scanned(program, "switch")
    found = {(finding.function, finding.rule, finding.gating) for finding in result.findings}
    assert found == {("switch", "bypass-jump-table", False), ("leaky", "bypass-load", True)}
    assert not result.gaps


@pytest.mark.parametrize(
    ("entry", "arguments", "is_found"),
    [
        ("passes", (0,), True),
        ("passes", (1,), False),
        ("passes", (), False),
        ("swaps", (0,), False),
        ("swaps", (1,), True),
        ("fixes", None, False),
    ],
)
def test_only_the_attackers_arguments_lead_to_a_finding(program, entry, arguments, is_found):
    assert bool(scanned(program, entry, arguments).findings) == is_found


@pytest.mark.parametrize(
    ("entry", "kind"),
    [
        ("computed", "indirect-jump"),
        ("pointer", "indirect-call"),
        ("hardened", "indirect-call"),
        ("hidden", "unreached-code"),
    ],
)
def test_code_that_is_not_followed_is_a_gap(program, entry, kind):
    assert [gap.kind for gap in scanned(program, entry).gaps] == [kind]


def test_a_call_to_bytes_that_are_not_code_is_not_clean(slicecheck, tmp_path):
    path = assemble(tmp_path / "program.o", calls("entry", "table"))
    assert scan(slicecheck, path, "--entry", "entry").code == 3


@pytest.mark.parametrize("isa", ["x86-64", "aarch64", "riscv64"])
def test_random_bytes_give_gaps_and_no_crash(isa):
    start, code = 0x100000, random.Random(isa).randbytes(2048)
    functions = {at: Symbol(f"f{at:x}", at, 64) for at in range(start, start + len(code), 64)}
    program = Program(isa, [Section(start, code, True, False, len(code))], functions, [])
    assert "undecoded" in {gap.kind for gap in scan_program(program, Scope()).gaps}
