"""One run of nox: its options, its share of the jobs and its report."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from slicecheck.exits import UsageError
from slicecheck.matrix import execute, plan
from slicecheck.matrix.plan import Job
from slicecheck.report.model import Report, report
from slicecheck.report.output import render
from slicecheck_sdk.whole_files import write_whole

RUN_VARIABLES = ("GITHUB_RUN_ID", "CI_PIPELINE_ID")
OUR_REPORT = re.compile(r"matrix(-\d+-of-\d+)?\.json")
OPTIONS = click.Command(
    "nox -s matrix --",
    params=[
        click.Option(["--shard"], default="1/1"),
        click.Option(["--run"]),
        click.Option(["--reports"], default="slicecheck-reports", type=click.Path(file_okay=False)),
    ],
    add_help_option=False,
)


@dataclass(frozen=True)
class Options:
    index: int
    count: int
    run: str
    reports: Path

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> "Options":
        try:
            given = OPTIONS.make_context(OPTIONS.name, list(arguments)).params
        except click.UsageError as error:
            raise UsageError(f"{error.format_message()} (there are --shard, --run and --reports)") from error
        shard = re.fullmatch(r"(\d{1,4})/(\d{1,4})", given["shard"])
        if not shard or not 1 <= int(shard[1]) <= int(shard[2]):
            raise UsageError(f"--shard takes I/N with I from 1 to N, such as 2/3, not {given['shard']}")
        run = given["run"] or next(filter(None, map(os.environ.get, RUN_VARIABLES)), "")
        if int(shard[2]) > 1 and not run:
            raise UsageError("--shard needs --run NAME, which every shard of this run and no other run has")
        return cls(int(shard[1]), int(shard[2]), run, Path(given["reports"]))

    @property
    def file(self) -> Path:
        return self.reports / f"matrix{f'-{self.index}-of-{self.count}' * (self.count > 1)}.json"

    def discard_earlier_reports(self) -> None:
        self.reports.mkdir(parents=True, exist_ok=True)
        for path in self.reports.iterdir():
            if OUR_REPORT.fullmatch(path.name):
                path.unlink(missing_ok=True)


@dataclass(frozen=True)
class Finished:
    jobs: list[Job]
    report: Report
    file: Path
    partial: bool
    """Whether some of a session's jobs were left out, or to other machines."""


def perform(
    options: Options, selected: Sequence[Job], every: Sequence[Job], progress: Callable[[str], None]
) -> Finished:
    mine = plan.share(selected, options.index, options.count)
    ran = execute.together(execute.run(mine, every, progress))
    details = dict(ran.details)
    checks = {job.check for job in selected}
    possible = sum(job.check in checks for job in every)
    if len(selected) < possible:
        details["notes"] = [f"only {len(selected)} of {possible} jobs were selected"]
    if options.count > 1:
        digest = plan.digest(selected, options.run)
        details["shard"] = {"index": options.index, "count": options.count, "plan": digest}
    whole = report("attack", ran.results, details)
    write_whole(options.file, "\n".join([*render(whole, "json"), ""]))
    return Finished(mine, whole, options.file, len(mine) < possible)
