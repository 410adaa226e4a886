"""`--state` and `--database`, which every command of the service takes."""

from pathlib import Path

import click

from slicecheck.report.output import Command


def state_options(command: Command) -> Command:
    state = click.option(
        "--state",
        required=True,
        type=click.Path(file_okay=False, path_type=Path),
        help="The service's folder, which holds its master key.",
    )
    database = click.option(
        "--database",
        metavar="URL",
        envvar="SLICECHECK_DATABASE",
        show_envvar=True,
        help="postgresql://USER@HOST/NAME. By default, SQLite in the state folder.",
    )
    return state(database(command))
