"""Puts the harness's results into the report model."""

import msgspec

from slicecheck.report.advice import MISSED_MUTANT
from slicecheck.report.layouts import plain_layout
from slicecheck.report.model import Report, Result, Status
from slicecheck.report.wording import listed
from slicecheck_attacks.build.mutants import Mutant
from slicecheck_attacks.crossing import locate
from slicecheck_attacks.mutation import Campaign, MutantResult
from slicecheck_attacks.runner import AttackResult
from slicecheck_attacks.verdict import Verdict

CATCHES_KEPT = 2


def underlying(results: list[Result]) -> dict[str, object]:
    """Details for a result that rests on these, which do not count in the report's status."""
    return {"underlying": msgspec.to_builtins(results)}


def _breaches(result: AttackResult) -> dict[str, object]:
    if (layout := result.tally.layout) is None:
        return {}
    breaches = {}
    for observation, message in result.tally.breaches:
        crossing = locate(observation.aim, layout)
        address = None if crossing.address is None else hex(crossing.address)
        breaches[message] = {"message": message, **crossing._asdict(), "address": address}
    rearranged = {"layout": plain_layout(layout)} if result.rearranged else {}
    return {"breaches": list(breaches.values()), **rearranged}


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
        details |= {"reasons": more, "advice": attack.advice, "replay": replay, **_breaches(result)}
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


def naming_mutant(whole: Report, mutant: Mutant | None) -> Report:
    """Or a saved report would read as one about the real firmware."""
    if mutant is None:
        return whole
    note = f"{whole.results[0].subject} was weakened on purpose, with the mutant {mutant.name}"
    notes = [*listed(whole.details, "notes"), note]
    return msgspec.structs.replace(whole, details=whole.details | {"notes": notes})


def mutant_result(subject: str, result: MutantResult) -> Result:
    mutant = result.mutant
    details: dict[str, object] = {
        "caught_by": result.caught_by,
        "attacks_run": [each.attack.id for each in result.results],
        "description": mutant.description,
    }
    if result.caught_by:
        catches = [each for each in result.results if each.attack.id in result.caught_by][:CATCHES_KEPT]
        details |= underlying([attack_result(subject, each) for each in catches])
        message = f"caught by {', '.join(result.caught_by)}"
        return Result(mutant.name, subject, "pass", message, details, "mutant")
    if result.undecided:
        message = f"not caught, but {', '.join(result.undecided)} could not decide"
        details["reasons"] = [doubt for each in result.results for doubt in each.tally.doubts[:1]]
        return Result(mutant.name, subject, "inconclusive", message, details, "mutant")
    details["advice"] = MISSED_MUTANT
    return Result(mutant.name, subject, "fail", "missed: every attack was still contained", details, "mutant")


def campaign_results(subject: str, campaign: Campaign) -> list[Result]:
    """One result for each mutant, then one for each attack that did not pass without mutants."""
    reference = (attack_result(subject, result) for result in campaign.reference)
    results = [mutant_result(subject, result) for result in campaign.mutants]
    return results + [result for result in reference if result.status in ("fail", "inconclusive")]
