"""Registers the sessions. The first to start runs every selected job at once; each then gives its verdict."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import nox
import nox.registry

from slicecheck import exits
from slicecheck.matrix import plan, run
from slicecheck.matrix.plan import Job, Target
from slicecheck.report import text
from slicecheck.report.escaping import printable
from slicecheck.report.model import Result, report
from slicecheck_attacks import target as target_files
from slicecheck_attacks.errors import HarnessError

SUMMARY = "matrix-report"
FAULTS = (HarnessError, exits.UsageError, OSError)


def built_in_targets(*expected: Target) -> list[Target]:
    """Those given, and every other built-in target."""
    named = {target.name for target in expected}
    return [*expected, *(Target(name) for name in target_files.built_in_names() if name not in named)]


def add_sessions(*targets: str | Path | Target) -> None:
    """Adds `matrix` and `mutants` to the noxfile. Paths start at its folder."""
    if SUMMARY in nox.registry.get():
        # nox would keep the later sessions, and the earlier targets would silently go unchecked.
        raise ValueError("call add_sessions once, with every target")
    state = _Matrix([each if isinstance(each, Target) else Target(str(each)) for each in targets])

    def matrix(session: nox.Session, target: str, family: str) -> None:
        """Run one family of attacks on one target."""
        state.conclude(session, "attack", target, family)

    def mutants(session: nox.Session, target: str) -> None:
        """Check that each of a target's mutants is caught."""
        state.conclude(session, "mutant", target, None)

    def summary(session: nox.Session) -> None:
        """Follows matrix and mutants by itself, with their report."""
        state.summarise(session)

    names = list(dict.fromkeys(target.name for target in state.targets))
    if not names:
        raise ValueError("add_sessions needs at least one target")
    cells = [(job.target.name, job.name) for job in state.jobs if job.check == "attack"]
    # A broken target still has a session, which fails. The noxfile's other sessions go on working.
    cells += [(name, "*") for name in state.broken]
    _register(matrix, ("target", "family"), cells)
    _register(mutants, ("target",), [(name,) for name in names])
    nox.session(name=SUMMARY, venv_backend="none", default=False)(summary)


def _register(function: Callable[..., None], names: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    parameters = [nox.param(*row, tags=row) for row in rows]
    nox.session(venv_backend="none")(nox.parametrize(list(names), parameters)(function))


def _belongs(job: Job, check: str, target: object, family: object) -> bool:
    return (job.check, job.target.name) == (check, target) and family in (None, job.name)


def _wrong(results: Sequence[Result]) -> list[Result]:
    return [result for result in results if result.status in ("fail", "inconclusive")]


def _queue_summary(session: nox.Session) -> None:
    try:
        session.notify(SUMMARY)
    except ValueError as error:
        # Each session would be alone in a process, and overwrite the others' report.
        raise exits.UsageError("leave out --parallel and --no-dependencies: this uses every core") from error


class _Matrix:
    def __init__(self, targets: list[Target]) -> None:
        self.targets = targets
        self.broken: dict[str, str] = {}
        self._outcome: run.Finished | str | None = None

    @cached_property
    def jobs(self) -> list[Job]:
        jobs = []
        for name, times in Counter(target.name for target in self.targets).items():
            try:
                if times > 1:
                    raise exits.UsageError(f"{name} is listed {times} times")
                jobs += plan.jobs_of(next(target for target in self.targets if target.name == name))
            except FAULTS as error:
                self.broken[name] = exits.for_error(error)[1]
        return jobs

    def _selected(self, session: nox.Session) -> list[Job]:
        # nox has no public way to ask which other sessions are to run.
        queued = [runner for runner, chosen in session._runner.manifest.list_all_sessions() if chosen]
        checks = {"matrix": "attack", "mutants": "mutant"}
        wanted = [
            (checks[runner.name], getattr(runner.func, "call_spec", {}))
            for runner in [session._runner, *queued]
            if runner.name in checks
        ]
        return [
            job
            for job in self.jobs
            if any(_belongs(job, check, cell.get("target"), cell.get("family")) for check, cell in wanted)
        ]

    def _finished(self, session: nox.Session) -> run.Finished:
        if self._outcome is None:
            try:
                options = run.Options.parse(session.posargs)
                options.discard_earlier_reports()
                for problem in self.broken.values():
                    raise exits.UsageError(problem)
                _queue_summary(session)
                selected = self._selected(session)
                self._outcome = run.perform(
                    options, selected, self.jobs, lambda line: session.log("%s", printable(line))
                )
            except FAULTS as error:
                self._outcome = printable(exits.for_error(error)[1])
        if isinstance(self._outcome, str):
            session.error(self._outcome)
        return self._outcome

    def conclude(self, session: nox.Session, check: str, target: str, family: str | None) -> None:
        finished = self._finished(session)
        if not any(_belongs(job, check, target, family) for job in self.jobs):
            session.skip("it lists no mutants")
        ids = {id for job in finished.jobs if _belongs(job, check, target, family) for id in job.ids}
        if not ids:
            session.skip("another shard runs it")
        results = [
            result
            for result in finished.report.results
            if (result.check, result.subject) == (check, target) and result.id in ids
        ]
        if wrong := _wrong(results):
            more = f" (and {len(wrong) - 1} more)" * (len(wrong) > 1)
            session.error(printable(f"{wrong[0].status}: {wrong[0].id}: {wrong[0].message}{more}"))
        if all(result.status == "skip" for result in results):
            session.skip(printable(results[0].message))

    def summarise(self, session: nox.Session) -> None:
        if not isinstance(self._outcome, run.Finished):
            session.error("there is nothing to report: run matrix or mutants")
        finished = self._outcome
        results = finished.report.results
        if wrong := _wrong(results):
            print(*text.lines(report("attack", wrong)), sep="\n", flush=True)
        counts = Counter(result.status for result in results)
        line = ", ".join(f"{count} {status}" for status, count in sorted(counts.items())) or "nothing ran"
        line = printable(f"{line}; the report is {finished.file}")
        if wrong or not (counts["pass"] or finished.partial):
            session.error(line)
        if not counts["pass"]:
            session.skip(line)
        session.log("%s", line)
