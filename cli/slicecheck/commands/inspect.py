"""`slicecheck inspect`: show what a piece of evidence claims."""

from pathlib import Path
from typing import BinaryIO

import click

from slicecheck.report.model import Result, report
from slicecheck.report.output import finish, report_options
from slicecheck_verifier.display import outline, plain_claims
from slicecheck_verifier.errors import MalformedError
from slicecheck_verifier.formats import read_evidence
from slicecheck_verifier.reason import Reason
from slicecheck_verifier.sources import read_token


def _inspect(subject: str, token: bytes, as_text: bool) -> Result:
    try:
        claims = read_evidence(token).claims
    except MalformedError as error:
        reasons = [str(Reason("format", str(error)))]
        return Result("evidence", subject, "fail", "malformed", {"reasons": reasons})
    plain = plain_claims(claims)
    details: dict[str, object] = {"notes": list(outline(plain))} if as_text else {"claims": plain}
    message = f"a well-formed {claims.format} token, NOT verified: no signature was checked"
    return Result("evidence", subject, "pass", message, details)


@click.command()
@click.argument("evidence", type=click.File("rb"))
@report_options
def command(evidence: BinaryIO, output_format: str, output: Path | None) -> None:
    """Show what EVIDENCE claims, without checking that it is true. Give - for standard input."""
    result = _inspect(evidence.name, read_token(evidence), as_text=output_format == "text")
    finish(report("inspect", [result]), output_format, output)
