"""The half of the pytest plugin that needs the harness."""

import shlex
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from slicecheck.pytest_plugin import Breached, Inconclusive
from slicecheck.report.attacks import attack_result
from slicecheck.report.escaping import printable
from slicecheck.report.model import Result
from slicecheck_attacks import catalogue, runner, user_attacks
from slicecheck_attacks import target as targets
from slicecheck_attacks.attack import Attack
from slicecheck_attacks.build import mutants
from slicecheck_attacks.errors import HarnessError, MachineError, TargetError
from slicecheck_attacks.rig import Booted, Rig
from slicecheck_attacks.session import Session
from slicecheck_attacks.target import Target
from slicecheck_attacks.verdict import Tally, Verdict

SESSION = pytest.StashKey[Session]()
JUDGED = pytest.StashKey[tuple[int, int]]()
"""How many of its breaches and doubts the test's verdict covered."""


@dataclass(frozen=True)
class Case:
    label: str
    target: Target
    mutant: str | None
    attack: Attack | None

    def __str__(self) -> str:
        return f"{self.label}-{self.attack.id}" if self.attack else self.label


@contextmanager
def inconclusive_on_error() -> Iterator[None]:
    try:
        yield
    except HarnessError as error:
        raise Inconclusive(printable(f"inconclusive: {error}"), pytrace=False) from None


def _from(folder: Path, name: str | Path, known: Sequence[str]) -> str:
    return str(name if name in known else folder / name)


def cases(metafunc: pytest.Metafunc) -> list[Case]:
    """A marker's paths start at pytest's root folder, and an option's where pytest was started."""
    config = metafunc.config
    markers = list(metafunc.definition.iter_markers("slicecheck"))  # the closest first
    settings = {key: value for marker in reversed(markers) for key, value in marker.kwargs.items()}
    marked = next((marker.args for marker in markers if marker.args), ())
    root, start = config.rootpath, config.invocation_params.dir
    names, folder = (marked, root) if marked else (config.getoption("slicecheck_target"), start)
    option = config.getoption("slicecheck_mutant")
    patch, patch_folder = (option, start) if option else (settings.get("mutant"), root)
    only = settings.get("only", ())
    found: list[Case] = []
    with inconclusive_on_error():
        if unknown := sorted(settings.keys() - {"only", "mutant"}):
            raise TargetError(f"the slicecheck marker takes only and mutant, not {unknown[0]}")
        if not names:
            raise TargetError('name a target: @pytest.mark.slicecheck("TARGET"), or --slicecheck-target')
        for name in names:
            target = targets.load(_from(folder, name, targets.built_in_names()))
            mutant = patch and _from(patch_folder, patch, [each.name for each in mutants.listed_by(target)])
            attacks: Sequence[Attack | None] = [None]
            if "slicecheck_attack" in metafunc.fixturenames:
                attacks = catalogue.select(
                    [only] if isinstance(only, str) else only, user_attacks.load(target)
                )
            found += [Case(str(name), target, mutant, attack) for attack in attacks]
    return found


class Rigs:
    """Builds each firmware once in a process. The build cache shares it between processes."""

    def __init__(self) -> None:
        self._built: dict[tuple[Path, str | None], Rig | HarnessError] = {}

    def of(self, case: Case) -> Rig:
        key = case.target.path, case.mutant
        if key not in self._built:
            try:
                mutant = mutants.find(case.target, case.mutant) if case.mutant else None
                self._built[key] = Rig.build(case.target, mutant)
            except HarnessError as error:
                self._built[key] = error
        with inconclusive_on_error():
            if isinstance(built := self._built[key], HarnessError):
                raise built
            return built


def run_attack(rig: Rig, case: Case) -> Result:
    with inconclusive_on_error():
        if case.attack is None:
            raise TargetError("name slicecheck_attack among the test's arguments")
        [result] = runner.run(rig, [case.attack])
    again = ["slicecheck", "attack", case.target.name, "--only", case.attack.id]
    again += ["--mutant", case.mutant] if case.mutant else []
    return attack_result(case.label, result, shlex.join(again))


def conclude(result: Result) -> None:
    """Returns only if the attack was contained."""
    __tracebackhide__ = True
    if result.status == "skip":
        pytest.skip(printable(result.message))
    if result.status == "fail":
        hints = [f"{key}: {result.details[key]}" for key in ("advice", "replay") if result.details.get(key)]
        raise Breached("\n".join(map(printable, [f"breached: {result.message}", *hints])), pytrace=False)
    if result.status != "pass":
        raise Inconclusive(printable(f"inconclusive: {result.message}"), pytrace=False)


def _object_to(tally: Tally, breaches_known: int = 0, doubts_known: int = 0) -> None:
    __tracebackhide__ = True
    for _, message in tally.breaches[breaches_known:]:
        raise Breached(printable(f"breached: {message}"), pytrace=False) from None
    for doubt in tally.doubts[doubts_known:]:
        raise Inconclusive(printable(f"inconclusive: {doubt}"), pytrace=False) from None


def watched_session(item: pytest.Item, rig: Rig, booted: Booted) -> Iterator[Session]:
    """It is left on the test, whose `funcargs` lack a fixture that was asked for by name."""
    session = item.stash[SESSION] = Session(rig, booted)
    item.stash[JUDGED] = 0, 0
    yield session
    del item.stash[SESSION]
    if session.booted is not booted:
        session.booted.close()
    # Other fixtures may have used it after the test's body.
    _object_to(session.tally, *item.stash[JUDGED])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, None]:
    """The verdict is given here, so that no test can forget to ask for it."""
    __tracebackhide__ = True
    fixtures = getattr(item, "funcargs", None) or {}
    if "slicecheck_attack" in fixtures:
        conclude(fixtures["slicecheck_attack"])
    try:
        yield
        if SESSION in item.stash:
            item.stash[SESSION].booted.machine.check_alive()
    except MachineError as error:
        if "_slicecheck_case" not in fixtures:
            raise
        raise Inconclusive(printable(f"inconclusive: {error}"), pytrace=False) from None
    finally:
        # What the session recorded counts, whatever the body caught or skipped.
        if session := item.stash.get(SESSION, None):
            item.stash[JUDGED] = len(session.tally.breaches), len(session.tally.doubts)
            _object_to(session.tally)
    if session and session.tally.verdict is not Verdict.CONTAINED:
        raise Inconclusive("inconclusive: the test attempted nothing", pytrace=False)
