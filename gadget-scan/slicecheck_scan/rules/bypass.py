"""Bounds-check bypass, by the channel through which it leaks. The channels are Kasper's."""

from collections.abc import Callable, Sequence

from slicecheck_scan.analysis.summary import Bypass, Channel
from slicecheck_scan.findings import Finding, Level, Rule, Step
from slicecheck_scan.isa.base import Isa

# The rule, its severity, and what the transmitter does.
CHANNELS: dict[Channel, tuple[Rule, Level, str]] = {
    "indirect-branch": ("bypass-indirect-branch", "high", "the value loaded is jumped to"),
    "computed-branch": ("bypass-indirect-branch", "high", ""),
    "cache": ("bypass-cache", "high", "the value loaded is used in an address"),
    "store": ("bypass-store", "high", ""),
    "port": ("bypass-port", "medium", "the value loaded decides a branch"),
    "load": ("bypass-load", "medium", ""),
    "jump-table": ("bypass-jump-table", "low", "a switch jumps to the value loaded"),
}
VERBS: dict[Channel, str] = {"store": "store to", "computed-branch": "jump into"}
CHECKS: dict[str, tuple[Level, str]] = {
    "bound": ("high", "a bounds check"),
    "callee": ("medium", "a callee's bounds check"),
    "floor": ("medium", "a check of a lower bound"),
    "sign": ("medium", "a check for a negative index"),
    "equality": ("medium", "a check for equality"),
    "flag": ("low", "a test of a flag"),
}


def finding(
    group: Sequence[Bypass], isa: Isa, name_of: Callable[[int], str], entries: tuple[str, ...], at_boot: bool
) -> Finding:
    """One finding for the accesses that one mask would put right. The worst of them is its witness."""
    check, sink, calls = min(
        group,
        key=lambda each: (
            list(CHANNELS).index(each.sink.channel),
            list(CHECKS).index(each.check.kind),
            each.sink.site,
            each.check.site,
        ),
    )
    (rule, severity, leak), (confidence, kind) = CHANNELS[sink.channel], CHECKS[check.kind]
    verb, table = VERBS.get(sink.channel, "load from"), sink.table
    place = table.name if table and table.name else "a table"
    others = len({each.sink.site for each in group}) - 1
    witness = [
        Step("source", *check.source),
        Step("branch", check.site.address, f"{kind} in {name_of(check.site.function)} is mispredicted"),
        *(Step("call", address, "the value is passed on") for address in calls),
        Step(
            "access",
            sink.site.address,
            f"out-of-bounds {verb} {place}, instruction {sink.distance + 1} after it",
        ),
        *([Step("transmitter", sink.transmitter, leak)] if sink.transmitter else []),
    ]
    message = (
        f"{kind} can be bypassed to {verb} {place}"
        + (leak and f", and {leak}")
        + f" (and {others} more access{'es' * (others > 1)})" * bool(others)
    )
    fix = (
        "Mask the index after the check, as array_index_nospec does"
        + (isa.fence and f", or put {isa.fence} there")
        + "."
    )
    if sink.channel == "jump-table":
        fix = "Build with -fno-jump-tables."
    shape = f"{verb} {place} by {table.scale if table else 1}"
    if check.site.function != sink.site.function:
        shape += f" from {name_of(check.site.function).partition('.')[0]}"
    if at_boot:
        message, severity = f"{message}, in code that runs only at boot", "low"
    if len(calls) > 1:
        confidence = "low"
    gating = sink.channel != "jump-table" and not at_boot
    return Finding(
        rule,
        name_of(sink.site.function),
        sink.site.address,
        message,
        severity,
        confidence,
        gating,
        tuple(witness),
        shape,
        fix,
        entries,
    )
