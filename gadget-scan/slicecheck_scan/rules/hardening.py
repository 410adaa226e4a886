"""The opt-in rules, about branches whose prediction an attacker can train or that a core can run past."""

from collections.abc import Iterator

from slicecheck_scan.findings import Finding, Rule, Step
from slicecheck_scan.flow import instruction as kinds
from slicecheck_scan.flow.lifter import Lifter
from slicecheck_scan.flow.spots import Spot

TEXTS: dict[Rule, tuple[str, str]] = {
    "unprotected-indirect-branch": (
        "an indirect branch is open to a trained prediction",
        "Build with retpolines, or rely on hardware that isolates predictions.",
    ),
    "unprotected-return": (
        "a return is open to a trained prediction",
        "Build with return thunks, or rely on hardware that isolates predictions.",
    ),
    "straight-line": (
        "nothing stops a core from running on past this instruction",
        "Build with -mharden-sls=all.",
    ),
}


def weak_spots(spot: Spot, lifter: Lifter, rules: frozenset[Rule]) -> Iterator[tuple[Rule, int]]:
    block = spot.block
    if not rules or not block.instructions or block.stub:
        return
    found: list[Rule] = []
    if block.ending in (kinds.INDIRECT_CALL, kinds.INDIRECT_JUMP):
        found.append("unprotected-indirect-branch")
    if block.ending == kinds.RETURN:
        found.append("unprotected-return")
    if block.ending in (kinds.RETURN, kinds.INDIRECT_JUMP):
        following = lifter.instruction_at(spot.address + block.instructions[-1][1].length)
        found += [] if following and following.special in ("trap", "fence", "dsb") else ["straight-line"]
    yield from ((rule, spot.address) for rule in found if rule in rules)


def finding(rule: Rule, function: str, address: int, entries: tuple[str, ...]) -> Finding:
    message, fix = TEXTS[rule]
    return Finding(
        rule,
        function,
        address,
        message,
        "low",
        "high",
        True,
        (Step("branch", address, message),),
        "",
        fix,
        entries,
    )
