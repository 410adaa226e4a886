"""`slicecheck replay`: bring a saved breach about again."""

from pathlib import Path

import click

from slicecheck.report.attacks import attack_result, naming_mutant
from slicecheck.report.layouts import layouts
from slicecheck.report.model import report
from slicecheck.report.output import finish, progress, report_options
from slicecheck_attacks import replay, runner


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@report_options
def command(file: Path, output_format: str, output: Path | None) -> None:
    """Run a breach that `attack` saved, on the firmware as it is now. Exits with 1 while it still breaches.

    Like a target file, FILE can name code to run, so replay only files that you trust.

    \b
    Example:
      slicecheck replay slicecheck-replays/mine.random.memory.1a2b3c4d.json
    """
    saved, rig, attack = replay.load(file)
    progress(f"replaying: {saved.breach}")
    results = [attack_result(rig.target.name, result) for result in runner.run(rig, [attack])]
    finish(naming_mutant(report("replay", results, layouts(rig.target)), saved.mutant), output_format, output)
