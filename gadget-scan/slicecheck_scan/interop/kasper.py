"""Reads Kasper's kernel log, and merges its dynamic findings with ours. Never run against the real tool."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from slicecheck_scan.errors import ScanError
from slicecheck_scan.findings import Finding, Rule, Scan, Step
from slicecheck_scan.names import plain_name
from slicecheck_scan.typed_files import naming
from slicecheck_sdk.typed_files import read_lines

CHANNELS: dict[str, Rule] = {"MDS": "bypass-load", "CC": "bypass-cache", "PC": "bypass-port"}
FIX = "mask the index after its bounds check, or put a speculation barrier between the check and the access"

_WRITE = "Write of size"
_STARTS = {"BEGIN REPORT", "report with data_label", "ptr_label ="}
_PARTS = re.compile("|".join([*_STARTS, "BUG: KASAN", _WRITE]))
_HEAD = re.compile(
    r"\*\*\* (KASAN|MDS|CC|PC) report with data_label = (\d+), ptr_label = (\d+), in_spec = (true|false)"
)
# The source line is there once the log has been through decode_stacktrace.sh or syz-symbolize.
_BUG = re.compile(r"BUG: KASAN: .*? in (?:dfs\$)?([\w.$]+)(\+0x[0-9a-f]+)?(?:.*?[ (]([\w./-]+:\d+))?")


SourceLine = Callable[[int], tuple[str, int] | None]


class Report(NamedTuple):
    rule: Rule
    function: str
    offset: str
    """In the instrumented kernel, so it only tells one report from another."""
    line: str | None


class Log(NamedTuple):
    reports: list[Report]
    unreadable: int
    """Reports that were cut short or garbled."""


def _blocks(lines: Iterable[str]) -> Iterator[str]:
    """The lines that matter of each report, and an empty text for each restart.

    A report also starts at its head, since the marks around it may have been garbled.
    """
    block: dict[str, str] = {}
    for line in lines:
        parts = set(_PARTS.findall(line))
        if block and ("END REPORT" in line or "BEGIN RE" in line or parts & _STARTS & block.keys()):
            yield "".join(block.values())
            block = {}
        if "BEGIN RESTART" in line:
            yield ""
        if block or parts & _STARTS:
            block = dict.fromkeys(parts, line) | block
    if block:
        yield "".join(block.values())


def read(path: Path) -> Log:
    reports: dict[Report, None] = {}
    blocks = unreadable = 0
    # A serial console garbles bytes.
    with naming(path):
        for block in _blocks(read_lines(path, errors="replace")):
            blocks += 1
            head, bug = _HEAD.search(block), _BUG.search(block)
            if not block or (head and (head[4] == "false" or head[2] == head[3] == "0")):
                continue  # As in Kasper's own results: not speculative, or not tainted.
            if not head or not bug:
                unreadable += 1
                continue
            access: Rule = "bypass-store" if _WRITE in block else "bypass-load"
            reports[Report(CHANNELS.get(head[1], access), plain_name(bug[1]), bug[2] or "", bug[3])] = None
    if not blocks:
        raise ScanError(
            f"{path} is not Kasper's log: it has no line with BEGIN RESTART or BEGIN REPORT "
            "(if it is UTF-16, save it as UTF-8)"
        )
    return Log(list(reports), unreadable)


class Merged(NamedTuple):
    scan: Scan
    confirmed: int
    """Of our findings."""
    added: int
    elsewhere: int
    """Reports in functions outside the stub."""


def _same_place(report: Report, finding: Finding, source_line: SourceLine) -> bool:
    """By function alone, unless both sides know the line."""
    uses = [step.address for step in finding.witness if step.role in ("access", "transmitter")]
    lines = filter(None, map(source_line, [finding.address, *uses]))
    ours = {f"{PurePosixPath(file).name}:{number}" for file, number in lines}
    return not (report.line and ours) or PurePosixPath(report.line).name in ours


def _same_kind(report: Report, finding: Finding) -> bool:
    # A cache or port gadget starts with the load that Kasper reports as MDS.
    return report.rule == finding.rule or (report.rule == "bypass-load" and finding.rule in CHANNELS.values())


def merge(scan: Scan, log: Log, source_line: SourceLine) -> Merged:
    """What Kasper saw happen always gates, whether or not we found it too."""
    stub = {plain_name(member.name): member for member in scan.stub}
    by_function = defaultdict(list)
    for finding in scan.findings:
        by_function[plain_name(finding.function)].append(finding)
    reports = [report for report in log.reports if report.function in stub]
    confirmed: set[Finding] = set()
    added = []
    for report in reports:
        candidates = (finding for finding in by_function[report.function] if _same_kind(report, finding))
        same = [finding for finding in candidates if _same_place(report, finding, source_line)]
        confirmed.update(same)
        if not same:
            member = stub[report.function]
            where = report.line or f"{report.function}{report.offset} of its instrumented kernel"
            message = f"Kasper saw this happen at {where}; the static scan did not find it"
            witness = (
                Step("source", member.address, "the function's start: the log has no address of ours"),
            )
            added.append(
                Finding(
                    report.rule,
                    member.name,
                    member.address,
                    message,
                    "high",
                    "high",
                    True,
                    witness,
                    "kasper",
                    FIX,
                )
            )
    findings = [
        replace(finding, gating=True, confidence="high", message=f"{finding.message}; Kasper saw it too")
        if finding in confirmed
        else finding
        for finding in scan.findings
    ]
    elsewhere = len(log.reports) - len(reports)
    return Merged(replace(scan, findings=findings + added), len(confirmed), len(added), elsewhere)
