"""Writes a file whole or not at all, whether the disk fills up or the writer is killed."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """What is written takes the file's place when the block ends without an error."""
    real = path.resolve()
    draft = real.with_name(f".slicecheck-{os.urandom(8).hex()}")
    try:
        if _must_stay(path, real):
            with path.open("wb") as file:
                yield file
            return
        try:
            with draft.open("xb") as file:
                if real.exists():
                    shutil.copymode(real, draft)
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


def _must_stay(path: Path, real: Path) -> bool:
    """A pipe, a name for an open file such as /dev/stdout, or a file that is not ours to replace."""
    if str(path).startswith(("/dev/std", "/dev/fd/", "/proc/")):
        return True
    return real.exists() and not (real.is_file() and all(os.access(p, os.W_OK) for p in (real, real.parent)))


def _replace(real: Path, draft: Path) -> None:
    try:
        draft.replace(real)
    except OSError as error:
        if error.errno != errno.EBUSY:  # A file that is mounted into a container by itself.
            raise
        shutil.copyfile(draft, real)
