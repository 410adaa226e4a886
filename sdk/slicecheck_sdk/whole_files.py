"""Writes a file whole or not at all, whether the disk fills up or the writer is killed."""

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """What is written takes the file's place when the block ends without an error."""
    real = path.resolve()
    draft = real.with_name(f".slicecheck-{os.urandom(8).hex()}")
    try:
        if (descriptor := open_as(path)) is not None:
            # Opening it again would empty the log that the shell sent it to.
            with os.fdopen(descriptor, "wb", closefd=False) as file:
                yield file
            return
        if _must_stay(path, real):
            with path.open("wb") as file:
                yield file
            return
        try:
            with draft.open("xb") as file:
                if real.exists():
                    _copy_access(real, draft)
                yield file
            _replace(real, draft)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def write_whole(path: Path, content: bytes | str) -> None:
    with writing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def open_as(path: Path) -> int | None:
    """The descriptor that this is a name for: /dev/fd/3, or standard output or error by any name or link."""
    named = re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]{1,9})", str(path))
    for descriptor in [int(named[1])] if named else [1, 2]:
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _must_stay(path: Path, real: Path) -> bool:
    """A pipe, a device, or a file that is not ours to replace."""
    return path.exists() and not (real.is_file() and all(os.access(p, os.W_OK) for p in (real, real.parent)))


def _copy_access(real: Path, draft: Path) -> None:
    """Whoever could read the old file can read the new one, as far as we may give it away."""
    old = real.stat()
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):
        with suppress(OSError):
            os.chown(draft, owner, group)
    shutil.copymode(real, draft)


def _replace(real: Path, draft: Path) -> None:
    try:
        draft.replace(real)
    except OSError as error:
        # A file that is mounted into a container by itself, or another user's in a sticky folder.
        if error.errno not in (errno.EBUSY, errno.EPERM):
            raise
        shutil.copyfile(draft, real)
