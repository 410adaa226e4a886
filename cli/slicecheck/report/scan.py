"""Puts a scan into the report model: what fails, what is accepted, and how much was covered."""

from collections import Counter
from collections.abc import Iterator, Sequence

from slicecheck.report.model import Report, Result, report
from slicecheck.report.scan_findings import finding_result, gap_result
from slicecheck.report.wording import some
from slicecheck.scanning import Scanned
from slicecheck_scan import baseline
from slicecheck_scan.baseline import Record
from slicecheck_scan.compare import Comparison
from slicecheck_scan.findings import Finding, Gap, Scan
from slicecheck_scan.manifest import Manifest
from slicecheck_scan.names import plain_name

NAMES_SHOWN = 10


def _earlier(item: Finding | Gap, comparison: Comparison | None) -> tuple[bool, list[str]]:
    """Whether the baseline or the earlier build accepts it, and what to say about that."""
    if comparison is None:
        return False, []
    if comparison.accepts(item):
        return True, ["accepted: it was there before"]
    before, now = comparison.counts(item)
    return False, [
        f"new, or like a new one: this function had {before} like it and has {now}" if before else "new"
    ]


def _gaps(scanned: Scanned, manifest: Manifest, comparison: Comparison | None) -> Iterator[Result]:
    excused: dict[Gap, str] = {}
    for accepted in manifest.accepted_gaps:
        gaps = [gap for gap in scanned.scan.gaps if accepted.covers(gap)]
        if len(gaps) <= accepted.count:
            excused |= dict.fromkeys(gaps, f"accepted: {accepted.reason}")
    for gap in scanned.scan.gaps:
        verdict = (True, [excused[gap]]) if gap in excused else _earlier(gap, comparison)
        yield gap_result(scanned.loaded, gap, *verdict)


def _whole(scanned: Scanned) -> dict[str, object]:
    """The details that every result has, for one that is about no one place."""
    return {
        "entries": [m.name for m in scanned.scan.stub if m.caller is None],
        "function": None,
        "address": None,
    }


def _removals(scanned: Scanned, comparison: Comparison) -> Iterator[Result]:
    members = {plain_name(member.name): member for member in scanned.scan.stub}
    for function, before, now, gating in comparison.removed_mitigations:
        location = scanned.loaded.locate(members[function].address)
        message = f"{function} had {before} fences and masks, and has {now}"
        message += "" if gating else "; other functions have gained as many"
        details: dict[str, object] = {"entries": [], "function": function, "address": location.address}
        details["advice"] = "restore it or, if it is no longer needed, write the baseline again"
        yield Result("removed-mitigation", str(location.file), "fail" if gating else "skip", message, details)


def _results(scanned: Scanned, manifest: Manifest, comparison: Comparison | None) -> list[Result]:
    scan, subject = scanned.scan, str(scanned.files[0])
    results = [finding_result(scanned.loaded, each, *_earlier(each, comparison)) for each in scan.findings]
    results += _gaps(scanned, manifest, comparison)
    results += _removals(scanned, comparison) if comparison else ()
    results += [Result(name, subject, "inconclusive", why, _whole(scanned)) for name, why in scanned.doubts]
    if manifest.budget and len(scan.stub) > manifest.budget:
        message = f"the stub has {len(scan.stub)} functions, and its budget is {manifest.budget}"
        results.append(Result("budget", subject, "fail", message, _whole(scanned)))
    if not scan.stub:
        message = f"no entry is in {scanned.name}, so nothing in it was scanned"
        results.append(Result("not-scanned", subject, "inconclusive", message, _whole(scanned)))
    if any(result.status in ("fail", "inconclusive") for result in results):
        return results
    members = Counter(scanned.loaded.locate(member.address).file for member in scan.stub)
    for file in filter(members.get, scanned.files):
        waived = any(result.status == "waived" and result.subject == str(file) for result in results)
        message = f"{file}: no gating finding or gap{' beyond those accepted' * waived}"
        results.append(
            Result("clean", str(file), "pass", f"{message} in {members[file]} functions", _whole(scanned))
        )
    return results


