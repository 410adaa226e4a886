"""`slicecheck verify`: check evidence against a policy."""

from collections.abc import Iterator
from pathlib import Path

import click

from slicecheck.exits import UsageError
from slicecheck.report.model import Result, report
from slicecheck.report.output import finish, report_options
from slicecheck_verifier.appraise import Appraisal, appraise, challenge_for
from slicecheck_verifier.policy.files import load_policy
from slicecheck_verifier.policy.model import Policy
from slicecheck_verifier.sources import files_in, read_token


def _challenge(nonce: str | None, no_freshness: bool) -> bytes | None:
    if (nonce is not None) == no_freshness:
        raise UsageError("give either --nonce HEX or, to accept old evidence, --no-freshness")
    if nonce is None:
        return None
    try:
        return challenge_for(bytes.fromhex(nonce.lower().removeprefix("0x")))
    except ValueError:
        raise UsageError('--nonce takes pairs of hex digits; for a file, use "$(cat nonce.hex)"') from None


def _result(subject: str, appraisal: Appraisal, fresh: bool) -> Result:
    details: dict[str, object] = {
        "reasons": list(map(str, appraisal.reasons)),
        "format": appraisal.claims and appraisal.claims.format,
        "trust_anchor": appraisal.trust_anchor,
        "firmware": appraisal.firmware,
        "workload": appraisal.workload,
    }
    if not appraisal.passed:
        rules = dict.fromkeys(reason.rule for reason in appraisal.reasons)
        return Result("evidence", subject, "fail", f"rejected: {', '.join(rules)}", details)
    message = f"workload {appraisal.workload!r} on release {appraisal.firmware!r}"
    if appraisal.claims and appraisal.claims.guest.slice:
        message += ", every core confined"
    return Result(
        "evidence", subject, "pass", message if fresh else f"{message}; freshness not checked", details
    )


def _results(source: str, policy: Policy, challenge: bytes | None) -> Iterator[Result]:
    paths = list(files_in(source)) if source != "-" and Path(source).is_dir() else [source]
    if not paths:
        yield Result("evidence", source, "inconclusive", "the folder holds no evidence", {"reasons": []})
    for path in paths:
        with click.open_file(path, "rb") as stream:
            token = read_token(stream)
        yield _result(path, appraise(token, policy, nonce=challenge), fresh=challenge is not None)


@click.command()
@click.argument("evidence", nargs=-1, required=True, type=click.Path(exists=True, allow_dash=True))
@click.option("--policy", required=True, type=click.Path(path_type=Path), help="A policy in TOML.")
@click.option("--nonce", metavar="HEX", help="The 8 to 64 bytes that the guest was asked to attest to.")
@click.option("--no-freshness", is_flag=True, help="Do not check the nonce. A replay then passes.")
@report_options
def command(
    evidence: tuple[str, ...],
    policy: Path,
    nonce: str | None,
    no_freshness: bool,
    output_format: str,
    output: Path | None,
) -> None:
    """Check evidence against a policy.

    EVIDENCE is a slice token or an Arm CCA token, a folder of them, or - for standard input.
    """
    challenge = _challenge(nonce, no_freshness)
    rules = load_policy(policy)
    results = [result for source in dict.fromkeys(evidence) for result in _results(source, rules, challenge)]
    finish(report("verify", results), output_format, output)
