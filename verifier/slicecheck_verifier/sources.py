"""Evidence in files and folders. The only I/O on the way to `appraise`, besides the policy's."""

import os
from collections.abc import Iterator
from typing import IO

from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.formats import MAX_TEXT_SIZE

_USUAL_SIZE = 1 << 14


def read_token(stream: IO[bytes]) -> bytes:
    """Stops one byte past the limit, which is enough for the reader to refuse it."""
    # A read allocates all that it asks for, and nearly every token is small.
    data = stream.read(_USUAL_SIZE)
    return data if len(data) < _USUAL_SIZE else data + stream.read(MAX_TEXT_SIZE + 1 - _USUAL_SIZE)


def files_in(folder: str) -> Iterator[str]:
    """Every file at any depth, by name, except hidden ones. Nothing else is passed over in silence."""
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith("."):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from files_in(entry.path)
        elif entry.is_file():
            yield entry.path
        else:
            raise VerifierError(f"{entry.path}: expected a file, a link to a file, or a folder")
