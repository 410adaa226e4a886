"""The nox sessions, in a user's own noxfile."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from guides import CLONE, follow
from slicecheck.exits import UsageError
from slicecheck.matrix import Target, execute, judge, plan
from slicecheck.matrix.run import Options
from slicecheck.report.model import Result, report

FIRMWARE = "firmware/target.toml"


@pytest.fixture
def project(tmp_path, qemu):
    shutil.copytree(CLONE / "examples/console-firmware", tmp_path / "firmware")
    return tmp_path


def nox(folder, targets, *arguments, **env):
    """The exit code, each session's result, and everything said."""
    (folder / "noxfile.py").write_text(f"from slicecheck.matrix import *\nadd_sessions({targets})\n")
    command = [Path(sys.executable).with_name("nox"), *arguments]
    done = subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    sessions = dict(
        re.findall(r"^nox > \* (.+?): (success|skipped|failed|aborted)", done.stderr, re.MULTILINE)
    )
    return done.returncode, sessions, done.stdout + done.stderr


def cell(target, family):
    return f"matrix(target={target!r}, family={family!r})"


def statuses(path):
    return {result["id"]: result["status"] for result in json.loads(path.read_text())["results"]}


def test_the_guide(project):
    last = follow(CLONE / "docs/ci.md", project)[-1]
    assert int(re.search(r"(\d+) passed", last)[1]) >= 4
    whole = {}
    for shard in ("one/matrix-1-of-2.json", "two/matrix-2-of-2.json"):
        part = statuses(project / shard)
        assert "pass" in part.values()
        assert not whole.keys() & part.keys()
        whole |= part
    assert whole.keys() == {id for job in plan.jobs_of(Target(str(project / FIRMWARE))) for id in job.ids}


def test_a_family_that_does_not_apply_is_neither_red_nor_a_pass(project):
    code, sessions, said = nox(project, repr(FIRMWARE), "-s", "matrix", "-t", "gpt")
    assert (code, sessions) == (0, {cell(FIRMWARE, "gpt"): "skipped", "matrix-report": "skipped"}), said
    assert json.loads((project / "slicecheck-reports/matrix.json").read_text())["status"] == "inconclusive"


def test_a_breach_fails_its_own_cell(tmp_path, qemu, opensbi):
    loose = "opensbi-domains-loose"
    code, sessions, said = nox(tmp_path, repr(loose), "-s", cell(loose, "ipi"), cell(loose, "gpt"))
    assert code == 1
    assert (sessions[cell(loose, "ipi")], sessions[cell(loose, "gpt")]) == ("aborted", "skipped")
    assert "wrote the sswi of b" in said


def test_a_run_that_breaks_leaves_no_earlier_pass_behind(tmp_path):
    reports = tmp_path / "slicecheck-reports"
    reports.mkdir()
    for name in ("matrix.json", "matrix-2-of-3.json", "mine.json"):
        (reports / name).write_text('{"results": [{"id": "pmp.foreign-load", "status": "pass"}]}')
    code, _, said = nox(tmp_path, "'core-slicing'", "-s", "matrix", "-t", "pmp", PATH=str(tmp_path))
    assert (code, "qemu-system-riscv64 was not found" in said) == (1, True)
    assert {path.name for path in reports.iterdir()} == {"matrix.json", "mine.json"}
    assert set(statuses(reports / "matrix.json").values()) == {"inconclusive"}


@pytest.mark.parametrize(
    ("targets", "cause"),
    [
        ("'nowhere.toml'", "nowhere.toml is neither a file"),
        ("Target('tf-a', breached=['typo'])", "there is no attack typo"),
        ("Target('tf-a', skip='not here')", "skip; the report is"),
    ],
)
def test_a_matrix_that_checks_nothing_is_red(tmp_path, targets, cause):
    code, _, said = nox(tmp_path, targets, "-s", "matrix")
    assert (code, cause in said) == (1, True), said


