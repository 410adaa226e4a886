"""A user's own build command, on trees as they really are."""

import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import processes_with
from serving import eventually
from slicecheck_attacks.build import cache

TARGET = """version = 1
isa = "riscv64"
[layout]
cores = 1
ram = { base = 0x8000_0000, size = 0x10_0000 }
[[layout.domains]]
name = "a"
cores = [0]
privilege = "machine"
memory = [{ base = 0x8000_0000, size = 0x2_0000 }]
[firmware]
source = "tree"
outputs = { image = "out/image" }
"""
# As in many a real one, the object's dependency on the header is missing.
MAKEFILE = "out/image: out/main.o\n\tcp $< $@\nout/main.o: main.c\n\t./compile >$@\n"
STALE_OBJECT = "\x7fELF".ljust(16, "\0") + "\1\0"
PATCH = "--- a/limit.h\n+++ b/limit.h\n@@ -1 +1 @@\n-tight\n+loose\n"


@pytest.fixture
def tree(tmp_path):
    tree = tmp_path / "tree"
    (tree / "out").mkdir(parents=True)
    files = {"Makefile": MAKEFILE, "main.c": "main\n", "limit.h": "tight\n", "unused.h": "tight\n"}
    files |= {"compile": "#!/bin/sh\ncat main.c limit.h\n", "out/main.o": STALE_OBJECT, "out/image": "stale"}
    for name, text in files.items():
        (tree / name).write_text(text)
    (tree / "compile").chmod(0o755)
    os.utime(tree / "out/main.o", (time.time() + 3600,) * 2)
    return tree


@pytest.fixture
def build(slicecheck, tree, tmp_path):
    def run(command="make", patch=None, more=""):
        (tmp_path / "target.toml").write_text(f"{TARGET}build = '''{command}'''\n{more}")
        (tmp_path / "mine.patch").write_text(patch or "")
        mutant = ("--mutant", "mine.patch") if patch else ()
        return slicecheck(
            "build", "target.toml", *mutant, cwd=tmp_path, env={"SLICECHECK_CACHE": tree / ".cache"}
        )

    return run


def image_of(done):
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.strip()).read_text()


def assert_stopped(done, code, said):
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (code, "", 1), done.stderr
    assert said in done.stderr


def snapshot(tree):
    files = (path for path in tree.rglob("*") if path.is_file() and ".cache" not in path.parts)
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def test_old_outputs_are_not_trusted_and_the_tree_is_not_touched(build, tree):
    before = snapshot(tree)
    assert image_of(build(patch=PATCH)) == "main\nloose\n"
    assert image_of(build()) == "main\ntight\n"
    assert snapshot(tree) == before


def test_what_was_made_from_an_older_blob_is_made_again(build, tree):
    (tree / "Makefile").write_text("out/image: blob.c\n\tcp $< $@\nblob.c: blob\n\ttr -d '\\0' <$< >$@\n")
    (tree / "blob").write_text("new\0")
    (tree / "blob.c").write_text("old")
    os.utime(tree / "blob.c", (time.time() - 60,) * 2)
    assert image_of(build()) == "new"


def test_a_change_outside_the_tree_is_built(build, tmp_path):
    for version in "12":
        (tmp_path / "compiler").write_text(version)
        assert image_of(build(f"cp {tmp_path}/compiler out/image")) == version


def test_links_pipes_and_read_only_files(build, tree, tmp_path):
    (tree / "limit.h").rename(tree / "real.h")
    (tree / "real.h").chmod(0o444)
    (tree / "limit.h").symlink_to(tree / "real.h")
    (tree / "main.c").rename(tmp_path / "outside.c")
    (tree / "main.c").symlink_to("../outside.c")
    for name, to in {"loop": ".", "dangling": "nowhere", "itself": "itself"}.items():
        (tree / name).symlink_to(to)
    os.mkfifo(tree / "pipe")
    assert image_of(build(patch=PATCH)) == "main\nloose\n"
    assert (tree / "real.h").read_text() == "tight\n"
    assert_stopped(build(patch=PATCH.replace("limit.h", "main.c")), 2, "not in the firmware's source")


def test_an_output_behind_a_link_out_of_the_tree_is_refused(build, tree, tmp_path):
    (tree / "out").rename(tmp_path / "scratch")
    (tree / "out").symlink_to(tmp_path / "scratch")
    assert_stopped(build(), 2, "leads out of")
    assert (tmp_path / "scratch/image").read_text() == "stale"


