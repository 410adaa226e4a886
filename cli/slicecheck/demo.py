"""The whole product in one run, on the reference firmware."""

from collections.abc import Iterator
from pathlib import Path

from slicecheck.main import install_advice, missing_modules
from slicecheck.report.attacks import attack_result, mutant_result
from slicecheck.report.model import Result, Status, overall
from slicecheck.report.output import progress
from slicecheck_attacks import catalogue, mutation, runner
from slicecheck_attacks import target as targets
from slicecheck_attacks.build import mutants
from slicecheck_attacks.catalogue.spare import launch, spare_domain, with_changed_image
from slicecheck_attacks.machines import qemu
from slicecheck_attacks.platforms.verbs import Creates
from slicecheck_attacks.rig import Booted, Rig
from slicecheck_attacks.tenant import Tenant
from slicecheck_verifier.appraise import Appraisal
from slicecheck_verifier.policy.files import policy_text

TARGET, MUTANT, MUTANT_ATTACK = "core-slicing", "page-too-large", "pmp.foreign-store"
FAMILIES = {
    "pmp": "reach other domains' memory",
    "ipi": "interrupt other domains' cores",
    "manager": "abuse the slice manager's calls",
    "attest": "get a false token accepted",
}


def run(out: Path | None) -> list[Result]:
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
    return [*results, _catch_mutant(target), *_scan(target)]


def _needs_extra(step: str, extra: str) -> Result:
    return Result(step, TARGET, "skip", f"this step needs the extra `{extra}`: {install_advice(extra)}")


def _scan(target: targets.Target) -> Iterator[Result]:
    if missing_modules("scan"):
        yield _needs_extra("scan", "scan")
        return
    from slicecheck import demo_scan

    progress("scanning the firmware for speculation gadgets, with and without an index mask")
    yield from demo_scan.run(target)


def _rejection(name: str, what: str, appraisal: Appraisal, rule: str) -> Result:
    rules = sorted({reason.rule for reason in appraisal.reasons})
    details: dict[str, object] = {"rules": rules}
    if appraisal.passed:
        return Result(name, TARGET, "fail", f"{what} was accepted", details)
    status: Status = "pass" if any(rule in failed for failed in rules) else "inconclusive"
    return Result(name, TARGET, status, f"{what} is rejected (rule: {', '.join(rules)})", details)


def _attest(booted: Booted, out: Path | None) -> Iterator[Result]:
    guest = booted.layout.guests[0]
    tenant = Tenant(booted, guest)
    token = tenant.token()
    if out:
        (out / "token.cbor").write_bytes(token)
        (out / "nonce.hex").write_text(tenant.nonce.hex() + "\n")
        (out / "policy.toml").write_text(policy_text(tenant.policy), encoding="utf-8")

    appraisal = tenant.appraise(token)
    if appraisal.passed:
        message = f"slice {guest.name} signed a fresh nonce: it runs our build, and its cores are confined"
        yield Result("attest", TARGET, "pass", message)
    else:
        reasons = list(map(str, appraisal.reasons))
        yield Result("attest", TARGET, "fail", "a genuine token was rejected", {"reasons": reasons})

    tenant.renew_nonce()
    yield _rejection("replay", "the same token for a new nonce", tenant.appraise(token), "nonce")

    impostor = spare_domain(booted.layout, "impostor")
    launch(booted, impostor, with_changed_image(booted.platform_as(Creates).request_for(impostor)))
    changed = Tenant(booted, impostor)
    appraisal = changed.appraise(changed.token())
    yield _rejection("changed image", "a slice with one byte of its image changed", appraisal, "image")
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
        ran = [result for result in results if result.id.startswith(f"{family}.") and result.status != "skip"]
        status = overall(result.status for result in ran)
        probes = sum(int(str(result.details["probes"])) for result in ran)
        outcome = "all contained" if status == "pass" else "NOT all contained"
        reasons = [f"{result.id}: {result.message}" for result in ran if result.status != "pass"]
        message = f"{len(ran)} attacks ({probes} probes) try to {aim}: {outcome}"
        yield Result(f"{family} attacks", TARGET, status, message, {"reasons": reasons, "probes": probes})


def _catch_mutant(target: targets.Target) -> Result:
    (tried,) = mutation.run(target, catalogue.select([MUTANT_ATTACK]), [mutants.find(target, MUTANT)]).mutants
    result = mutant_result(TARGET, tried)
    message = result.message
    if tried.caught_by:
        message = f"firmware that grants one page too many is caught: {tried.results[0].tally.breaches[0][1]}"
    return Result("mutant", TARGET, result.status, message, result.details)
