"""`--format` and `--output`, which every checking command takes."""

import functools
import itertools
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NoReturn, TypeVar, cast

import click
import msgspec

from slicecheck import exits
from slicecheck.report import text
from slicecheck.report.model import Report

Command = TypeVar("Command", bound=Callable[..., object])

PROGRESS_SECONDS = 2
INDENTED_RESULTS = 1000
LINES_PER_WRITE = 1000


def _json_lines(report: Report) -> Iterator[str]:
    """Unlike msgspec, `json` escapes every control character and takes file names that are not UTF-8."""
    count = len(report.results)
    if count <= INDENTED_RESULTS:
        yield json.dumps(msgspec.to_builtins(report), indent=2)
        return
    outline = json.dumps(msgspec.to_builtins(msgspec.structs.replace(report, results=[])), indent=2)
    before, _, after = outline.partition('"results": []')
    yield before + '"results": ['
    for number, result in enumerate(report.results, 1):
        yield f"    {json.dumps(msgspec.to_builtins(result))}{',' if number < count else ''}"
    yield "  ]" + after


# Each yields lines, so that a large report is never in memory as a whole.
RENDERERS: dict[str, Callable[[Report], Iterator[str]]] = {"text": text.lines, "json": _json_lines}


def _destination(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    if path == Path("-"):
        return None
    # Found out now, not after a long run whose results would be lost.
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"the folder {path.parent} does not exist")
    return path


def _spare_the_inputs() -> None:
    parameters = click.get_current_context().params
    output = parameters["output"]
    if output is None or not output.is_file():
        return
    for name, value in parameters.items():
        for given in value if isinstance(value, tuple) else (value,):
            with suppress(OSError):  # Most arguments are not files.
                if name != "output" and isinstance(given, str | Path) and output.samefile(given):
                    raise exits.UsageError(f"--output would overwrite {given}, which this command also uses")


def report_options(command: Command) -> Command:
    """Adds the parameters `output_format` and `output`."""
    formats = click.option(
        "--format", "output_format", type=click.Choice(list(RENDERERS)), default="text", show_default=True
    )
    output = click.option(
        "--output",
        type=click.Path(dir_okay=False, writable=True, allow_dash=True, path_type=Path),
        callback=_destination,
        help="Write the report to this file.",
    )

    @functools.wraps(command)
    def guarded(**parameters: object) -> object:
        _spare_the_inputs()
        return command(**parameters)

    return formats(output(cast(Command, guarded)))


def finish(report: Report, output_format: str, output: Path | None) -> NoReturn:
    """Write the report and exit with its code."""
    lines = RENDERERS[output_format](report)
    with output.open("w", encoding="utf-8") if output else nullcontext() as file:
        while some := list(itertools.islice(lines, LINES_PER_WRITE)):
            click.echo("\n".join(some), file, color=False if output or os.environ.get("NO_COLOR") else None)
    raise click.exceptions.Exit(exits.for_status(report.status))


def progress(line: str) -> None:
    click.echo(text.printable(line), err=True)


def throttled() -> Callable[[str], None]:
    """Like `progress`, but a quick run stays quiet and a long one speaks now and then."""
    last = time.monotonic()

    def say(line: str) -> None:
        nonlocal last
        if time.monotonic() - last >= PROGRESS_SECONDS:
            last = time.monotonic()
            progress(line)

    return say


def ticker(total: int) -> Callable[[str], None]:
    """Call it after each of `total` steps."""
    counter, say = itertools.count(1), throttled()
    return lambda step: say(f"[{next(counter)}/{total}] {step}")
