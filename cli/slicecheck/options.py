"""Options and types that several commands share. `report/output.py` has those of a report."""

from datetime import UTC, datetime
from pathlib import Path

import click

from slicecheck.report.output import Command

FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def moment(text: str) -> datetime:
    """In UTC, unless it has a zone."""
    try:
        given = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"expected a time such as 2030-06-30 or 2030-06-30T12:00Z, found {text!r}") from None
    return given if given.tzinfo else given.replace(tzinfo=UTC)


def state_options(command: Command) -> Command:
    """`--state` and `--database`, which every command of the service takes."""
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
