"""`slicecheck secret`: manage the secrets that the service releases."""

from pathlib import Path
from typing import BinaryIO

import click

from slicecheck.options import state_options
from slicecheck_sdk.release import MAX_SECRET_SIZE
from slicecheck_verifier.service.audit import timestamp
from slicecheck_verifier.service.state import open_state


@click.group()
def command() -> None:
    """Manage the secrets that the service releases. The policy says which workload may have which.

    \b
    Example:
      slicecheck secret add disk disk.key --state state
    """


@command.command()
@click.argument("name")
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--replace", is_flag=True, help="Overwrite a secret of this name.")
@state_options
def add(name: str, file: BinaryIO, replace: bool, state: Path, database: str | None) -> None:
    """Store the exact bytes of FILE, or of standard input. A terminal is asked for one hidden line.

    \b
    Example:
      slicecheck secret add disk disk.key --state state
    """
    if file.isatty():
        value = click.prompt("Secret", hide_input=True, confirmation_prompt=True, err=True).encode()
    else:
        value = file.read(MAX_SECRET_SIZE + 1)
    open_state(state, database).add_secret(name, value, replace=replace)


@command.command("list")
@state_options
def list_names(state: Path, database: str | None) -> None:
    """Print each secret's name and when it was added. No command prints a value.

    \b
    Example:
      slicecheck secret list --state state
    """
    for name, added in open_state(state, database, create=False).secret_names().items():
        click.echo(f"{name}\t{timestamp(added)}")


@command.command()
@click.argument("name")
@state_options
def remove(name: str, state: Path, database: str | None) -> None:
    """Delete a secret for good.

    \b
    Example:
      slicecheck secret remove disk --state state
    """
    open_state(state, database, create=False).remove_secret(name)
