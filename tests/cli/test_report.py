import json
import os
import pty
import re
import subprocess
import sys

import click
import pytest

from slicecheck.report import text
from slicecheck.report.model import Result, report
from slicecheck.report.output import RENDERERS, finish

ENFORCED = {"fidelity": "enforced"}


def report_of(*statuses):
    return report("attack", [Result(f"pmp.{status}", "target", status, "why") for status in statuses])


@pytest.mark.parametrize("output_format", RENDERERS)
@pytest.mark.parametrize(
    ("statuses", "code"),
    [
        (["pass"], 0),
        (["pass", "skip", "waived"], 0),
        (["pass", "fail"], 1),
        (["inconclusive", "fail"], 1),
        (["pass", "inconclusive"], 3),
        (["skip"], 3),
        (["waived"], 3),
        ([], 3),
    ],
)
def test_the_exit_code_is_the_same_in_every_format(statuses, code, output_format):
    with pytest.raises(click.exceptions.Exit) as stopped:
        finish(report_of(*statuses), output_format, None)
    assert stopped.value.exit_code == code


def test_json_has_the_documented_shape():
    result = {"id": "pmp.x", "subject": "s", "status": "fail", "message": "m", "details": {"probes": 96}}
    result["check"] = "attack"
    rendered = "\n".join(RENDERERS["json"](report("attack", [Result(**result)])))
    assert json.loads(rendered) == {"schema": 1, "command": "attack", "status": "fail", "results": [result]}


def test_text_puts_failures_first_with_their_reasons():
    results = [
        Result("evidence", "a.cbor", "pass", "accepted"),
        Result("evidence", "b.cbor", "fail", "rejected", {"reasons": ["wrong nonce"]}),
    ]
    assert list(map(click.unstyle, text.lines(report("verify", results)))) == [
        "FAIL  b.cbor  rejected",
        "        wrong nonce",
        "PASS  a.cbor  accepted",
        "verify: fail (1 fail, 1 pass)",
    ]


def shown(results, details=None, verbose=False):
    return list(map(click.unstyle, text.lines(report("attack", results, details), verbose)))


def catalogue(target):
    passes = [Result(f"pmp.p{n}", target, "pass", "contained", ENFORCED) for n in range(20)]
    skips = [Result(f"gpt.s{n}", target, "skip", "no", {"missing": "Arm"}) for n in range(127)]
    return [*passes, *skips, Result("ipi.one", target, "pass", "contained", {"fidelity": "modelled"})]


def test_many_attacks_become_a_matrix_under_the_failures():
    breach = Result("pmp.store", "b", "fail", "a wrote in b", {"advice": "check the lock", "replay": "again"})
    assert shown([*catalogue("a"), *catalogue("b"), breach, Result("dma.x", "b", "pass", "", ENFORCED)]) == [
        "FAIL  b pmp.store  a wrote in b",
        "        advice: check the lock",
        "        replay: again",
        "SKIP  254 attacks  need Arm (254)",
        "PASS  43 attacks   contained, enforced (41), contained, modelled (2)",
        "(--verbose lists every result)",
        "",
        "family        a          b",
        "dma           -     1 pass",
        "ipi      1 pass     1 pass",
        "pmp     20 pass  1/21 fail",
        "",
        "attack: fail (1 fail, 254 skip, 43 pass)",
    ]


def test_verbose_lists_every_result():
    assert sum(line.startswith(("PASS", "SKIP")) for line in shown(catalogue("a"), verbose=True)) == 148


@pytest.mark.parametrize("status", ["fail", "inconclusive", "waived"])
def test_what_needs_attention_is_never_folded_or_shown_as_a_pass(status):
    details = {"waiver": {"reason": "known", "expires": "2030-01-01"}} if status == "waived" else {}
    lines = shown([*catalogue("a"), *(Result(f"pmp.x{n}", "a", status, "why", details) for n in range(30))])
    assert sum(line.startswith(status.upper()) for line in lines) == 30
    assert ["pmp", "30/50", status] in [line.split() for line in lines]
    assert f"30 {status}" in lines[-1]
    assert sum("waived until 2030-01-01: known" in line for line in lines) == 30 * bool(details)


