"""Kasper's logs here are synthetic, in the format of its source. Only one test runs the real Ghidra."""

import json
import os
import re
import shutil
import sysconfig
from pathlib import Path

import pytest

import stand_in_ghidra
from scanning import MASK, assemble, function, lookup, refused, scan
from slicecheck_scan.interop import ghidra, kasper

# The jump is at offset 0 of .text, and `leaky` at 6.
DISPATCH = function("dispatch", "jmp *pointer(%rip)"), lookup("leaky"), ".data\npointer: .quad 0\n"


def with_stand_in(folder, **answers):
    (folder / "Ghidra").mkdir(exist_ok=True)
    (folder / "Ghidra" / "application.properties").touch()
    (folder / "answers.json").write_text(json.dumps(answers))
    shutil.copy(stand_in_ghidra.__file__, folder / "pyghidra.py")
    return {"PYTHONPATH": folder}


@pytest.mark.parametrize("base", [None, 0x400000])
def test_ghidras_targets_are_followed(slicecheck, tmp_path, base):
    arguments = assemble(tmp_path / "a.elf", *DISPATCH, base=base), "--entry", "dispatch"
    assert scan(slicecheck, *arguments).stub == {"dispatch": None}
    env = with_stand_in(tmp_path, functions=[0, 6], branches=[[0, [6]]])
    done = scan(slicecheck, *arguments, "--ghidra", tmp_path, env=env)
    assert (done.code, done.functions("fail")) == (1, {"leaky"})


def test_ghidras_functions_are_scanned_in_a_stripped_file(slicecheck, tmp_path):
    path = assemble(tmp_path / "a.elf", *DISPATCH, base=0x400000, strip=True)
    env = with_stand_in(tmp_path, functions=[0, 6, -8], branches=[[0, [6, -8]]])
    done = scan(slicecheck, path, "--ghidra", tmp_path, env=env)
    assert "sub_400006" in done.functions("fail")
    assert any("targets of 0 indirect" in note for note in done.report["details"]["notes"])


def test_a_missing_or_failing_ghidra_is_not_a_pass(slicecheck, tmp_path):
    path = assemble(tmp_path / "a.o", lookup("masked", MASK))
    assert "not a Ghidra installation" in refused(slicecheck, path, "--ghidra", tmp_path)
    done = slicecheck("scan", path, "--ghidra", tmp_path, env=with_stand_in(tmp_path))
    assert done.returncode == 3
    assert "Ghidra failed" in done.stderr


def test_each_method_that_the_script_calls_is_in_ghidras_stubs():
    """mypy checks the arguments, but lets any name through on a class whose base is in Java's library."""
    stubs = Path(sysconfig.get_path("purelib"), "ghidra-stubs")
    files = [*stubs.glob("program/model/*/__init__.pyi"), stubs / "app/util/opinion/__init__.pyi"]
    declared = {
        name for file in files for name in re.findall(r"def (\w+)\(", file.read_text(encoding="utf-8"))
    }
    called = set(re.findall(r"\.([a-z]+[A-Z]\w*)\(", ghidra.SCRIPT.read_text()))
    assert called
    assert called <= declared


@pytest.mark.skipif(
    "GHIDRA_INSTALL_DIR" not in os.environ, reason="GHIDRA_INSTALL_DIR does not name a Ghidra"
)
def test_the_real_ghidra_resolves_a_constant_pointer(slicecheck, tmp_path):
    dispatch = function("dispatch", "lea leaky(%rip), %rax\ncall *%rax\nret")
    path = assemble(tmp_path / "a.elf", dispatch, lookup("leaky"), base=0x400000, strip=True)
    done = scan(slicecheck, path, "--ghidra", os.environ["GHIDRA_INSTALL_DIR"])
    assert done.code == 1
    assert any("targets of 1 indirect" in note for note in done.report["details"]["notes"])


def report(kind, where, label=7, in_spec="true", access="Read"):
    return [
        "vvvv BEGIN REPORT vvvv",
        f"*** {kind} report with data_label = 0, ptr_label = {label}, in_spec = {in_spec}, "
        "report_spec_length = 9",
        "*** data_label 0: {}",
        "executing program 0:",
        f"*** ptr_label {label}: {{(label: {label}, desc: 'attacker-usercopy')}}",
        "=" * 66,
        f"BUG: KASAN: slab-out-of-bounds in {where}",
        f"{access} of size 8 at addr ffff888003a0c0c0 by task syz-executor.0/311",
        "^^^^  END REPORT  ^^^^",
    ]


def log(folder, *reports):
    lines = ["v" * 16 + " BEGIN RESTART " + "v" * 16, *(line for each in reports for line in each)]
    (folder / "log").write_bytes("".join(f"[   12.500000] {line}\r\n" for line in lines).encode() + b"\xff")
    return folder / "log"


def test_kaspers_log_is_read_as_its_own_parser_would(tmp_path):
    read = kasper.read(
        log(
            tmp_path,
            *[report("CC", "dfs$f.isra.0+0x10/0x80(ffffffff81000010)")] * 2,
            report("PC", "g (kernel/sys.c:12)"),
            report("KASAN", "h+0x4/0x9 kernel/sys.c:30", access="Write"),
            report("MDS", "architectural+0x1/0x2", in_spec="false"),
            report("KASAN", "untainted+0x1/0x2", label=0),
            report("MDS", "cut+0x1/0x2")[:4],
        )
    )
    assert read.unreadable == 1
    assert read.reports == [
        ("bypass-cache", "f", "+0x10", None),
        ("bypass-port", "g", "", "kernel/sys.c:12"),
        ("bypass-store", "h", "+0x4", "kernel/sys.c:30"),
    ]


def test_kasper_confirms_and_adds_findings(slicecheck, tmp_path):
    path = assemble(tmp_path / "a.o", lookup("leaky"), lookup("masked", MASK))
    line = scan(slicecheck, path).having("fail")[0]["details"]["source"]

    def messages(*reports):
        return [
            r["message"] for r in scan(slicecheck, path, "--kasper", log(tmp_path, *reports)).having("fail")
        ]

    ours, added = messages(*(report("MDS", f"{name}+0x1/0x9") for name in ("leaky", "masked", "elsewhere")))
    assert "Kasper saw it too" in ours
    assert added.startswith("masked")
    assert len(messages(report("MDS", f"leaky (src/{Path(line).name})"))) == 1
    assert len(messages(report("MDS", "leaky (src/a.s:999)"))) == 2


def test_a_log_that_is_cut_short_or_not_kaspers_is_not_a_pass(slicecheck, tmp_path):
    path = assemble(tmp_path / "a.o", lookup("masked", MASK))
    assert scan(slicecheck, path, "--kasper", log(tmp_path)).code == 0
    assert scan(slicecheck, path, "--kasper", log(tmp_path, report("MDS", "f+0x1")[:3])).code == 3
    assert "not Kasper's log" in refused(slicecheck, path, "--kasper", path.with_suffix(".s"))
