"""Linux's configfs-tsm, as in an Arm CCA realm."""

import os
from dataclasses import dataclass
from pathlib import Path

from slicecheck_sdk.errors import SourceError
from slicecheck_sdk.layout import Resources

REPORTS = "sys/kernel/config/tsm/report"
MEDIA_TYPE = 'application/eat-collection; profile="http://arm.com/CCA-SSD/1.0.0"'
PROVIDER = "arm_cca_guest"


@dataclass(frozen=True)
class ConfigfsTsm:
    reports: Path = Path("/", REPORTS)
    media_type = MEDIA_TYPE

    def evidence(self, challenge: bytes) -> bytes:
        entry = self.reports / f"slicecheck-{os.urandom(8).hex()}"
        try:
            entry.mkdir(mode=0o700)
            try:
                return _report(entry, challenge)
            finally:
                entry.rmdir()
        except (OSError, ValueError) as error:
            raise SourceError(f"configfs-tsm gave no report: {error}") from error

    def extend(self, register: int, digest: bytes) -> None:
        raise SourceError("configfs-tsm cannot extend a register")

    def layout(self) -> Resources:
        raise SourceError("a realm's evidence names no cores or memory")


def _report(entry: Path, challenge: bytes) -> bytes:
    if (provider := (entry / "provider").read_text().strip()) != PROVIDER:
        raise SourceError(f"the configfs-tsm provider is {provider}, and only {PROVIDER} is supported")
    before = int((entry / "generation").read_text())
    (entry / "inblob").write_bytes(challenge)
    report = (entry / "outblob").read_bytes()
    writes = int((entry / "generation").read_text()) - before
    if writes == 0:  # The kernel takes `inblob` when the file is closed, and cannot report a failure then.
        raise SourceError("configfs-tsm did not take the challenge")
    if writes != 1:
        raise SourceError("another program wrote to this configfs-tsm report, so it may not be ours")
    if not report:
        raise SourceError("configfs-tsm gave an empty report")
    return report
