"""Real output of the commands, read by other people's libraries."""

import json
import os
from pathlib import Path
from urllib.parse import unquote

import jsonschema
import pytest
from junitparser import Error, Failure, JUnitXml, Skipped
from markdown_it import MarkdownIt
from sarif_pydantic import Sarif

from scanning import MASK, assemble, lookup, undecodable
from slicecheck.report import markdown, merge
from slicecheck.report.html import shapes
from slicecheck.report.model import Result, report
from slicecheck.report.output import RENDERERS
from slicecheck_verifier.policy.files import policy_text
from slicecheck_verifier.testing import NONCE, SliceAttester

WAIVER = {"waiver": {"reason": "known", "expires": "2030-01-01"}}
MIXED = report(
    "attack",
    [
        *(Result(f"pmp.{status}", "t", status, "why") for status in ("pass", "fail", "skip", "inconclusive")),
        Result("pmp.waived", "t", "waived", "why", WAIVER),
    ],
)
NOTHING_PASSED = [
    report("attack", [Result("a", "t", s, "why") for s in some]) for some in ([], ["skip"], ["waived"])
]
SYNTAX = "<script>&amp;]]>\"' `` | \\| ![a](http://b) www.c.org @d **e** {0} é"


def rendered(whole, output_format):
    return "\n".join(RENDERERS[output_format](whole))


def cases(whole):
    return [case for suite in JUnitXml.fromstring(rendered(whole, "junit").encode()) for case in suite]


def sarif_run(text):
    Sarif.model_validate_json(text)
    return json.loads(text)["runs"][0]


