"""`slicecheck targets`: list the built-in targets."""

import click

from slicecheck_attacks import target as targets


@click.command()
@click.option("--paths", is_flag=True, help="Print each target's file in place of its description.")
def command(paths: bool) -> None:
    """List the built-in targets.

    \b
    Example:
      slicecheck targets --paths
    """
    names = targets.built_in_names()
    for target in map(targets.load, names):
        click.echo(
            f"{target.name:{max(map(len, names))}}  {target.path if paths else target.file.description}"
        )
