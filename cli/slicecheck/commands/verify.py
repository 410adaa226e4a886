"""`slicecheck verify`: check evidence against a policy."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec import structs

from slicecheck.exits import UsageError
from slicecheck.report.advice import for_rejection
from slicecheck.report.model import Result, Status, report
from slicecheck.report.output import finish, report_options, ticker
from slicecheck_sdk.literals import from_hex
from slicecheck_sdk.whole_files import writing
from slicecheck_verifier.appraise import appraise, challenge_for
from slicecheck_verifier.batch import Judged, Verdict, condense, cross_check
from slicecheck_verifier.claims import PROTOTYPE
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.policy.files import load_policy
from slicecheck_verifier.policy.model import Policy
from slicecheck_verifier.sources import files_in, read_token
from slicecheck_verifier.workers import spread

if TYPE_CHECKING:
    from slicecheck_verifier.ear import ResultSigner

MAX_KEY_SIZE = 1 << 16
TOKENS_COMPARED = 20
"""The first so many have their claims in the report."""
FORMATS_WITH_CLAIMS = ("json", "html")


def _nonce(nonce: str | None, no_freshness: bool) -> bytes | None:
    if (nonce is not None) == no_freshness:
        raise UsageError("give either --nonce HEX or, to accept old evidence, --no-freshness")
    if nonce is None:
        return None
    try:
        given = from_hex(nonce)
    except ValueError:
        raise UsageError('--nonce takes pairs of hex digits; for a file, use "$(cat nonce.hex)"') from None
    challenge_for(given)
    return given


@lru_cache(maxsize=256)
def _outcome(verdict: Verdict, fresh: bool) -> tuple[Status, str, dict[str, object]]:
    """Cached so that the many equal results of a large folder share their memory."""
    details: dict[str, object] = {
        "reasons": list(map(str, verdict.reasons)),
        "format": verdict.format,
        "trust_anchor": verdict.trust_anchor,
        "firmware": verdict.firmware,
        "workload": verdict.workload,
    }
    if not verdict.passed:
        rules = dict.fromkeys(reason.rule for reason in verdict.reasons)
        return "fail", f"rejected: {', '.join(rules)}", details | {"advice": for_rejection(rules)}
    message = f"workload {verdict.workload!r} on release {verdict.firmware!r}"
    if verdict.is_slice:
        message += ", every core confined"
    elif verdict.format == PROTOTYPE:
        message = f"workload {verdict.workload!r}; this format cannot attest firmware or isolation"
    return "pass", message if fresh else f"{message}; freshness not checked", details


def _read_ahead(paths: list[str]) -> dict[str, bytes]:
    """Workers have no standard input, and the claims that are shown must be those that were judged."""
    held = {}
    for path in dict.fromkeys(paths[:TOKENS_COMPARED] + ["-"] * ("-" in paths)):
        with click.open_file(path, "rb") as stream:
            held[path] = read_token(stream)
    return held


def _verdicts(
    paths: list[str], held: dict[str, bytes], policy: Policy, nonce: bytes | None, now: datetime
) -> list[Verdict]:
    tick = ticker(len(paths))

    def judge(path: str) -> Judged:
        if (token := held.get(path)) is None:
            with open(path, "rb") as stream:  # noqa: PTH123 - a Path for each file slows a large folder
                token = read_token(stream)
        return condense(appraise(token, policy, nonce=nonce, now=now), policy)

    def counted(answers: Iterator[Judged]) -> Iterator[Judged]:
        for answer in answers:
            tick("tokens appraised")
            yield answer

    with closing(spread(judge, paths)) as answers:
        return cross_check(counted(answers))


def _find(sources: tuple[str, ...]) -> tuple[list[str], list[Result]]:
    """Every file, and a result for each folder that has none."""
    paths, empty = [], []
    for source in dict.fromkeys(sources):
        found = list(files_in(source)) if source != "-" and Path(source).is_dir() else [source]
        paths += found
        if not found:
            message = "the folder holds no evidence"
            empty.append(Result("evidence", source, "inconclusive", message, {"reasons": []}, "verify"))
    return paths, empty


def _signer(ear: Path | None, key: Path | None, policy: Policy) -> "ResultSigner | None":
    if ear is None and key is None:
        return None
    if ear is None or key is None:
        raise UsageError("give --ear FILE and --ear-key KEY together")
    if not ear.parent.is_dir():
        raise UsageError(f"--ear: the folder {ear.parent} does not exist")
    from slicecheck_verifier.ear import ResultSigner  # Its libraries are slow to import.

    with key.open("rb") as file:
        try:
            return ResultSigner(file.read(MAX_KEY_SIZE), policy)
        except VerifierError as error:
            raise VerifierError(f"{key}: {error}") from error


def _refuse_to_overwrite(ear: Path, others: Iterable[Path | str | None]) -> None:
    exists = ear.exists()
    for other in others:
        if other == ear or (exists and other and Path(other).exists() and ear.samefile(other)):
            raise UsageError(f"--ear would overwrite {other}")


def _write_signed(
    ear: Path, signer: "ResultSigner", paths: list[str], verdicts: list[Verdict], nonce: bytes | None
) -> None:
    now, tick = datetime.now(UTC).timestamp(), ticker(len(paths))

    def sign(index: int) -> str:
        return signer.sign(verdicts[index], nonce=nonce, now=now, subject=paths[index])

    with writing(ear) as file, closing(spread(sign, range(len(paths)))) as signed:
        for line in signed:
            file.write(f"{line}\n".encode())
            tick("results signed")


@click.command()
@click.argument("evidence", nargs=-1, required=True, type=click.Path(exists=True, allow_dash=True))
@click.option("--policy", required=True, type=click.Path(path_type=Path), help="A policy in TOML.")
@click.option("--nonce", metavar="HEX", help="The 8 to 64 bytes that the guest was asked to attest to.")
@click.option("--no-freshness", is_flag=True, help="Do not check the nonce. A replay then passes.")
@click.option(
    "--ear",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also write each result to this file as a signed EAR, one JWT a line.",
)
@click.option("--ear-key", type=click.Path(path_type=Path), help="The private key that signs them.")
@report_options
def command(
    evidence: tuple[str, ...],
    policy: Path,
    nonce: str | None,
    no_freshness: bool,
    ear: Path | None,
    ear_key: Path | None,
    output_format: str,
    output: Path | None,
) -> None:
    """Check evidence against a policy.

    EVIDENCE is a slice token or an Arm CCA token, a folder of them, or - for standard input.
    Slices from one boot are also checked against each other.

    \b
    Example:
      slicecheck verify token.cbor --policy policy.toml --nonce "$(cat nonce.hex)"
    """
    gc.freeze()  # Or Python, as it ends, would walk all that was imported.
    challenge = _nonce(nonce, no_freshness)
    rules = load_policy(policy)
    paths, empty = _find(evidence)
    signer = _signer(ear, ear_key, rules)
    if ear:
        _refuse_to_overwrite(ear, [ear_key, policy, output, *paths])
    held, now = _read_ahead(paths), datetime.now(UTC)
    verdicts = _verdicts(paths, held, rules, challenge, now)
    if ear and signer:
        _write_signed(ear, signer, paths, verdicts, challenge)
    results = [
        Result("evidence", path, *_outcome(verdict, challenge is not None), "verify")
        for path, verdict in zip(paths, verdicts, strict=True)
    ]
    if output_format in FORMATS_WITH_CLAIMS:
        from slicecheck.report.claims import comparison  # It appraises each token again.

        for index, result in enumerate(results[:TOKENS_COMPARED]):
            claims = comparison(held[result.subject], verdicts[index].reasons, rules, challenge, now)
            results[index] = structs.replace(result, details=result.details | claims)
    finish(report("verify", results + empty), output_format, output)
