"""`slicecheck policy`: write a policy."""

from pathlib import Path
from typing import BinaryIO

import click

from slicecheck import exits
from slicecheck.report.output import progress
from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.policy.draft import draft_policy
from slicecheck_verifier.policy.files import load_key, policy_text
from slicecheck_verifier.sources import read_token

HEADING = "# Made from one piece of evidence, so it approves whatever was running then. Review it.\n"


@click.group()
def command() -> None:
    """Write a policy.

    \b
    Example:
      slicecheck policy init token.cbor --key machine.pem > policy.toml
    """


@command.command()
@click.argument("evidence", type=click.File("rb"))
@click.option("--key", required=True, type=click.Path(path_type=Path), help="The machine's public key.")
def init(evidence: BinaryIO, key: Path) -> None:
    """Print a policy that pins EVIDENCE, whose signatures must hold under the key.

    To make a policy from a build's files instead, use `slicecheck measure`.

    \b
    Example:
      slicecheck policy init token.cbor --key machine.pem > policy.toml
    """
    token = read_token(evidence)
    draft = draft_policy(token, load_key(key))
    if isinstance(draft, list):
        progress(f"slicecheck: {evidence.name}: {'; '.join(map(str, draft))}")
        raise click.exceptions.Exit(exits.for_status("fail"))
    click.echo((HEADING + policy_text(draft)).encode(), nl=False)
    for reason in appraise(token, draft, nonce=None).reasons:
        progress(f"slicecheck: warning: this evidence still fails under the policy: {reason}")
