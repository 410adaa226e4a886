"""Copies a firmware tree, so that a build there neither touches the original nor trusts old outputs."""

import os
import re
import shutil
import time
from pathlib import Path

from slicecheck_attacks.build import cache

YEAR = 365 * 86400
LONG_AGO = 11 * YEAR  # 1980, the oldest time that every archive format can hold
AGEING = 1000  # Times shrink by this factor, into the weeks after LONG_AGO, and so keep their order.
HEADER_SIZE = 18
# A relocatable ELF file of either byte order, LLVM's bitcode, or an empty stamp.
INTERMEDIATE = re.compile(rb"\x7fELF.{12}(\x01\0|\0\x01)|BC\xc0\xde|\Z", re.DOTALL)
# CMake and Meson record absolute paths, by which a build in the copy would write to the original.
CONFIGURED = frozenset({"CMakeCache.txt", "CMakeFiles", "meson-private"})


def copy(source: Path, destination: Path) -> None:
    """Both paths are resolved, and `destination` does not exist yet."""
    newest, own_cache = time.time() - 1, cache.root()

    def copy_folder(folder: Path, into: Path, in_git: bool) -> None:
        entries = list(os.scandir(folder))
        if folder != source and any(entry.name in CONFIGURED - {"CMakeFiles"} for entry in entries):
            return
        into.mkdir()
        for entry in entries:
            old, new = folder / entry.name, into / entry.name
            if entry.name in CONFIGURED or old == own_cache or _is_outside_repository(old, source):
                continue
            if entry.is_symlink():
                new.symlink_to(_relinked(old, source, destination))
            elif in_git and entry.name == "objects" and (folder / "HEAD").is_file():
                # Builds ask git for a version. It can read the history where it is.
                (new / "info").mkdir(parents=True)
                (new / "info/alternates").write_bytes(bytes(old) + b"\n")
            elif entry.is_dir():
                copy_folder(old, new, in_git or entry.name == ".git")
            elif entry.is_file():
                shutil.copy(old, new)
                changed = min(max(entry.stat().st_mtime, LONG_AGO + YEAR), newest)
                os.utime(new, (newest, LONG_AGO + changed / AGEING if _is_intermediate(new) else changed))

    copy_folder(source, destination, in_git=False)


def _is_intermediate(path: Path) -> bool:
    """Dated before every source, such a file is made again, and so is all that follows from it.

    Other binary files may be inputs, whose age would hide that what was made from them is stale.
    """
    with path.open("rb") as file:
        return bool(INTERMEDIATE.match(file.read(HEADER_SIZE)))


def _relinked(link: Path, source: Path, destination: Path) -> Path:
    """A link into the tree leads into the copy, and any other to where it led before."""
    end = Path(os.path.realpath(link))
    return destination / end.relative_to(source) if end.is_relative_to(source) else end


def _is_outside_repository(path: Path, source: Path) -> bool:
    """A worktree's `.git` names a repository that git, run in the copy, would write to."""
    if path.name != ".git" or (path.is_dir() and not path.is_symlink()):
        return False
    if path.is_symlink():
        return not path.resolve().is_relative_to(source)
    named = Path(os.fsdecode(path.read_bytes()).removeprefix("gitdir:").strip())
    return named.is_absolute() or not (path.parent / named).resolve().is_relative_to(source)
