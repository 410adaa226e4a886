"""A run that stops early, meets a full disk or is killed leaves no pass, no torn file and no process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import click
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness import processes_with
from scanning import assemble, lookup
from serving import eventually
from slicecheck.report import earlier
from slicecheck.report.model import Result, report
from slicecheck.report.output import FORMATS, render
from slicecheck_sdk.whole_files import write_whole, writing
from slicecheck_verifier.policy.files import policy_text
from slicecheck_verifier.testing import SliceAttester

SLICECHECK = Path(sys.executable).with_name("slicecheck")
VERIFY = ("verify", "token", "--policy=policy", "--no-freshness")


@pytest.fixture
def project(tmp_path):
    attester, form = SliceAttester(), serialization
    (tmp_path / "token").write_bytes(attester.token())
    (tmp_path / "policy").write_text(policy_text(attester.policy()))
    key = ec.generate_private_key(ec.SECP256R1())
    (tmp_path / "key").write_bytes(
        key.private_bytes(form.Encoding.PEM, form.PrivateFormat.PKCS8, form.NoEncryption())
    )
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def on_a_full_disk(folder, *arguments, room=100, env=None):
    """No file can grow past `room` bytes."""
    command = ["prlimit", f"--fsize={room}", SLICECHECK, *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | (env or {}), capture_output=True, text=True)


def a_pass(output_format, results=1, status="pass"):
    passes = [Result("evidence", f"token {n}", status, "sound", {}) for n in range(results)]
    return click.unstyle("\n".join(render(report("verify", passes), output_format, verbose=True))) + "\n"


@pytest.mark.parametrize(("results", "status"), [(1, "pass"), (1200, "pass"), (50, "fail")])
@pytest.mark.parametrize("output_format", FORMATS)
def test_a_report_in_any_format_is_discarded(tmp_path, output_format, results, status):
    (tmp_path / "old").write_text(a_pass(output_format, results, status))
    earlier.discard("verify", ["--output", str(tmp_path / "old")])
    assert contents(tmp_path) == {"old": b""}


@pytest.mark.parametrize(
    "arguments",
    [
        ("verify", "never-fetched", "--policy=policy", "--no-freshness", "--output", "old"),
        (*VERIFY, "--no-such-option", "--output=old"),
        ("attack", "no-such-target", "--output=old"),
        ("gate", "token", "--report", "junit=old"),
    ],
)
def test_a_run_that_cannot_start_leaves_no_earlier_pass(slicecheck, project, arguments):
    (project / "old").write_text(a_pass("junit"))
    assert slicecheck(*arguments, cwd=project).returncode == 2
    assert (project / "old").read_text() == ""


@pytest.mark.parametrize(
    "text",
    [
        '{"$schema": "sarif-2.1.0.json", "runs": [{"tool": {"driver": {"name": "another"}}, "results": []}]}',
        "eyJhbGciOiJub25lIn0.eyJzdWIiOiJzb21lb25lIn0.",
        "notes\nbuild: pass (3 s)\n",
    ],
    ids=["sarif", "jwt", "log"],
)
def test_another_program_s_file_outlives_a_run_that_cannot_start(slicecheck, project, text):
    (project / "theirs").write_text(text)
    assert slicecheck(*VERIFY, "--ear=theirs", cwd=project).returncode == 2
    assert (project / "theirs").read_text() == text


def test_a_run_that_cannot_start_leaves_no_signed_result(slicecheck, project):
    signing = (*VERIFY, "--ear=ear", "--ear-key=key")
    assert slicecheck(*signing, cwd=project).returncode == 0
    (project / "token").unlink()
    assert slicecheck(*signing, cwd=project).returncode == 2
    assert (project / "ear").read_text() == ""


@pytest.mark.parametrize(
    "arguments",
    [
        ("gate", "unreadable", "--output=policy"),
        ("gate", "--compare=old", "--output=./old"),
        ("report", "old", "--output", "old"),
        ("verify", "--output=old", "--help"),
        ("target", "init", "--output=old"),
    ],
)
def test_what_may_be_an_input_is_kept(project, monkeypatch, arguments):
    monkeypatch.chdir(project)
    Path("old").write_text(a_pass("json"))
    before = contents(project)
    earlier.discard(arguments[0], list(arguments[1:]))
    assert contents(project) == before


@pytest.mark.parametrize(
    "arguments",
    [
        (*VERIFY, "--format=json", "--output=new"),
        (*VERIFY, "--ear=new", "--ear-key=key"),
        ("scan", "leaky.o", "--write-baseline=new"),
    ],
)
def test_a_full_disk_leaves_no_torn_file(project, arguments):
    assemble(project / "leaky.o", lookup("get"))
    before = contents(project)
    done = on_a_full_disk(project, *arguments)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (3, "slicecheck: new: File too large")
    assert contents(project) == before


def test_a_report_that_cannot_be_printed_is_no_pass(project):
    with Path("/dev/full").open("w") as full:
        assert subprocess.run([SLICECHECK, *VERIFY], cwd=project, stdout=full).returncode == 3


def test_a_file_is_replaced_whole_and_keeps_its_mode_and_links(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o600)
    link.symlink_to(real)

    def interrupted():
        with writing(link) as file:
            file.write(b"ne")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert contents(tmp_path) == {"real": b"old", "link": b"old"}
    write_whole(link, "new")
    assert (real.read_text(), real.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o600, True)


def test_a_report_can_go_to_a_pipe(slicecheck, project):
    assert "verify: pass" in slicecheck(*VERIFY, "--output=/dev/stdout", cwd=project).stdout


@pytest.mark.parametrize("name", ["/dev/stdout", "/proc/self/fd/1", "link"])
def test_standard_output_by_any_name_adds_to_a_log(project, name):
    (project / "link").symlink_to("/dev/stdout")
    command = [SLICECHECK, *VERIFY, f"--output={name}"]
    report = subprocess.run(command, cwd=project, capture_output=True, text=True, check=True).stdout
    with (project / "log").open("wb", buffering=0) as log:
        log.write(a_pass("text").encode())
        subprocess.run(command, cwd=project, stdout=log, check=True)
        log.write(b"after")
    assert "verify: pass" in report
    assert (project / "log").read_text() == f"{a_pass('text')}{report}after"


def test_a_named_pipe_stays_one(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_whole(pipe, "new")
        assert (reader.read(), pipe.is_fifo()) == (b"new", True)


def test_a_replaced_file_keeps_its_owner_and_group(tmp_path):
    (path := tmp_path / "shared").write_text("old")
    owners = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), max([os.getegid(), *os.getgroups()]))
    os.chown(path, *owners)
    write_whole(path, "new")
    assert (path.read_text(), path.stat().st_uid, path.stat().st_gid) == ("new", *owners)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core has no workers")
@pytest.mark.parametrize("victim", ["caller", "worker"])
def test_a_killed_scan_leaves_no_worker(tmp_path, victim):
    big = tmp_path / "big.o"
    assemble(big, "\n".join(lookup(f"get{n}") for n in range(3000)))
    with subprocess.Popen([SLICECHECK, "scan", big], stderr=subprocess.PIPE, text=True) as run:
        worker = eventually(lambda: set(processes_with(str(big))) - {run.pid}).pop()
        os.kill(run.pid if victim == "caller" else worker, signal.SIGKILL)
        if victim == "worker":
            assert (run.wait(), "a worker process died" in run.stderr.read()) == (3, True)
    eventually(lambda: not processes_with(str(big)))