def test_a_folder_that_cmake_configured_cannot_lead_back_to_the_tree(build, tree):
    (tree / "out/CMakeCache.txt").write_text(f"CMAKE_HOME_DIRECTORY:INTERNAL={tree}\n")
    assert image_of(build("mkdir out; make")) == "main\ntight\n"


def test_the_build_can_use_git_without_changing_the_repository(build, tree):
    git = "git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false -c tag.gpgsign=false"
    subprocess.run(
        f"git init -q && git add *.h && {git} commit -qm one && {git} tag v1",
        shell=True,
        cwd=tree,
        check=True,
    )
    before = snapshot(tree)
    done = build("git describe --tags --dirty >out/image; git tag v2", PATCH)
    assert image_of(done) == "v1-dirty\n"
    assert snapshot(tree) == before


def test_the_date_and_the_path_do_not_pass_for_a_change(build):
    command = 'sleep 1; { pwd; date -d "@$SOURCE_DATE_EPOCH"; ./compile; } >out/image'
    assert_stopped(build(command, PATCH.replace("limit.h", "unused.h")), 2, "does not change")


def test_a_failed_build_gives_its_first_error_and_keeps_its_output(build):
    done = build("echo early; make; ./missing; echo late")
    assert_stopped(done, 3, "./missing: not found")
    assert Path(re.search(r"output is in (.*)\)", done.stderr)[1]).read_text().startswith("early\n")
    assert_stopped(build("grep tight limit.h; make", PATCH), 3, "with the mutant mine")


def test_a_build_that_makes_nothing_does_not_leave_the_old_image(build):
    assert_stopped(build("true"), 3, "did not make out/image")


def test_a_build_that_hangs_is_ended(build, tmp_path):
    assert_stopped(
        build(f"sh -c 'sleep 60; : {tmp_path}' & wait", more="build_timeout = 0.2"), 3, "build_timeout"
    )
    assert not processes_with(f": {tmp_path}")


def test_an_interrupted_build_leaves_nothing_behind(tree, tmp_path):
    (tmp_path / "target.toml").write_text(f"{TARGET}build = 'touch {tmp_path}/began; sleep 60; true'")
    command = [Path(sys.executable).with_name("slicecheck"), "build", tmp_path / "target.toml"]
    with subprocess.Popen(command, env=os.environ | {"SLICECHECK_CACHE": str(tmp_path / "cache")}) as run:
        while run.poll() is None and not (tmp_path / "began").exists():
            time.sleep(0.01)
        run.send_signal(signal.SIGTERM)
    assert run.returncode == 130
    assert not processes_with(f"{tmp_path}/began")
    assert not list(tmp_path.glob("cache/**/main.c"))


def test_a_killed_build_leaves_no_compiler_to_spoil_the_next(build, tree, tmp_path):
    (tree / "compile").write_text(f"#!/bin/sh\nprintf half\ntouch {tmp_path}/began\nsleep 600\n")
    (tmp_path / "target.toml").write_text(f"{TARGET}build = 'make {tmp_path}/began= && true'")
    command = [Path(sys.executable).with_name("slicecheck"), "build", tmp_path / "target.toml"]
    with subprocess.Popen(command, env=os.environ | {"SLICECHECK_CACHE": str(tree / ".cache")}) as run:
        eventually((tmp_path / "began").exists)
        assert processes_with(f"make\0{tmp_path}/began")
        run.kill()
    eventually(lambda: not processes_with(f"{tmp_path}/began"))
    (tree / "compile").write_text("#!/bin/sh\ncat main.c limit.h\n")
    assert image_of(build()) == "main\ntight\n"


def test_two_runs_share_a_cache(slicecheck, tree, tmp_path):
    (tmp_path / "target.toml").write_text(f"{TARGET}build = 'sleep 0.3; make'")
    (tmp_path / "mine.patch").write_text(PATCH)

    def built(options):
        env = {"SLICECHECK_CACHE": tmp_path / "cache"}
        return image_of(slicecheck("build", "target.toml", *options, cwd=tmp_path, env=env))

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(built, [(), ("--mutant", "mine.patch")])) == ["main\ntight\n", "main\nloose\n"]


def test_what_met_a_full_disk_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("SLICECHECK_CACHE", str(tmp_path))

    def torn(out):
        (out / "image").write_text("ha")
        Path("/dev/full").write_text("lf")

    with pytest.raises(OSError, match="No space"):
        cache.folder("file", ["image"], torn)
    assert not list(tmp_path.glob("file/*"))
