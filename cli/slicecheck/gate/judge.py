"""Makes one report of the jobs' reports, held to the gate's pins, waivers and refusals."""

import shlex
from collections.abc import Iterator
from datetime import date
from pathlib import Path

from slicecheck.gate.file import Gate
from slicecheck.gate.jobs import Job
from slicecheck.gate.waivers import Waivers, failures_of
from slicecheck.processes import Outcome
from slicecheck.report.merge import merge
from slicecheck.report.model import Report, Result, Status, report
from slicecheck_verifier.policy.files import load_policy


def _own(name: str, subject: str, status: Status, message: str, advice: str) -> Result:
    return Result(name, subject, status, message, {"advice": advice}, "gate")


def ran(job: Job, part: Report) -> list[str]:
    """The attacks or mutants that applied to the target, whatever their verdict."""
    own = (result for result in part.results if result.check == job.check)
    return [result.id for result in own if result.status != "skip" and "missing" not in result.details]


def _broken_pins(job: Job, part: Report) -> Iterator[Result]:
    done, said = set(ran(job, part)), {result.id: result.message for result in part.results}
    for name in dict.fromkeys(job.pinned):
        if name not in done:
            why = said.get(name, f"no {job.check} of that name was selected")
            advice = f"make it run again or, if the loss is meant, remove its pin from {job.place}"
            yield _own(
                f"pinned.{name}", job.subject, "fail", f"{name} is pinned but did not run: {why}", advice
            )


def _unpinned(job: Job, part: Report) -> list[str]:
    names = [name for name in ran(job, part) if name not in job.pinned] if job.pinned else []
    return [f"{job}: ran without a pin: {', '.join(names)}"] if names else []


def _refusals(gate: Gate, job: Job, results: list[Result], folder: Path) -> Iterator[Result]:
    for result in results:
        if result.status in ("pass", "waived") and (level := result.details.get("fidelity")) in gate.refuse:
            message = f"the result of {result.id} is {level}, which this gate refuses"
            advice = "use a machine that enforces it, or leave the attack out with `only`"
            yield _own(f"fidelity.{result.id}", result.subject, "fail", message, advice)
    if job.check == "verify" and "stand-in" in gate.refuse:
        policy = str(job.options["policy"])
        if load_policy(folder / policy).platform.allow_software_attester:
            message = f"{policy} accepts the software attester, a stand-in, which this gate refuses"
            yield _own("fidelity.evidence", policy, "fail", message, "remove `allow_software_attester`")


def _gist(result: Result) -> object:
    """Another breach by the same attack is news, which the first one's waiver must not hide."""
    return result.id, result.status, frozenset(failures_of(result) if result.status == "fail" else ())


def _without_repeats(job: Job, part: Report, outcomes: dict[Job, Outcome]) -> list[Result]:
    """A run of mutants also reports the attacks that failed without one, as the run of attacks has."""
    if job.check != "mutant":
        return part.results
    sibling = next(
        outcomes[other] for other in outcomes if (other.place, other.check) == (job.place, "attack")
    )
    known = set(map(_gist, sibling.results)) if isinstance(sibling, Report) else set()
    return [each for each in part.results if each.check != "attack" or _gist(each) not in known]


def _part(gate: Gate, job: Job, part: Report, results: list[Result], folder: Path) -> Report:
    statuses = {result.status for result in results}
    if not statuses & {"pass", "fail", "inconclusive"}:
        if job.check == "scan" and any("waiver" in result.details for result in results):
            # The scanner calls no file clean that has a finding, but it did cover all the rest.
            message = f"{job.subject}: no gating finding or gap beyond those waived"
            details: dict[str, object] = {"entries": [], "function": None, "address": None}
            results = [*results, Result("clean", job.subject, "pass", message, details, "scan")]
        else:
            message = f"{job}: " + ("every result is waived" if "waived" in statuses else "nothing ran")
            advice = f"give {job.place} something that can pass, or remove it"
            results = [
                *results,
                _own(f"nothing-passed.{job.check}", job.subject, "inconclusive", message, advice),
            ]
    results = [*results, *_broken_pins(job, part), *_refusals(gate, job, results, folder)]
    notes = _unpinned(job, part)
    return report("gate", results, part.details | ({"notes": notes} if notes else {}))


def _unfinished(job: Job, why: str, folder: Path) -> Report:
    advice = f"in {folder.absolute()}, run {shlex.join(['slicecheck', *job.arguments(replays=None)])}"
    message = f"{job} did not finish: {why}"
    return report("gate", [_own(f"unfinished.{job.check}", job.subject, "inconclusive", message, advice)])


def judge(gate: Gate, path: Path, outcomes: dict[Job, Outcome], today: date) -> Report:
    waivers, parts = Waivers(gate.waiver, today), []
    for job, outcome in outcomes.items():
        if isinstance(outcome, str):
            parts.append(_unfinished(job, outcome, path.parent))
        else:
            waivers.begin_job()
            results = list(map(waivers.apply, _without_repeats(job, outcome, outcomes)))
            parts.append(_part(gate, job, outcome, results, path.parent))
    faults = list(waivers.faults(all(isinstance(outcome, Report) for outcome in outcomes.values())))
    if not outcomes:
        advice = "add an [[attack]], [[verify]] or [[scan]] table"
        faults.append(_own("empty", path.name, "inconclusive", f"{path} lists nothing to check", advice))
    return merge("gate", parts + ([report("gate", faults)] if faults else []))
