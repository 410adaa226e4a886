"""`--format`, `--output` and `--verbose`, which every checking command takes."""

import functools
import importlib
import itertools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TypeVar, cast

import click

from slicecheck import exits
from slicecheck.report.escaping import printable
from slicecheck.report.model import Report
from slicecheck_sdk.whole_files import writing

Command = TypeVar("Command", bound=Callable[..., object])

FORMATS = ("text", "json", "junit", "sarif", "markdown", "html")
SHORTENED = ("text", "markdown")
PROGRESS_SECONDS = 2
LINES_PER_WRITE = 1000


def render(report: Report, output_format: str, verbose: bool = False) -> Iterator[str]:
    """Lines, so that a large report is never in memory as a whole. Only this format's module is loaded."""
    lines: Callable[..., Iterator[str]] = importlib.import_module(f"slicecheck.report.{output_format}").lines
    return iter(lines(report, verbose) if output_format in SHORTENED else lines(report))


RENDERERS = {name: functools.partial(render, output_format=name) for name in FORMATS}


def is_verbose() -> bool:
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get(__name__))


def _note_verbose(context: click.Context, _option: click.Parameter, verbose: bool) -> None:
    context.meta[__name__] = verbose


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
        "--format", "output_format", type=click.Choice(FORMATS), default="text", show_default=True
    )
    output = click.option(
        "--output",
        type=click.Path(dir_okay=False, writable=True, allow_dash=True, path_type=Path),
        callback=_destination,
        help="Write the report to this file.",
    )
    verbose = click.option(
        "--verbose",
        is_flag=True,
        expose_value=False,
        callback=_note_verbose,
        help="List every pass and skip in text and Markdown.",
    )

    @functools.wraps(command)
    def guarded(**parameters: object) -> object:
        _spare_the_inputs()
        return command(**parameters)

    return formats(output(verbose(cast(Command, guarded))))


def _pages(lines: Iterator[str]) -> Iterator[str]:
    while some := list(itertools.islice(lines, LINES_PER_WRITE)):
        yield "\n".join(some)


def show(lines: Iterator[str]) -> None:
    """To standard output, many at a time, since each write is flushed."""
    for text in _pages(lines):
        click.echo(text, color=False if os.environ.get("NO_COLOR") else None)


def finish(report: Report, output_format: str, output: Path | None, verbose: bool = False) -> NoReturn:
    """Write the report and exit with its code."""
    lines = render(report, output_format, verbose or is_verbose())
    if output:
        with writing(output) as file:
            file.writelines(f"{click.unstyle(text)}\n".encode() for text in _pages(lines))
    else:
        show(lines)
    raise click.exceptions.Exit(exits.for_status(report.status))


def progress(line: str) -> None:
    click.echo(printable(line), err=True)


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