def _summary(scanned: Scanned, results: list[Result], comparison: Comparison | None) -> Iterator[str]:
    scan = scanned.scan
    findings = Counter(result.status for result in results if "witness" in result.details)
    gaps = Counter(result.status for result in results if "gap" in result.details)
    mitigations = Counter(mitigation.kind for mitigation in scan.mitigations)
    entries = sum(member.caller is None for member in scan.stub)
    share = f"{len(scan.stub) / max(scan.functions, 1):.1%}"
    yield f"stub: {len(scan.stub)} of {scan.functions} functions ({share}), from {entries} entries"
    yield (
        f"coverage: {scan.decoded_bytes} of {scan.code_bytes} bytes of code decoded; "
        f"{len(scan.boundaries)} boundaries not followed; "
        f"{gaps['inconclusive']} open gaps, {gaps['waived']} accepted"
    )
    yield f"findings: {findings['fail']} gating, {findings['waived']} accepted, {findings['skip']} not gating"
    yield f"mitigations: {mitigations['fence']} fences, {mitigations['mask']} masks"
    if comparison:
        joined, left = comparison.joined_stub, comparison.left_stub
        yield (
            f"since then: {findings['fail']} findings new, {comparison.findings_gone} gone; "
            f"{len(comparison.removed_mitigations)} functions lost mitigations; "
            f"{len(joined)} joined the stub, {len(left)} left"
        )
        yield from [f"joined the stub: {some(joined, NAMES_SHOWN)}"] if joined else ()
    yield from scanned.notes


def _stub_lines(scan: Scan) -> Iterator[str]:
    for member in scan.stub:
        why = f"called by {member.caller}" if member.caller else "an entry"
        yield f"in the stub: {member.name} ({member.instructions} instructions), {why}"
    yield from (f"boundary: {name}" for name in scan.boundaries)


def _program(scanned: Scanned, comparison: Comparison | None) -> dict[str, object]:
    scan = scanned.scan
    details: dict[str, object] = {
        "files": list(map(str, scanned.files)),
        "isa": scanned.loaded.program.isa,
        "functions": scan.functions,
        "stub_functions": len(scan.stub),
        "decoded_bytes": scan.decoded_bytes,
        "code_bytes": scan.code_bytes,
        "mitigations": dict(Counter(mitigation.kind for mitigation in scan.mitigations)),
        "boundaries": scan.boundaries,
        "stub": [{"function": m.name, "caller": m.caller, "instructions": m.instructions} for m in scan.stub],
    }
    if comparison:
        details["changes"] = {
            "findings_gone": comparison.findings_gone,
            "joined_stub": comparison.joined_stub,
            "left_stub": comparison.left_stub,
        }
    return details


def scan_report(
    programs: Sequence[Scanned],
    manifest: Manifest,
    earlier: Sequence[Record] | None = None,
    list_stub: bool = False,
) -> Report:
    results: list[Result] = []
    notes, details = [], []
    records = baseline.pair([scanned.name for scanned in programs], earlier or ())
    for scanned, old in zip(programs, records, strict=True):
        comparison = Comparison(old, baseline.record(scanned.name, scanned.scan)) if old else None
        own = _results(scanned, manifest, comparison)
        lines = [*(_stub_lines(scanned.scan) if list_stub else ()), *_summary(scanned, own, comparison)]
        if earlier is not None and old is None:
            lines.append("no earlier program has this name, so nothing is accepted for it")
        results += own
        notes += [f"{scanned.name} ({scanned.loaded.program.isa})", *(f"  {line}" for line in lines)]
        details.append(_program(scanned, comparison))
    return report("scan", results, {"notes": notes, "programs": details})