@pytest.fixture(scope="module")
def validator(slicecheck):
    schema = json.loads(slicecheck("report", "--schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path, attester = tmp_path_factory.mktemp("formats"), SliceAttester()
    (path / "token.cbor").write_bytes(attester.token())
    (path / "junk.cbor").write_bytes(b"\x01")
    (path / "policy.toml").write_text(policy_text(attester.policy()))
    assemble(path / "a b.o", lookup("leaky"), lookup("masked", MASK), undecodable("odd"))
    return path


@pytest.fixture
def checked(slicecheck, validator, folder):
    """Runs a command, and holds its report to the schema and to each format's reader."""

    def run(*arguments):
        done = slicecheck(*arguments, "--format", "json", "--output", "out.json", cwd=folder)
        stored = json.loads((folder / "out.json").read_text())
        validator.validate(stored)
        whole = merge.read(folder / "out.json")
        assert json.loads(rendered(whole, "json")) == stored
        assert len(cases(whole)) == len(whole.results) > 0
        assert sarif_run(rendered(whole, "sarif"))["invocations"][0]["exitCode"] == done.returncode
        return whole

    return run


@pytest.mark.parametrize(
    "arguments",
    [
        ["doctor"],
        ["inspect", "token.cbor"],
        ["verify", "token.cbor", "junk.cbor", "--policy", "policy.toml", "--nonce", NONCE.hex()],
        ["scan", "a b.o"],
        ["scan", "a b.o", "--entry", "masked"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_real_reports_fit_the_schema(checked, arguments):
    assert {result.check for result in checked(*arguments).results} == {arguments[0]}


def test_a_gate_and_its_merged_report_fit_the_schema(checked, folder):
    (folder / "slicecheck.toml").write_text('version = 1\n[[scan]]\nfiles = ["a b.o"]\n')
    checked("scan", "a b.o", "--entry", "masked")
    (folder / "out.json").rename(folder / "earlier.json")
    assert checked("gate", "--compare", "earlier.json").details["changes"]
    (folder / "out.json").rename(folder / "gate.json")
    assert checked("report", "gate.json", "earlier.json").status == "fail"


@pytest.mark.usefixtures("qemu")
def test_the_harness_reports_fit_the_schema(checked):
    attack = "attack", "core-slicing", "--mutant", "page-too-large", "--only", "pmp.foreign-store"
    results = checked(*attack, "--only", "gpt.foreign-load").results
    (breach,) = (each for each in results if each.status == "fail")
    assert checked(*breach.details["replay"].split()[1:]).results[0].check == "attack"
    assert checked(*attack, "--mutants").results[0].check == "mutant"
    assert checked("demo").status == "pass"


@pytest.mark.parametrize("fault", [{"status": "ok"}, {"details": {}}, {"check": ""}, {"more": 1}], ids=str)
def test_the_schema_can_refuse(validator, fault):
    result = Result("pmp.x", "t", "pass", "m", {"probes": 1, "fidelity": "enforced"})
    stored = json.loads(rendered(report("attack", [result]), "json"))
    assert validator.is_valid(stored)
    stored["results"][0] |= fault
    assert not validator.is_valid(stored)


@pytest.mark.parametrize("name", shapes.Details.__struct_fields__)
def test_the_schema_types_every_detail_that_the_page_draws(validator, name):
    least = {"probes": 1, "fidelity": "enforced", "caught_by": [], "reasons": []}
    least |= {"entries": [], "function": None, "address": None}

    def fits(details):
        results = [Result("x", "t", "fail", "m", details, c) for c in ("attack", "mutant", "verify", "scan")]
        return validator.is_valid(json.loads(rendered(report("gate", results), "json")))

    assert fits(least)
    assert not fits(least | {name: [7]})


def test_a_rejected_token_says_what_to_look_at(slicecheck, folder):
    done = slicecheck(
        "verify", "token.cbor", "junk.cbor", "--policy", "policy.toml", "--nonce", "ab" * 8, cwd=folder
    )
    stale, junk = (line for line in done.stdout.splitlines() if "advice:" in line)
    assert "replay" in stale
    assert "a whole token" in junk


def test_markdown_names_unproven_attacks():
    whole = report("attack", [Result("m", "t", "pass", "caught", {}, "mutant")], {"unproven": ["pmp.x"]})
    assert "no mutant breaches them:\n\n    pmp.x" in rendered(whole, "markdown")


def test_a_long_report_is_still_json():
    whole = report("verify", [Result("evidence", f"##[{n}", "pass", '"results": []') for n in range(1001)])
    assert [each["subject"] for each in json.loads(rendered(whole, "json"))["results"]] == [
        each.subject for each in whole.results
    ]


def test_junit_has_each_status():
    kinds = {case.name: [type(outcome) for outcome in case.result] for case in cases(MIXED)}
    assert kinds == {
        "pmp.pass": [],
        "pmp.fail": [Failure],
        "pmp.inconclusive": [Error],
        "pmp.skip": [Skipped],
        "pmp.waived": [Skipped],
    }
    suites = JUnitXml.fromstring(rendered(MIXED, "junit").encode())
    assert (suites.tests, suites.failures, suites.errors, suites.skipped) == (5, 1, 1, 2)


def test_junit_keeps_text_and_tells_namesakes_apart():
    failure, other = cases(report("x", [Result(SYNTAX, SYNTAX, s, SYNTAX) for s in ("pass", "fail")]))
    assert {failure.name, failure.classname, failure.result[0].message, failure.result[0].text} == {SYNTAX}
    assert other.name != failure.name


@pytest.mark.parametrize("whole", NOTHING_PASSED)
def test_a_run_in_which_nothing_passed_is_red_in_viewers(whole):
    assert any(isinstance(outcome, Error) for case in cases(whole) for outcome in case.result)
    run = sarif_run(rendered(whole, "sarif"))
    assert (run["invocations"][0]["executionSuccessful"], run["results"][-1]["level"]) == (False, "error")


def test_sarif_has_what_needs_attention():
    run = sarif_run(rendered(MIXED, "sarif"))
    assert [(each["ruleId"], each["level"], "suppressions" in each) for each in run["results"]] == [
        ("pmp.fail", "error", False),
        ("pmp.inconclusive", "error", False),
        ("pmp.waived", "note", True),
    ]
    assert all(run["tool"]["driver"]["rules"][r["ruleIndex"]]["id"] == r["ruleId"] for r in run["results"])


def test_sarif_messages_hold_no_link_or_placeholder():
    (result,) = sarif_run(rendered(report("x", [Result("a", "b", "fail", "[a](0) {0}")]), "sarif"))["results"]
    assert result["message"]["text"] == "[a] (0) {{0}}"


def scan_sarif(slicecheck, file, *more):
    return json.loads(slicecheck("scan", file, *more, "--format", "sarif", cwd=file.parent).stdout)


def test_a_witness_is_a_code_flow_through_the_source(slicecheck, folder):
    (finding,) = scan_sarif(slicecheck, folder / "a b.o", "--entry", "leaky")["runs"][0]["results"]

    def source(location):
        place = location["physicalLocation"]
        assert unquote(place["artifactLocation"]["uri"]) == "a b.s" != place["artifactLocation"]["uri"]
        return (folder / "a b.s").read_text().splitlines()[place["region"]["startLine"] - 1]

    steps = [step["location"] for step in finding["codeFlows"][0]["threadFlows"][0]["locations"]]
    lines = {step["message"]["text"].partition(":")[0]: source(step) for step in steps}
    assert lines["branch"] == "jae 1f"
    assert lines["access"] == source(finding["locations"][0]) == "mov (%rcx,%rdi,8), %rax"


def test_fingerprints_survive_recompiling_and_relinking(slicecheck, tmp_path):
    def fingerprints(file):
        return {
            r["partialFingerprints"]["slicecheck/v1"]
            for r in scan_sarif(slicecheck, file)["runs"][0]["results"]
        }

    old = fingerprints(assemble(tmp_path / "old/p.elf", lookup("f"), lookup("g"), base=0x10000))
    moved = lookup("h"), lookup("g.lto_priv.0"), lookup("f", before="nop")
    new = fingerprints(assemble(tmp_path / "new/p.elf", *moved, base=0x50000))
    assert (len(old), len(new)) == (2, 3)
    assert old < new


def test_sarif_fits_the_oasis_schema(slicecheck, folder):
    if not (path := os.environ.get("SARIF_SCHEMA")):
        pytest.skip("SARIF_SCHEMA does not name a copy of OASIS's sarif-schema-2.1.0.json")
    schema = json.loads(Path(path).read_text())
    high = report("scan", [Result("gap", SYNTAX, "inconclusive", SYNTAX, {"address": 2**64 - 8})])
    logs = [json.loads(rendered(whole, "sarif")) for whole in (MIXED, high, *NOTHING_PASSED)]
    for log in (*logs, scan_sarif(slicecheck, folder / "a b.o")):
        jsonschema.validate(log, schema, format_checker=jsonschema.FormatChecker())


def test_markdown_gains_no_structure_from_names():
    def tokens(name):
        details = {"reasons": [name, "```", "# x"], "notes": [name]}
        results = [Result(name, name + str(n), "fail", name, details) for n in range(2)]
        blocks = MarkdownIt().enable("table").parse(rendered(report("attack", results, details), "markdown"))
        return [token for block in blocks for token in (block, *(block.children or ()))]

    assert [token.type for token in tokens(SYNTAX)] == [token.type for token in tokens("plain")]
    assert "table_open" in {token.type for token in tokens(SYNTAX)}
    assert {t.type for t in tokens(SYNTAX) if "script" in t.content} == {
        "inline",
        "code_inline",
        "code_block",
    }


def test_markdown_fits_a_job_summary():
    text = rendered(report("verify", [Result("evidence", "f", "fail", "é" * 500)] * 2000), "markdown")
    assert markdown.MOST_BYTES * 0.99 < len(text.encode()) < 1 << 20
    assert "fail (2000 fail)" in text.splitlines()[0]
    assert "Cut short" in text.splitlines()[-1]
