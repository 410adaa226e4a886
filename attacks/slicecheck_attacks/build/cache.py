"""Keeps what was built under a digest of everything that went into it."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import platformdirs

from slicecheck_attacks.errors import BuildError

# Raise this when the same inputs should give other outputs.
GENERATION = b"1"


def root() -> Path:
    return Path(os.environ.get("SLICECHECK_CACHE") or platformdirs.user_cache_path("slicecheck")).resolve()


def digest(inputs: Iterable[str | bytes]) -> str:
    state = hashlib.sha256(GENERATION)
    for item in inputs:
        data = os.fsencode(item)
        state.update(len(data).to_bytes(8) + data)
    return state.hexdigest()[:32]


def folder(kind: str, inputs: Iterable[str | bytes], make: Callable[[Path], object]) -> Path:
    """The folder that `make` filled. It appears whole or not at all, even if two runs make it at once."""
    finished = root() / kind / digest(inputs)
    if finished.is_dir():
        return finished
    try:
        finished.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BuildError(f"cannot write the cache ({error}): set SLICECHECK_CACHE to a folder") from error
    with tempfile.TemporaryDirectory(prefix="unfinished-", dir=finished.parent) as scratch:
        unfinished = Path(scratch, "out")
        unfinished.mkdir()
        make(unfinished)
        try:
            unfinished.rename(finished)
        except OSError:
            if not finished.is_dir():
                raise
    return finished
