"""Gate files and command lines that are wrong, or that could pass without checking anything."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from gate.tables import VERIFY, table, waiver
from slicecheck.exits import UsageError, for_error
from slicecheck.gate import file, jobs
from slicecheck_verifier.errors import VerifierError

ONE = "version = 1\n"


def refusal(done):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "missing key `version`"),
        ("version = 2", "version 2 is unknown"),
        (ONE + "[[attacks]]", "unknown key `attacks`"),
        (ONE + 'refuse = ["modeled"]', "'modeled'"),
        (ONE + table("attack", target="t", pined=["a"]), "unknown key `pined` at `attack[0]`"),
        (ONE + table("attack", target="t", refuse=["modelled"]), "unknown key `refuse`"),
        (ONE + table("attack", target="t", only=[]), "attack[0].only"),
        (ONE + table("attack", target="t\0"), "attack[0].target"),
        (ONE + table("attack", target="t", pinned_mutants=["m"]), "needs `mutants = true`"),
        (ONE + table("scan", files=[]), "scan[0].files"),
        (ONE + table("scan", files=["token.cbor", "*.ko"]), "scan[0]: no file matches"),
        (ONE + table("verify", evidence=["token.cbor"], policy="p"), "give one of `nonce_file`"),
        (ONE + VERIFY.replace("nonce.hex", "token.cbor"), "hex digits"),
        (ONE + waiver(id="evidence"), "evidence cannot be waived"),
        (ONE + waiver(reason=" "), "needs a `reason`"),
        (ONE + waiver(expires=None), "missing key `expires`"),
        (ONE + waiver(expires="01/02/2030"), "waiver[0].expires"),
        (ONE + waiver(failures=None), "needs `failures`"),
        (ONE + waiver() * 2, "listed twice"),
        (ONE + "a = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_wrong_file_is_bad_usage(project, text, cause):
    (project / "slicecheck.toml").write_text(text)
    with pytest.raises((UsageError, VerifierError)) as caught:
        jobs.plan(file.load(project / "slicecheck.toml"), project)
    code, message = for_error(caught.value)
    assert code == 2
    assert cause in message


def test_the_manuals_file_loads(tmp_path):
    (text,) = re.findall(r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/gate.md").read_text(), re.S)
    (tmp_path / "gate.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert file.load(tmp_path / "gate.toml").waiver[0].expires.year == 2027


def test_an_empty_gate_is_inconclusive(gate):
    gated = gate("")
    assert (gated.code, list(gated.having("inconclusive"))) == (3, ["empty"])


def test_finding_the_file(slicecheck, project):
    (project / "pyproject.toml").write_text("[tool.other]\nkey = 1\n")
    assert "--init" in refusal(slicecheck("gate", cwd=project))
    assert "no [tool.slicecheck]" in refusal(slicecheck("gate", "pyproject.toml", cwd=project))
    nested = VERIFY.replace("[[", "[[tool.slicecheck.")
    (project / "pyproject.toml").write_text(f"[project]\nname = 'x'\n[tool.slicecheck]\n{ONE}{nested}")
    assert slicecheck("gate", cwd=project).returncode == 0
    (project / "slicecheck.toml").write_text(ONE)
    assert "both" in refusal(slicecheck("gate", cwd=project))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--report", "json=policy.toml"], "would overwrite policy.toml"),
        (["--output", "token.cbor"], "would overwrite token.cbor"),
        (["--output", "slicecheck.toml"], "would overwrite slicecheck.toml"),
        (["--report", "json=a", "--output", "a"], "same file"),
        (["--report", "json=-"], "use --format"),
        (["--report", "pdf=a"], "FORMAT=FILE"),
        (["--report", "json=nowhere/a"], "does not exist"),
        (["--compare", "policy.toml"], "not a JSON report"),
        (["--init", "opensbi-domains"], "may hold your edits"),
        (["--only", "pmp"], "go with --init"),
    ],
)
def test_a_wrong_command_line_loses_nothing(slicecheck, project, options, cause):
    (project / "slicecheck.toml").write_text(ONE + VERIFY)
    before = {path: path.read_bytes() for path in project.iterdir()}
    assert cause in refusal(slicecheck("gate", *options, cwd=project))
    assert before == {path: path.read_bytes() for path in project.iterdir()}


@pytest.mark.parametrize("lost", ["token.cbor", "policy.toml", "nonce.hex", "slicecheck.toml"])
def test_a_run_that_stops_early_leaves_no_earlier_pass_behind(slicecheck, project, lost):
    (project / "slicecheck.toml").write_text(ONE + VERIFY)
    reports = [project / "junit.xml", project / "report.txt"]
    assert slicecheck("gate", "--report=junit=junit.xml", "--output=report.txt", cwd=project).returncode == 0
    (project / lost).unlink()
    refusal(slicecheck("gate", "--report=junit=junit.xml", "--output=report.txt", cwd=project))
    assert [report.read_text() for report in reports] == ["", ""]


def test_a_commands_own_refusal_names_the_table(slicecheck, project):
    (project / "slicecheck.toml").write_text(ONE + table("attack", target="opensbi-domains", only=["pnp"]))
    assert "attack[0]: no attack matches pnp" in refusal(slicecheck("gate", cwd=project))


def test_a_missing_extra_matters_only_to_its_tables(slicecheck, project):
    (project / "sitecustomize.py").write_text("import sys\nsys.modules['pypcode'] = None\n")
    without = {"cwd": project, "env": {"PYTHONPATH": project}}
    (project / "slicecheck.toml").write_text(ONE + VERIFY)
    assert slicecheck("gate", **without).returncode == 0
    (project / "slicecheck.toml").write_text(ONE + table("scan", files=["token.cbor"]))
    assert "needs the extra `scan`" in refusal(slicecheck("gate", **without))


def test_the_gate_imports_no_extra():
    code = "import sys, slicecheck.commands.gate; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"elftools", "pypcode", "qemu", "sqlalchemy"} & set(loaded.split())
