"""`slicecheck gate`: run everything that one file lists, for one report and one exit code."""

import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import click

from slicecheck import processes
from slicecheck.exits import UsageError
from slicecheck.gate import changes, jobs, starter
from slicecheck.gate import file as gate_file
from slicecheck.gate.judge import judge
from slicecheck.report import merge
from slicecheck.report.output import FORMATS, finish, progress, report_options
from slicecheck_sdk.whole_files import write_whole
from slicecheck_verifier.workers import usable_cores

# Each job spreads over the cores by itself, and a starved emulator times out.
AT_ONCE = min(max(usable_cores(), 2), 4)


def _further_report(text: str) -> tuple[str, Path]:
    name, _, file = text.partition("=")
    if name not in FORMATS or not file:
        raise ValueError(f"expected FORMAT=FILE with one of {', '.join(FORMATS)}, found {text!r}")
    if file == "-":
        raise ValueError("for standard output, use --format")
    path = Path(file)
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(
            f"{path} is a folder" if path.is_dir() else f"the folder {path.parent} does not exist"
        )
    return name, path


def _spare(inputs: Iterable[Path], outputs: list[Path]) -> None:
    written = {os.path.realpath(output) for output in outputs}
    if len(written) < len(outputs):
        raise UsageError("two reports would go to the same file")
    for path in inputs if outputs else ():
        if os.path.realpath(path) in written:
            raise UsageError(f"a report would overwrite {path}, which this gate also uses")


@click.command()
@click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--init",
    "targets",
    metavar="TARGET",
    multiple=True,
    help="Attack this target, and write a new FILE that pins every attack that ran. Repeatable.",
)
@click.option("--only", metavar="GLOB", multiple=True, help="With --init: gate on these attacks. Repeatable.")
@click.option("--mutants", is_flag=True, help="With --init: gate on the targets' mutants too.")
@click.option(
    "--compare",
    metavar="REPORT",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Show what changed since this JSON report.",
)
@click.option(
    "--report",
    "further",
    metavar="FORMAT=FILE",
    type=_further_report,
    multiple=True,
    help="Also write the report in this format. Repeatable.",
)
@click.option(
    "--jobs",
    "at_once",
    type=click.IntRange(1),
    default=AT_ONCE,
    show_default=True,
    metavar="N",
    help="How many checks run at once.",
)
@report_options
def command(
    file: Path | None,
    targets: tuple[str, ...],
    only: tuple[str, ...],
    mutants: bool,
    compare: Path | None,
    further: tuple[tuple[str, Path], ...],
    at_once: int,
    output_format: str,
    output: Path | None,
) -> None:
    """Run the attacks, evidence checks and scans that FILE lists.

    FILE is slicecheck.toml, or pyproject.toml with a [tool.slicecheck] table.

    \b
    Example:
      slicecheck gate --init opensbi-domains
      slicecheck gate --report junit=junit.xml --report html=report.html
      slicecheck gate --compare last-release.json
    """
    if targets:
        path = file or gate_file.NAME
        gate = starter.draft(path, targets, only, mutants)
    elif only or mutants:
        raise UsageError("--only and --mutants go with --init; otherwise the gate file says what runs")
    else:
        path = file or gate_file.find()
        gate = gate_file.load(path)
    earlier = merge.read(compare) if compare else None
    outputs = [*filter(None, [output]), *(destination for _, destination in further)]
    _spare([path, *filter(None, [compare]), *jobs.inputs(gate, path.parent)], outputs)

    planned = jobs.plan(gate, path.parent)
    commands = [processes.Command(str(job), job.arguments(), job.place) for job in planned]
    ended = processes.run(commands, path.parent, at_once, gate.timeout_seconds, progress)
    outcomes = dict(zip(planned, ended, strict=True))
    report = judge(gate, path, outcomes, datetime.now(UTC).date())
    if earlier:
        report = changes.compared(report, earlier)
    if targets:
        if text := starter.text(outcomes):
            write_whole(path, text)
        progress(f"wrote {path}" if text else f"{path} was not written, since a check ran nothing to pin")
    for name, destination in further:
        with suppress(click.exceptions.Exit):
            finish(report, name, destination)
    finish(report, output_format, output)
