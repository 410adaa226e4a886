"""Puts the harness's results into the report model."""

from slicecheck.report.model import Result, Status
from slicecheck_attacks.mutation import Campaign, MutantResult
from slicecheck_attacks.runner import AttackResult
from slicecheck_attacks.verdict import Verdict


def attack_result(subject: str, result: AttackResult, replay: str | None = None) -> Result:
    attack, tally = result.attack, result.tally
    details: dict[str, object] = {
        "verdict": result.verdict.value,
        "probes": tally.probes,
        "fidelity": result.fidelity,
        "threat": attack.threat,
        "summary": attack.summary,
        "controls": sorted(tally.bases),
        **result.details,
    }
    status: Status
    if result.verdict is Verdict.BREACHED:
        status, (message, *more) = "fail", dict.fromkeys(reason for _, reason in tally.breaches)
        details |= {"reasons": more, "advice": attack.advice, "replay": replay}
    elif result.verdict is Verdict.INCONCLUSIVE:
        status, (message, *more) = "inconclusive", dict.fromkeys(tally.doubts)
        details["reasons"] = more
    elif result.verdict is Verdict.NOT_APPLICABLE:
        status = "skip" if result.excuse else "inconclusive"
        why = result.excuse or "if that is expected, list it under [not_applicable] with a reason"
        message, details["missing"] = f"not applicable (needs {result.missing}): {why}", result.missing
    else:
        remarks = [f"{tally.probes} probe{'s' * (tally.probes != 1)}"]
        remarks += [str(result.details["measured"])] if "measured" in result.details else []
        remarks += [] if result.fidelity == "enforced" else [result.fidelity]
        remarks += [f"control: {basis}" for basis in sorted(tally.bases) if basis != "owner"]
        status, message = "pass", f"contained ({', '.join(remarks)})"
    return Result(attack.id, subject, status, message, details, "attack")


def mutant_result(subject: str, result: MutantResult) -> Result:
    mutant = result.mutant
    details: dict[str, object] = {
        "caught_by": result.caught_by,
        "attacks_run": [each.attack.id for each in result.results],
        "description": mutant.description,
    }
    if result.caught_by:
        message = f"caught by {', '.join(result.caught_by)}"
        return Result(mutant.name, subject, "pass", message, details, "mutant")
    if result.undecided:
        message = f"not caught, but {', '.join(result.undecided)} could not decide"
        details["reasons"] = [doubt for each in result.results for doubt in each.tally.doubts[:1]]
        return Result(mutant.name, subject, "inconclusive", message, details, "mutant")
    return Result(mutant.name, subject, "fail", "missed: every attack was still contained", details, "mutant")


def campaign_results(subject: str, campaign: Campaign) -> list[Result]:
    """One result for each mutant, then one for each attack that did not pass without mutants."""
    reference = (attack_result(subject, result) for result in campaign.reference)
    results = [mutant_result(subject, result) for result in campaign.mutants]
    return results + [result for result in reference if result.status in ("fail", "inconclusive")]
