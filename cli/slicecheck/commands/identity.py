"""`slicecheck identity`: the fingerprint that guests pin."""

from pathlib import Path

import click

from slicecheck.options import state_options
from slicecheck_verifier.service.state import open_state


@click.command()
@state_options
def command(state: Path, database: str | None) -> None:
    """Print the fingerprint that guests pin. A new state folder gets its identity now.

    \b
    Example:
      slicecheck identity --state state
    """
    click.echo(open_state(state, database).identity.fingerprint)
