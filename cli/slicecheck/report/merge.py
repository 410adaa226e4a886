"""Reads JSON reports, and joins several into one."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from slicecheck.exits import UsageError
from slicecheck.report.model import SCHEMA_VERSION, Report, Result, overall, report
from slicecheck.report.wording import listed, some
from slicecheck_sdk.typed_files import parse_json, read_bytes

LIMIT_MIB = 256
MOST_SHARDS = 10_000
SHARDS_NAMED = 10


class Shard(msgspec.Struct, frozen=True):
    index: Annotated[int, msgspec.Meta(ge=1)]
    count: Annotated[int, msgspec.Meta(ge=1, le=MOST_SHARDS)]
    plan: str

    def __post_init__(self) -> None:
        if self.index > self.count:
            raise ValueError(f"there is no shard {self.index} of {self.count}")


def _shards(part: Report) -> list[Shard]:
    """A shard's own, or those that an incomplete merge has gathered so far."""
    own = [part.details["shard"]] if "shard" in part.details else part.details.get("shards", [])
    return msgspec.convert(own, list[Shard])


def read(path: Path) -> Report:
    """The status is worked out from the results, whatever the file says it is."""
    try:
        document = parse_json(read_bytes(path, LIMIT_MIB))
        if not isinstance(document, dict) or "schema" not in document:
            raise ValueError("it has no `schema`")
        if (version := document["schema"]) != SCHEMA_VERSION:
            raise UsageError(f"{path} is a report of schema {version!r:.20}; only {SCHEMA_VERSION} is known")
        stored = msgspec.convert(document, Report)
        _shards(stored)
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{path} is not a JSON report ({error}): write one with --format json") from error
    return report(stored.command, stored.results, stored.details)


def _joined(values: list[object]) -> object:
    """Lists are concatenated and maps are united. Otherwise the first stands."""
    if all(isinstance(value, list | tuple) for value in values):
        return [item for value in values if isinstance(value, list | tuple) for item in value]
    if all(isinstance(value, dict) for value in values):
        return {key: item for value in values if isinstance(value, dict) for key, item in value.items()}
    return values[0]


def _details(parts: Sequence[Report], results: list[Result]) -> dict[str, object]:
    gathered: dict[str, list[object]] = {}
    for part in parts:
        for key, value in part.details.items():
            gathered.setdefault(key, []).append(value)
    details = {key: _joined(values) for key, values in gathered.items() if key not in ("shard", "shards")}
    if isinstance(unproven := details.get("unproven"), list):
        # One part's mutant may prove an attack that another part's do not.
        proven = {str(name) for result in results for name in listed(result.details, "caught_by")}
        details["unproven"] = [name for name in dict.fromkeys(map(str, unproven)) if name not in proven]
    return details


def _shard_fault(shards: list[Shard]) -> str | None:
    if len({(shard.plan, shard.count) for shard in shards}) > 1:
        return "these shards come from different plans, so nothing shows that every job ran"
    count = shards[0].count if shards else 0
    missing = sorted(set(range(1, count + 1)) - {shard.index for shard in shards})
    named = some(list(map(str, missing)), SHARDS_NAMED)
    return f"{len(missing)} of {count} shards missing: {named}" if missing else None


def _is_shard_fault(result: Result) -> bool:
    return (result.check, result.id, result.status) == ("report", "shards", "inconclusive")


def _results(parts: Sequence[Report]) -> Iterator[Result]:
    for number, part in enumerate(parts, 1):
        gathering = bool(part.details.get("shards"))  # Then its fault is judged afresh.
        own = [result for result in part.results if not (gathering and _is_shard_fault(result))]
        yield from own
        statuses = {result.status for result in own}
        if overall(statuses) == "inconclusive" and "inconclusive" not in statuses:
            # Other parts' passes would hide it.
            message = f"part {number} of {len(parts)} ({part.command}) checked nothing that passed or failed"
            subject = own[0].subject if own else part.command
            yield Result("nothing-ran", subject, "inconclusive", message, {}, "report")


def merge(command: str, reports: Iterable[Report]) -> Report:
    """Whatever keeps the whole from passing becomes a result, so it lasts through any later merge."""
    parts = list(reports)
    results = list(_results(parts))
    details = _details(parts, results)
    shards = list(dict.fromkeys(shard for part in parts for shard in _shards(part)))
    if fault := _shard_fault(shards):
        advice: dict[str, object] = {"advice": "merge one report from every shard of the same run"}
        results.append(Result("shards", command, "inconclusive", fault, advice, "report"))
        details["shards"] = msgspec.to_builtins(shards)
    return report(command, results, details)
