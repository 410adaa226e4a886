"""Runs the user's own build command in a fresh copy of their tree."""

import fcntl
import os
import re
import shutil
import sysconfig
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from slicecheck_attacks.build import cache, tree
from slicecheck_attacks.build.toolchain import Sources
from slicecheck_attacks.errors import BuildError, TargetError
from slicecheck_attacks.machines.group import Group
from slicecheck_attacks.target import Target

POLL_SECONDS = 0.01
QUOTED_LENGTH = 300
OUTPUT_BYTES = 32 << 20
ERROR_LINE = re.compile(r"\berror\b ?[:\[]|\*\*\*|not found|undefined reference", re.IGNORECASE)
# One time for every build of a run, so that __DATE__ does not make a mutant look as if it changed the binary.
BUILD_TIME = str(int(time.time()))


def build(target: Target, source: Path, changes: Sources, cancelled: threading.Event) -> dict[str, Path]:
    """The outputs, and those of the firmware's files that are in its tree, by name."""
    spec = target.file.firmware
    with _workplace(source, cancelled) as place:
        copy = place / (source.name or "source")
        tree.copy(source, copy)
        for name, content in changes.items():
            path = _inside(target, copy, name)
            path.chmod(path.stat().st_mode | 0o200)
            path.write_bytes(content)
        for relative in spec.outputs.values():
            if (stale := _inside(target, copy, relative)).is_file():
                stale.unlink()
        _run(target, copy, cancelled)
        if missing := [relative for relative in spec.outputs.values() if not (copy / relative).is_file()]:
            raise BuildError(f"{target.name}: `{spec.build}` succeeded but did not make {missing[0]}")
        # Another file is taken from the copy too, in case the build or a mutant has changed it.
        named = spec.files | spec.outputs
        paths = {name: copy / path for name, path in named.items() if not Path(path).is_absolute()}
        return {name: keep(path.name, path.read_bytes()) for name, path in paths.items() if path.is_file()}


def keep(name: str, content: bytes) -> Path:
    return cache.folder("file", [name, content], lambda out: (out / name).write_bytes(content)) / name


def _inside(target: Target, copy: Path, relative: str) -> Path:
    path = (copy / relative).resolve()
    if not path.is_relative_to(copy):
        raise TargetError(f"{target.name}: {relative} leads out of the firmware's source folder")
    return path


@contextmanager
def _workplace(source: Path, cancelled: threading.Event) -> Iterator[Path]:
    """The same path for every build of a tree, since compilers write it into what they make."""
    home = cache.folder("workplace", [str(source)], lambda out: (out / "lock").touch())
    place = home / "copy"
    with (home / "lock").open("wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if cancelled.is_set():
            raise BuildError("interrupted")
        _remove(place)
        place.mkdir()
        try:
            yield place
        finally:
            _remove(place)


def _remove(place: Path) -> None:
    for folder, names, _ in os.walk(place):
        for path in (Path(folder, name) for name in names):
            if not path.is_symlink():
                path.chmod(0o700)  # A build may leave folders that cannot be written.
    shutil.rmtree(place, ignore_errors=True)


def _environment(target: Target, copy: Path) -> dict[str, str]:
    # Under a git hook, these would lead git from the copy to the user's repository.
    inherited = {
        k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    return {
        "SOURCE_DATE_EPOCH": BUILD_TIME,
        **inherited,
        "PATH": os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")]),
        "PWD": str(copy),
        "GIT_CEILING_DIRECTORIES": str(copy.parent),
        "SLICECHECK_CACHE": str(cache.root()),
        "SLICECHECK_TARGET": str(target.path),
    }


def _run(target: Target, copy: Path, cancelled: threading.Event) -> None:
    spec = target.file.firmware
    deadline = time.monotonic() + spec.build_timeout
    with closing(Group(["/bin/sh", "-ec", str(spec.build)], copy, env=_environment(target, copy))) as group:
        while (status := group.leader.poll()) is None and time.monotonic() < deadline:
            group.trim_output(OUTPUT_BYTES)
            if cancelled.wait(POLL_SECONDS):
                raise BuildError("interrupted")
        if status == 0:
            return
        output = group.output(OUTPUT_BYTES)
    lines = output.decode(errors="replace").strip().splitlines() or ["it printed nothing"]
    said = next(filter(ERROR_LINE.search, lines), lines[-1]).strip()[:QUOTED_LENGTH]
    how = f"failed with status {status}" if status else f"took over build_timeout ({spec.build_timeout:g} s)"
    raise BuildError(f"`{spec.build}` {how}: {said} (its output is in {keep('build.log', output)})")