def test_a_second_call_cannot_replace_the_first_ones_targets(tmp_path):
    (tmp_path / "noxfile.py").write_text("from slicecheck.matrix import *\n" + "add_sessions('tf-a')\n" * 2)
    done = subprocess.run([sys.executable, "-m", "nox", "-l"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode != 0, "call add_sessions once" in done.stderr) == (True, True)


def test_sessions_that_nox_would_run_apart_are_refused(tmp_path):
    code, _, said = nox(tmp_path, "'tf-a'", "-s", "matrix", "-t", "pmp", "--no-dependencies")
    assert (code, "leave out --parallel" in said) == (1, True), said
    assert not list(tmp_path.glob("*/*.json"))


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_shards_hold_each_job_once_and_a_target_that_is_judged_whole_stays_whole(count):
    whole = plan.jobs_of(Target("core-slicing", unproven=()))
    jobs = whole + plan.jobs_of(Target("tf-a"))
    shards = [plan.share(jobs, index, count) for index in range(1, count + 1)]
    assert sorted((job for shard in shards for job in shard), key=jobs.index) == jobs
    assert all(any(job.applies for job in shard) for shard in shards)
    assert sum(any(job.check == "mutant" and job in whole for job in shard) for shard in shards) == 1


def test_the_plan_changes_with_the_run_and_the_jobs():
    jobs = plan.jobs_of(Target("tf-a"))
    assert plan.digest(jobs, "1") == plan.digest(plan.jobs_of(Target("tf-a")), "1")
    assert len({plan.digest(jobs, "1"), plan.digest(jobs, "2"), plan.digest(jobs[1:], "1")}) == 3
    with pytest.raises(UsageError, match="at most"):
        plan.share(jobs, 1, 50)


@pytest.mark.parametrize(
    "words", ["--shard 0/2 --run a", "--shard 3/2 --run a", "--shard 1/2", "--shrad 1/2"]
)
def test_bad_options(words, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    with pytest.raises(UsageError, match="--shard"):
        Options.parse(words.split())


@pytest.mark.parametrize(
    ("check", "expected", "ran", "unproven", "wrong"),
    [
        ("attack", {"least_contained": 2}, "pass pass", [], {}),
        ("attack", {"least_contained": 2}, "pass skip", [], {"least-contained": "fail"}),
        ("attack", {}, "skip skip", [], {"least-contained": "inconclusive"}),
        ("attack", {}, "pass", [], {"b": "inconclusive"}),
        ("attack", {"breached": ["b"]}, "pass fail", [], {"b": "waived"}),
        (
            "attack",
            {"breached": ["b"]},
            "fail pass",
            [],
            {"a": "fail", "b": "fail", "least-contained": "inconclusive"},
        ),
        ("attack", {"breached": ["b"]}, "pass skip", [], {"b": "fail"}),
        ("mutant", {"least_caught": 3}, "pass pass", [], {"least-caught": "fail"}),
        ("mutant", {"unproven": ["x"]}, "pass pass", ["x"], {}),
        ("mutant", {"unproven": ()}, "pass pass", ["x"], {"unproven": "fail"}),
        ("mutant", {"unproven": ["x"]}, "pass pass", [], {"proven": "fail"}),
    ],
)
def test_expectations(check, expected, ran, unproven, wrong):
    job = plan.Job(check, Target("t", **expected), "family", ("a", "b"), True)
    results = [
        Result(id, "t", status, "", {"probes": 1}, check)
        for id, status in zip("ab", ran.split(), strict=False)
    ]
    judged = judge.judged([job], report("attack", results, {"unproven": unproven}), whole=True)
    assert {each.id: each.status for each in judged if each.status not in ("pass", "skip")} == wrong


def test_a_target_that_lost_its_mutants_does_not_meet_its_least_count(monkeypatch):
    monkeypatch.setattr(plan.mutants, "listed_by", lambda _: [])
    with pytest.raises(UsageError, match="lists no mutants"):
        plan.jobs_of(Target("core-slicing", least_caught=25))


def test_many_cores_share_one_target_which_is_still_judged_whole(monkeypatch, qemu, opensbi):
    monkeypatch.setattr(execute, "CORES", 64)
    jobs = plan.jobs_of(Target("opensbi-domains", least_contained=1000))
    jobs, said = [job for job in jobs if job.check == "attack" and job.name in ("gpt", "ipi", "mmio")], []
    (ran,) = execute.run(jobs, jobs, said.append)
    assert sum("ended after" in line for line in said) == 2
    assert sorted(each.id for each in ran.results[:-1]) == sorted(id for job in jobs for id in job.ids)
    assert [each.id for each in ran.results if each.status not in ("pass", "skip")] == ["least-contained"]


def test_a_pass_without_a_probe_is_none():
    job = plan.Job("attack", Target("t"), "family", ("a",), True)
    ran = report("attack", [Result("a", "t", "pass", "", {"probes": 0})])
    assert [result.status for result in judge.judged([job], ran, whole=False)] == ["inconclusive"]


def test_two_mutants_are_never_applied_as_one(slicecheck):
    done = slicecheck("attack", "core-slicing", "--mutant=no-lock", "--mutant=page-too-large")
    assert (done.returncode, "--mutant once" in done.stderr) == (2, True)
