"""Holds a target's results to what its entry in the matrix expects."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from slicecheck.matrix.plan import Check, Job, Target
from slicecheck.report.model import Report, Result, Status

EXPECTATION = "matrix"
"""The `check` of a result that is about a target as a whole."""


def unrun(jobs: Sequence[Job], status: Status, why: str) -> list[Result]:
    return [Result(id, job.target.name, status, why, {}, job.check) for job in jobs for id in job.ids]


def judged(jobs: Sequence[Job], ran: Report, *, whole: bool) -> list[Result]:
    """`jobs` share a target and a check. `whole` says that they are all of its jobs."""
    target, check = jobs[0].target, jobs[0].check
    results = [_as_expected(target, result) for result in ran.results]
    answered = {result.id for result in results if result.check == check}
    for job in jobs:
        lacking = [
            result for result in unrun([job], "inconclusive", "no result") if result.id not in answered
        ]
        if check == "mutant" and not job.applies:
            lacking = [replace(each, status="skip", message="no attack for it applies") for each in lacking]
        results += lacking
    if whole:
        passed = sum(result.status == "pass" and result.check == check for result in results)
        for id, status, message in _shortfalls(target, check, passed, ran.details.get("unproven")):
            results.append(Result(id, target.name, status, message, {}, EXPECTATION))
    return results


def _as_expected(target: Target, result: Result) -> Result:
    if result.check != "attack":
        return result
    if result.id in target.breached and result.status == "fail":
        return replace(result, status="waived", message=f"breached, as expected: {result.message}")
    if result.id in target.breached and result.status != "inconclusive":
        return replace(result, status="fail", message=f"expected a breach, but: {result.message}")
    if result.status == "pass" and not result.details.get("probes"):
        return replace(result, status="inconclusive", message="it made no probe")
    return result


def _shortfalls(
    target: Target, check: Check, passed: int, unproven: object
) -> Iterator[tuple[str, Status, str]]:
    word, least = (
        ("caught", target.least_caught) if check == "mutant" else ("contained", target.least_contained)
    )
    if passed < least:
        yield f"least-{word}", "fail", f"{passed} {check}s were {word}, and at least {least} are expected"
    elif not passed:
        # Another target's passes would hide it.
        yield f"least-{word}", "inconclusive", f"no {check} was {word}"
    if check == "mutant" and target.unproven is not None:
        found = set(unproven) if isinstance(unproven, list) else set()
        if new := sorted(found - set(target.unproven)):
            yield "unproven", "fail", f"no mutant breaches {', '.join(new)}"
        if gone := sorted(set(target.unproven) - found):
            yield "proven", "fail", f"listed as unproven, but no longer so: {', '.join(gone)}"
