"""The whole product in one run, on the reference firmware."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from slicecheck.extras import install_advice, missing_modules
from slicecheck.gate.changes import compared
from slicecheck.report.attacks import attack_result, mutant_result, underlying
from slicecheck.report.claims import comparison
from slicecheck.report.layouts import layouts
from slicecheck.report.model import Report, Result, Status, overall, report
from slicecheck.report.output import progress
from slicecheck_attacks import catalogue, mutation, runner
from slicecheck_attacks import target as targets
from slicecheck_attacks.build import mutants
from slicecheck_attacks.catalogue.spare import launch, spare_domain, with_changed_image
from slicecheck_attacks.machines import qemu
from slicecheck_attacks.platforms.verbs import Creates
from slicecheck_attacks.rig import Booted, Rig
from slicecheck_attacks.tenant import Tenant
from slicecheck_sdk.whole_files import write_whole
from slicecheck_verifier.policy.files import policy_text

TARGET = "core-slicing"
# Each mutant's step, what it does wrong, and the attack that is run on it.
MUTANTS = {
    "page-too-large": ("mutant", "grants one page too many", "pmp.foreign-store"),
    "cache-unpartitioned": ("cache mutant", "does not partition the cache", "cache.prime-probe"),
}
FAMILIES = {
    "pmp": "reach other domains' memory",
    "ipi": "interrupt other domains' cores",
    "cache": "talk through the cache, which is a model",
    "manager": "abuse the slice manager's calls",
    "attest": "get a false token accepted",
}


def run(out: Path | None) -> Report:
    target = targets.load(TARGET)
    qemu.program_of(target)
    progress("building the reference firmware (the first time takes some seconds)")
    rig = Rig.build(target)
    progress("booting it on QEMU, and attesting a slice")
    with rig.boot() as booted:
        results = list(_attest(booted, out))
    progress("attacking it from inside its slices")
    results += _attack(rig)
    progress("weakening the firmware on purpose, and attacking it again")
    return report("demo", [*results, *_catch_mutants(target), *_scan(target)], layouts(target))


def _needs_extra(step: str, extra: str) -> Result:
    return Result(step, TARGET, "skip", f"this step needs the extra `{extra}`: {install_advice(extra)}")


def _scan(target: targets.Target) -> Iterator[Result]:
    if missing_modules("scan"):
        yield _needs_extra("scan", "scan")
        return
    from slicecheck import demo_scan

    progress("scanning the firmware for speculation gadgets, with and without an index mask")
    yield from demo_scan.run(target)


def _appraised(tenant: Tenant, token: bytes) -> dict[str, object]:
    appraisal = tenant.appraise(token)
    reasons = list(map(str, appraisal.reasons))
    claims = comparison(token, appraisal.reasons, tenant.policy, tenant.nonce, datetime.now(UTC))
    status: Status = "pass" if appraisal.passed else "fail"
    subject, message = f"slice {tenant.domain.name}", "accepted" if appraisal.passed else "rejected"
    return underlying([Result("evidence", subject, status, message, {"reasons": reasons} | claims, "verify")])


def _rejection(name: str, what: str, tenant: Tenant, token: bytes, rule: str) -> Result:
    appraisal = tenant.appraise(token)
    rules = sorted({reason.rule for reason in appraisal.reasons})
    details = {"rules": rules} | _appraised(tenant, token)
    if appraisal.passed:
        return Result(name, TARGET, "fail", f"{what} was accepted", details)
    status: Status = "pass" if any(rule in failed for failed in rules) else "inconclusive"
    return Result(name, TARGET, status, f"{what} is rejected (rule: {', '.join(rules)})", details)


def _attest(booted: Booted, out: Path | None) -> Iterator[Result]:
    guest = booted.layout.guests[0]
    tenant = Tenant(booted, guest)
    token = tenant.token()
    if out:
        write_whole(out / "token.cbor", token)
        write_whole(out / "nonce.hex", tenant.nonce.hex() + "\n")
        write_whole(out / "policy.toml", policy_text(tenant.policy))

    appraisal = tenant.appraise(token)
    if appraisal.passed:
        message = f"slice {guest.name} signed a fresh nonce: it runs our build, and its cores are confined"
        yield Result("attest", TARGET, "pass", message, _appraised(tenant, token))
    else:
        reasons = list(map(str, appraisal.reasons))
        yield Result("attest", TARGET, "fail", "a genuine token was rejected", {"reasons": reasons})

    tenant.renew_nonce()
    yield _rejection("replay", "the same token for a new nonce", tenant, token, "nonce")

    impostor = spare_domain(booted.layout, "impostor")
    launch(booted, impostor, with_changed_image(booted.platform_as(Creates).request_for(impostor)))
    changed = Tenant(booted, impostor)
    yield _rejection(
        "changed image", "a slice with one byte of its image changed", changed, changed.token(), "image"
    )
    yield from _release(tenant, changed)


def _release(genuine: Tenant, impostor: Tenant) -> Iterator[Result]:
    if missing_modules("server"):
        yield _needs_extra("secret", "server")
        return
    from slicecheck import demo_secret

    progress("starting the verifier service, and asking it for a disk key")
    yield from demo_secret.run(TARGET, genuine, impostor)


def _attack(rig: Rig) -> Iterator[Result]:
    results = [attack_result(TARGET, result) for result in runner.run(rig, catalogue.select(list(FAMILIES)))]
    for family, aim in FAMILIES.items():
        members = [result for result in results if result.id.startswith(f"{family}.")]
        ran = [result for result in members if result.status != "skip"]
        status = overall(result.status for result in ran)
        probes = sum(int(str(result.details["probes"])) for result in ran)
        outcome = "all contained" if status == "pass" else "NOT all contained"
        reasons = [f"{result.id}: {result.message}" for result in ran if result.status != "pass"]
        message = f"{len(ran)} attacks ({probes} probes) try to {aim}: {outcome}"
        details = {"reasons": reasons, "probes": probes} | underlying(members)
        yield Result(f"{family} attacks", TARGET, status, message, details)


def _as_report(results: list[runner.AttackResult]) -> Report:
    return report("attack", [attack_result(TARGET, result) for result in results])


def _catch_mutants(target: targets.Target) -> Iterator[Result]:
    attacks = catalogue.select([attack for _, _, attack in MUTANTS.values()])
    campaign = mutation.run(target, attacks, [mutants.find(target, name) for name in MUTANTS])
    for tried in campaign.mutants:
        step, flaw, attack = MUTANTS[tried.mutant.name]
        result = mutant_result(TARGET, tried)
        message = result.message
        if tried.caught_by:
            message = f"firmware that {flaw} is caught: {tried.results[0].tally.breaches[0][1]}"
        before = [each for each in campaign.reference if each.attack.id == attack]
        changes = compared(_as_report(tried.results), _as_report(before)).details
        yield Result(step, TARGET, result.status, message, result.details | changes | underlying([result]))
