"""`slicecheck key`: the keys that sign the service's results."""

import json
from pathlib import Path

import click

from slicecheck.options import state_options
from slicecheck_verifier.service.state import open_state
from slicecheck_verifier.service.vault import public_jwk


@click.group()
def command() -> None:
    """Show or rotate the keys that sign the service's results.

    \b
    Example:
      slicecheck key rotate --state state
    """


@command.command("list")
@state_options
def list_keys(state: Path, database: str | None) -> None:
    """Print the public keys as a JWK set. The first is the one that signs.

    \b
    Example:
      slicecheck key list --state state
    """
    keys = open_state(state, database, create=False).signing_keys()
    click.echo(json.dumps({"keys": [public_jwk(key) for key in keys]}, indent=2))


@command.command()
@click.option("--revoke", is_flag=True, help="Also stop publishing the older keys.")
@state_options
def rotate(revoke: bool, state: Path, database: str | None) -> None:
    """Make a new signing key and print its public JWK. Every node takes it up; the identity stays.

    \b
    Example:
      slicecheck key rotate --state state
    """
    vault = open_state(state, database, create=False)
    vault.rotate(revoke=revoke)
    click.echo(json.dumps(public_jwk(vault.signing_keys()[0])))
