"""What every checking command reports. The JSON output is this model, field for field."""

from collections.abc import Iterable
from typing import Literal

import msgspec

SCHEMA_VERSION = 1

Status = Literal["pass", "fail", "skip", "inconclusive", "waived"]


class Result(msgspec.Struct, frozen=True):
    id: str
    subject: str
    status: Status
    message: str
    details: dict[str, object] = {}
    check: str = ""
    """attack, mutant, verify, scan or gate. Where it is left out, `report` puts the command's name."""


class Report(msgspec.Struct, frozen=True, omit_defaults=True):
    schema: int
    command: str
    status: Status
    results: list[Result]
    details: dict[str, object] = {}
    """What concerns the run as a whole."""


def overall(statuses: Iterable[Status]) -> Status:
    """A pass needs at least one result that passed, and none that failed or was inconclusive."""
    seen = set(statuses)
    if "fail" in seen:
        return "fail"
    return "pass" if "pass" in seen and "inconclusive" not in seen else "inconclusive"


def report(command: str, results: list[Result], details: dict[str, object] | None = None) -> Report:
    results = [each if each.check else msgspec.structs.replace(each, check=command) for each in results]
    status = overall(result.status for result in results)
    return Report(SCHEMA_VERSION, command, status, results, details or {})
