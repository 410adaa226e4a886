"""`slicecheck inspect`: show what a piece of evidence claims."""

from pathlib import Path
from typing import BinaryIO

import click

from slicecheck.report.model import Result, report
from slicecheck.report.output import finish, report_options
from slicecheck_verifier.conformance import nonconformities
from slicecheck_verifier.display import outline, plain_claims
from slicecheck_verifier.errors import MalformedError
from slicecheck_verifier.formats import read_evidence
from slicecheck_verifier.reason import Reason
from slicecheck_verifier.sources import read_token


def _inspect(subject: str, token: bytes, as_text: bool, strict: bool) -> Result:
    if strict and (faults := nonconformities(token)):
        message = f"does not conform: {len(faults)} finding{'s' * (len(faults) > 1)}"
        return Result("evidence", subject, "fail", message, {"reasons": list(map(str, faults))})
    try:
        claims = read_evidence(token).claims
    except MalformedError as error:
        reasons = [str(Reason("format", str(error)))]
        return Result("evidence", subject, "fail", "malformed", {"reasons": reasons})
    plain = plain_claims(claims)
    details: dict[str, object] = {"notes": list(outline(plain))} if as_text else {"claims": plain}
    form, noun = "conforming" if strict else "well-formed", "report" if claims.guest.prototype else "token"
    message = f"a {form} {claims.format} {noun}, NOT verified: no signature was checked"
    return Result("evidence", subject, "pass", message, details)


@click.command()
@click.argument("evidence", type=click.File("rb"))
@click.option("--strict", is_flag=True, help="List every claim that does not conform to the token's format.")
@report_options
def command(evidence: BinaryIO, strict: bool, output_format: str, output: Path | None) -> None:
    """Show what EVIDENCE claims, without checking that it is true.

    EVIDENCE is a slice or Arm CCA token in binary, hex or base64, a console log of the Core Slicing
    prototype, or - for standard input.

    \b
    Example:
      slicecheck inspect token.cbor
    """
    as_text = output_format in ("text", "markdown", "junit")
    result = _inspect(evidence.name, read_token(evidence), as_text, strict)
    finish(report("inspect", [result]), output_format, output)
