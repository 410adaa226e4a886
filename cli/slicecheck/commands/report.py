"""`slicecheck report`: merge JSON reports, and write them in any format."""

from importlib import resources
from pathlib import Path

import click

from slicecheck.report.merge import merge, read
from slicecheck.report.output import finish, report_options


def _print_schema(context: click.Context, _option: click.Parameter, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        click.echo(resources.files("slicecheck.report").joinpath("report.schema.json").read_bytes(), nl=False)
        context.exit()


@click.command()
@click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
)
@click.option(
    "--schema",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_schema,
    help="Print the JSON Schema of a report, and exit.",
)
@report_options
def command(files: tuple[Path, ...], output_format: str, output: Path | None) -> None:
    """Merge reports that were written with --format json, and exit with the code of the whole.

    A missing shard, or a report in which nothing ran, keeps the whole from passing.

    \b
    Example:
      slicecheck report shard-1.json shard-2.json
      slicecheck report gate.json --format junit --output junit.xml
    """
    parts = [read(file) for file in {file.resolve(): file for file in files}.values()]
    commands = {part.command for part in parts}
    finish(merge(commands.pop() if len(commands) == 1 else "report", parts), output_format, output)