def test_changes_are_shown():
    change = {"check": "attack", "subject": "a", "id": "pmp.x", "before": "pass", "after": None}
    assert "  a pmp.x: pass -> absent" in shown(catalogue("a"), {"changes": [change]})
    assert "changed since the earlier report: nothing" in shown(catalogue("a"), {"changes": []})


def test_the_size_is_linear_when_every_family_has_its_own_target():
    def size(count):
        return len("".join(shown([Result(f"f{n}.x", f"t{n}", "pass", "ok") for n in range(count)])))

    assert size(2000) < 2.5 * size(1000)


@pytest.mark.parametrize(
    ("terminal", "no_color", "coloured"), [(True, "", True), (True, "1", False), (False, "", False)]
)
def test_colour_is_for_terminals_that_want_it(tmp_path, terminal, no_color, coloured):
    (tmp_path / "r.json").write_text("\n".join(RENDERERS["json"](report_of("pass", "fail"))))
    reader, writer = pty.openpty() if terminal else os.pipe()
    command = [sys.executable, "-m", "slicecheck", "report", tmp_path / "r.json"]
    subprocess.run(command, stdout=writer, env=os.environ | {"NO_COLOR": no_color})
    output = os.read(reader, 4096)
    os.close(reader)
    os.close(writer)
    assert b"FAIL" in output
    assert (b"\x1b[" in output) == coloured


def written(name, output_format, path):
    """A report with `name` in every place that holds others' text."""
    step = dict.fromkeys(("role", "file", "section", "source", "instruction", "note"), name) | {"address": 1}
    details = {"reasons": [name], "notes": [name], "advice": name, "replay": name, "function": name}
    details |= {"witness": [step], "waiver": {"reason": name, "expires": name}, "fidelity": name}
    checks = ("attack", "mutant", "scan", "verify", name)
    results = [Result(name, name, s, name, details, check) for check in checks for s in ("fail", "waived")]
    change = dict.fromkeys(("check", "subject", "id"), name) | {"before": None, "after": "fail"}
    with pytest.raises(click.exceptions.Exit):
        finish(report(name, results, {"notes": [name], "changes": [change]}), output_format, path)
    return path.read_bytes().decode().split("\n")


CONTROLS = ["\x1b[2J", "\x9b2J", "\r", "\nPASS", "\0", "\u202e", "\u2028", "\uffff", "\udcff", "\ud800"]
RUNNER_COMMANDS = ["::error::x", "  ::stop-commands::x", ":", "x ###[error]", "##vso[task.complete]"]


@pytest.mark.parametrize("output_format", RENDERERS)
@pytest.mark.parametrize("hostile", CONTROLS + RUNNER_COMMANDS, ids=ascii)
def test_names_and_messages_stay_text(tmp_path, output_format, hostile):
    lines = written(hostile, output_format, tmp_path / "report")
    assert len(lines) == len(written("plain", output_format, tmp_path / "report"))
    assert all(line.isprintable() for line in lines)
    assert [line for line in lines if re.search(r"^\s*::|##(vso)?\[", line)] == []


@pytest.mark.parametrize("output_format", RENDERERS)
@pytest.mark.parametrize("odd", [None, 7, "text", [None, [1], {"source": 3}], {"a": []}], ids=repr)
def test_details_of_any_type_are_rendered(output_format, odd):
    keys = "reasons notes advice waiver witness source address function fidelity missing changes caught_by"
    details = dict.fromkeys(keys.split(), odd)
    results = [Result("odd.one", "s", "fail", "m", details, check) for check in ("attack", "mutant", "scan")]
    assert "odd.one" in "".join(RENDERERS[output_format](report("gate", results, details)))


def test_a_format_is_loaded_only_when_it_is_used():
    code = "import sys, slicecheck.main, slicecheck.commands.verify; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {f"slicecheck.report.{name}" for name in RENDERERS} & set(loaded.split())
