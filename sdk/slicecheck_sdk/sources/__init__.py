"""Where evidence comes from."""

from pathlib import Path
from typing import Protocol

from slicecheck_sdk.errors import SourceError
from slicecheck_sdk.layout import Resources
from slicecheck_sdk.sources import bus, tsm
from slicecheck_sdk.system import ROOT, reading, tree_windows


class Source(Protocol):
    """Each method raises `SourceError` if it fails, or if this kind of source lacks it."""

    @property
    def media_type(self) -> str: ...

    def evidence(self, challenge: bytes) -> bytes:
        """Signs any 64 bytes. Give a stranger's nonce to `attest()`, never to this."""

    def extend(self, register: int, digest: bytes) -> None: ...

    def layout(self) -> Resources:
        """The cores and memory that the evidence claims."""


def find_source(root: Path = ROOT) -> Source:
    """The slice bus, or else configfs-tsm. Never the software attester."""
    with reading("the device tree"):
        window = next(tree_windows("compatible", bus.COMPATIBLE, root), None)
    if window:
        return bus.SliceBus(window.base, root / "dev/mem")
    if (root / tsm.REPORTS).is_dir():
        return tsm.ConfigfsTsm(root / tsm.REPORTS)
    raise SourceError(
        f"no source of evidence: the device tree has no {bus.COMPATIBLE} node, and {root / tsm.REPORTS} "
        "is missing (are sysfs and configfs mounted?)"
    )
