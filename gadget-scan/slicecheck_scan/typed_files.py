"""Names the file when one that the user handed to the scanner cannot be read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from slicecheck_scan.errors import ScanError


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, msgspec.ValidationError) as error:
        raise ScanError(f"{path}: {error}") from error
