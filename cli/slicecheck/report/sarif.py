"""SARIF 2.1.0. Viewers make an alert of every result, so passes and skipped checks are only counted."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from slicecheck import exits
from slicecheck.report import wording
from slicecheck.report.escaping import printable
from slicecheck.report.fingerprint import distinct_fingerprints
from slicecheck.report.json import with_results
from slicecheck.report.model import Report, Result

Json = dict[str, object]

SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
PROPERTIES = ("severity", "confidence", "fidelity", "probes", "threat", "replay")
_SOURCE = re.compile(r"(.+):([1-9][0-9]{0,8})", re.DOTALL)
_NO_FILE_NAME_HAS = re.compile("[\ud800-\udc7f\udd00-\udfff]")


def _message(*texts: object) -> Json:
    """Even in plain text, SARIF takes {0} for an argument and [text](target) for a link."""
    text = "\n".join(printable(str(each)) for each in texts)
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}


@lru_cache(maxsize=1024)
def _uri(name: str, root: Path) -> str:
    """Relative to the working folder where it can be: that is how a viewer finds it in a checkout."""
    path = Path(_NO_FILE_NAME_HAS.sub("\ufffd", name))
    if path.is_absolute() and path.is_relative_to(root):
        path = path.relative_to(root)
    return "file://" * path.is_absolute() + quote(str(path), errors="surrogateescape")


def _location(place: Json, file: str, root: Path) -> Json:
    """The source line if it is known. Otherwise the file, with the address in it."""
    physical: Json = {}
    if source := _SOURCE.fullmatch(str(place.get("source"))):
        file, physical["region"] = source[1], {"startLine": int(source[2])}
    elif type(address := place.get("address")) is int and address >= 0:
        section = printable(str(place.get("section") or ""))
        # A kernel's addresses overflow the 64-bit signed integers that readers use.
        number = {"absoluteAddress": address} if address < 1 << 63 else {}
        physical["address"] = {**number, "name": f"{section} {address:#x}".strip()}
    location: Json = {"physicalLocation": {"artifactLocation": {"uri": _uri(file, root)}, **physical}}
    if function := place.get("function"):
        location["logicalLocations"] = [{"name": printable(str(function)), "kind": "function"}]
    return location


def _step(step: Json, subject: str, root: Path) -> Json:
    location = _location(step, str(step.get("file") or subject), root)
    message = _message(f"{step.get('role')}: {step.get('instruction')} ({step.get('note')})")
    return {"location": location | {"message": message}}


def _result(result: Result, rule_index: int, fingerprint: str, root: Path) -> Json:
    details = result.details
    steps = [
        _step(s, result.subject, root) for s in wording.listed(details, "witness") if isinstance(s, dict)
    ]
    headline = "inconclusive: " * (result.status == "inconclusive") + result.message
    properties = {key: printable(str(details[key])) for key in PROPERTIES if details.get(key) is not None}
    entry: Json = {
        "ruleId": printable(result.id),
        "ruleIndex": rule_index,
        "level": "error" if result.status in ("fail", "inconclusive") else "note",
        "message": _message(
            headline, *wording.further_lines(details | {"reasons": ()} if steps else details)
        ),
        "locations": [_location(details, result.subject, root)],
        "partialFingerprints": {"slicecheck/v1": fingerprint},
        "properties": {"check": printable(result.check), "status": result.status, **properties},
    }
    if steps:
        entry["codeFlows"] = [{"threadFlows": [{"locations": steps}]}]
    if result.status == "waived":
        why = printable(wording.waiver(details) or "accepted by a baseline or a manifest")
        entry["suppressions"] = [{"kind": "external", "status": "accepted", "justification": why}]
    return entry


def _rule(example: Result) -> Json:
    summary = example.details.get("summary") or example.details.get("description") or example.id
    return {"id": printable(example.id), "shortDescription": _message(summary)}


def _is_alert(result: Result) -> bool:
    """A scan's skips are findings that do not gate."""
    return result.status != "pass" and (result.status != "skip" or result.check == "scan")


def lines(report: Report) -> Iterator[str]:
    alerts = list(filter(_is_alert, wording.with_cause(report)))
    examples = {printable(result.id): result for result in alerts}
    indexes, root = {name: index for index, name in enumerate(examples)}, Path.cwd()
    driver = {
        "name": "slicecheck",
        "version": version("slicecheck"),
        "rules": [*map(_rule, examples.values())],
    }
    decided = all(result.status != "inconclusive" for result in alerts)
    run = {
        "results": [],
        "tool": {"driver": driver},
        "invocations": [{"executionSuccessful": decided, "exitCode": exits.for_status(report.status).value}],
        "properties": {"status": report.status, "counts": Counter(each.status for each in report.results)},
    }
    results = (
        _result(result, indexes[printable(result.id)], fingerprint, root)
        for result, fingerprint in zip(alerts, distinct_fingerprints(alerts), strict=True)
    )
    return with_results({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}, results)
