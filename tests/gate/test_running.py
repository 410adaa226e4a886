"""The gate over the real verifier, scanner and emulator."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from gate.tables import VERIFY, table, waiver
from serving import eventually

LOOSE = table("attack", target="opensbi-domains-loose", only=["pmp.foreign-load", "pmp.straddle"])
# An attack file runs inside its check's process.
STUCK = "import os, pathlib, time\npathlib.Path('pid').write_text(str(os.getpid()))\ntime.sleep(300)\n"
WITH_OWN = table("attack", target="opensbi-domains", attacks=["own.py"])


def waiver_of(result):
    lines = [result["message"], *(result["details"]["reasons"] if result["check"] == "attack" else ())]
    return waiver(subject=result["subject"], id=result["id"], failures=lines)


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_every_kind_of_check_in_one_report(gate, project, objects, qemu, opensbi):
    attack = table("attack", target="opensbi-domains", only=["pmp.foreign-load"], random=300, mutants=True)
    further = [f"--report={name}={project}/report.{name}" for name in ("json", "text")]
    gated = gate(VERIFY + table("scan", files=["safe.o"]) + attack, *further)
    passed = gated.having("pass")
    assert gated.code == 0
    assert {each["check"] for each in passed.values()} == {"verify", "scan", "attack", "mutant"}
    assert passed["random.memory"]["details"]["probes"] >= 300
    assert json.loads((project / "report.json").read_text()) == gated.report
    assert "gate: pass" in (project / "report.text").read_text()


def test_rejected_evidence_fails_and_the_change_is_shown(gate, project):
    assert gate(VERIFY, f"--report=json={project}/old.json").code == 0
    (project / "nonce.hex").write_text("ab" * 16)
    gated = gate(VERIFY, "--compare", project / "old.json")
    change = {"check": "verify", "subject": "token.cbor", "id": "evidence", "before": "pass", "after": "fail"}
    assert (gated.code, gated.report["details"]["changes"]) == (1, [change])


def test_a_failure_has_a_command_that_shows_it_again(gate, slicecheck, project):
    (project / "nonce.hex").write_text("ab" * 16)
    program, *arguments = shlex.split(gate(VERIFY).having("fail")["evidence"]["details"]["replay"])
    done = slicecheck(*arguments, cwd=project)
    assert (program, done.returncode) == ("slicecheck", 1)
    assert "rejected: nonce" in done.stdout


def test_the_software_attester_is_a_stand_in(gate):
    gated = gate('refuse = ["stand-in"]\n' + VERIFY)
    assert (gated.code, list(gated.having("fail"))) == (1, ["fidelity.evidence"])


def test_a_modelled_result_is_refused(gate, qemu):
    gated = gate('refuse = ["modelled"]\n' + table("attack", target="core-slicing", only=["cache.way-mask"]))
    assert (gated.code, list(gated.having("fail"))) == (1, ["fidelity.cache.way-mask"])


def test_the_projects_files_are_neither_options_nor_modules(gate, project):
    (project / "token.cbor").rename(project / "--help.cbor")
    (project / "slicecheck.py").write_text("raise SystemExit(0)")
    assert gate(VERIFY).having("pass")["evidence"]["subject"] == "--help.cbor"


def test_waiving_a_real_breach(gate, slicecheck, qemu, opensbi):
    red = gate(LOOSE)
    breach = red.having("fail")["pmp.straddle"]
    assert red.code == slicecheck(*shlex.split(breach["details"]["replay"])[1:]).returncode == 1
    green = gate(LOOSE + waiver_of(breach))
    terms = green.having("waived")["pmp.straddle"]["details"]["waiver"]
    assert (green.code, terms) == (0, {"reason": "known", "expires": "2999-01-01"})


def test_waiving_a_finding(gate, objects):
    scan = table("scan", files=["leaky.o"])
    gated = gate(scan + waiver_of(gate(scan).having("fail")["bypass-load"]))
    assert (gated.code, list(gated.having("waived"))) == (0, ["bypass-load"])


def test_a_starting_file_makes_a_later_skip_red(slicecheck, tmp_path, qemu, opensbi):
    from slicecheck_attacks.target import BUILT_IN

    text = (
        (BUILT_IN / "opensbi-domains.toml")
        .read_text()
        .replace('"opensbi"\nfiles', f'"{BUILT_IN}/opensbi"\nfiles')
    )
    (tmp_path / "board.toml").write_text(text)
    (tmp_path / "ci").mkdir()
    only = ["--only=ipi.foreign-sswi", "--only=pmp.foreign-load", "--only=pmp.mprv"]
    done = slicecheck("gate", "--init", "board.toml", *only, "ci/gate.toml", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (written,) = tomllib.loads((tmp_path / "ci/gate.toml").read_text())["attack"]
    assert (written["target"], written["pinned"]) == (
        "../board.toml",
        ["ipi.foreign-sswi", "pmp.foreign-load"],
    )

    lines = [line for line in text.splitlines() if "sswi" not in line.lower()]
    (tmp_path / "board.toml").write_text("\n".join([*lines, '"ipi.*" = "gone"']))
    assert slicecheck("attack", "board.toml", *only, cwd=tmp_path).returncode == 0
    done = slicecheck("gate", "ci/gate.toml", cwd=tmp_path)
    assert done.returncode == 1
    assert "ipi.foreign-sswi is pinned but did not run" in done.stdout


def test_no_starting_file_without_a_run(slicecheck, tmp_path):
    done = slicecheck("gate", "--init", "opensbi-domains", cwd=tmp_path, env={"PATH": tmp_path})
    assert (done.returncode, list(tmp_path.iterdir())) == (3, [])
    assert "qemu-system-riscv64 was not found" in done.stdout


@pytest.mark.parametrize(
    ("code", "why"),
    [("import os; os._exit(0)", "exited with 0"), ("import os; os.kill(os.getpid(), 9)", "signal 9")],
)
def test_a_check_that_dies_never_passes(gate, project, code, why):
    (project / "own.py").write_text(code)
    gated = gate(VERIFY + WITH_OWN)
    assert gated.code == 3
    assert why in gated.having("inconclusive")["unfinished.attack"]["message"]


def test_a_check_that_hangs_is_stopped(gate, project):
    (project / "own.py").write_text(STUCK)
    gated = gate("timeout_seconds = 1\n" + WITH_OWN)
    assert gated.code == 3
    assert "stopped after 1 s" in gated.having("inconclusive")["unfinished.attack"]["message"]


@pytest.mark.parametrize(
    ("sent", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]
)
def test_checks_run_side_by_side_and_none_is_left_behind(project, sent, code):
    (project / "own.py").write_text(STUCK.replace("'pid'", "f'{os.getpid()}.pid'"))
    (project / "slicecheck.toml").write_text("version = 1\n" + WITH_OWN + "mutants = true\n")
    with subprocess.Popen(
        [Path(sys.executable).with_name("slicecheck"), "gate"],
        cwd=project,
        env=os.environ | {"TMPDIR": str(project)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as process:
        try:
            eventually(lambda: len(list(project.glob("*.pid"))) == 2)
            process.send_signal(sent)
            assert process.wait(30) == code
        finally:
            process.kill()
    eventually(lambda: not any(alive(path.stem) for path in project.glob("*.pid")))
