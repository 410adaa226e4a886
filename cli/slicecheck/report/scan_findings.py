"""One finding or gap as a result, with its witness."""

import re
from contextlib import suppress

from slicecheck.report.model import Result, Status
from slicecheck.report.wording import some
from slicecheck_scan.errors import ScanError
from slicecheck_scan.findings import Finding, Gap, Step
from slicecheck_scan.load import Loaded
from slicecheck_scan.names import UNNAMED
from slicecheck_scan.scan import disassemble

ENTRIES_SHOWN = 3


def _place(loaded: Loaded, address: int) -> dict[str, object]:
    location, line = loaded.locate(address), loaded.source_line(address)
    return {
        "file": str(location.file),
        "section": location.section,
        "address": location.address,
        "source": line and f"{line[0]}:{line[1]}",
    }


def _instruction(loaded: Loaded, step: Step) -> str:
    """Shows a target by name or as in its file: the loader's addresses mean nothing to a reader."""
    program, text = loaded.program, disassemble(loaded.program, step.address)
    match = re.fullmatch(r"(.*[ ,])(0x[0-9a-f]+)", text)
    if not match:
        return text
    target = int(match[2], 16)
    if step.role == "branch":
        with suppress(ScanError):
            return f"{match[1]}{loaded.locate(target).address:#x}"
    named = program.stubs.get(target) or program.functions.get(target)
    return match[1] + named.name if named and re.match(r"call|j|bl? ", text) else text


def _step(loaded: Loaded, step: Step) -> dict[str, object]:
    instruction = _instruction(loaded, step)
    return {"role": step.role, **_place(loaded, step.address), "instruction": instruction, "note": step.note}


def _witness_lines(steps: list[dict[str, object]]) -> list[str]:
    several = len({(step["file"], step["section"]) for step in steps}) > 1
    rows = [
        (
            str(step["role"]),
            f"{step['file']}:{step['section']}:" * several + f"{step['address']:#x}",
            str(step["instruction"]),
            f"{step['note']}" + (f" ({step['source']})" if step["source"] else ""),
        )
        for step in steps
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _result(
    name: str, loaded: Loaded, item: Finding | Gap, status: Status, notes: list[str], more: dict[str, object]
) -> Result:
    place = _place(loaded, item.address)
    if item.entries and item.entries != (item.function,):
        notes = [f"reached from {some(list(item.entries), ENTRIES_SHOWN)}", *notes]
    details = {"entries": list(item.entries), "function": item.function, **place, **more, "notes": notes}
    where = place["source"] or f"{place['file']} {place['section']} {place['address']:#x}"
    message = f"{item.function or UNNAMED} ({where}): {item.message}"
    return Result(name, str(place["file"]), status, message, details, "scan")


def finding_result(loaded: Loaded, finding: Finding, accepted: bool, notes: list[str]) -> Result:
    status: Status = "skip" if not finding.gating else "waived" if accepted else "fail"
    steps = [_step(loaded, step) for step in finding.witness]
    details: dict[str, object] = {
        "severity": finding.severity,
        "confidence": finding.confidence,
        "gating": finding.gating,
        "shape": finding.shape,
        "witness": steps,
        "reasons": _witness_lines(steps),
        "advice": finding.fix,
    }
    rating = f"severity {finding.severity}, confidence {finding.confidence}"
    return _result(finding.rule, loaded, finding, status, [rating, *notes], details)


def gap_result(loaded: Loaded, gap: Gap, accepted: bool, notes: list[str]) -> Result:
    return _result(gap.kind, loaded, gap, "waived" if accepted else "inconclusive", notes, {"gap": True})
