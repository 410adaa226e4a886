"""Fixtures for users' own tests; docs/ci.md describes them.

pytest loads this wherever slicecheck is installed, so the harness, and the hook that gives verdicts, are
loaded only once a test asks for them. What is here must load in any pytest.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from slicecheck.pytest_harness import Case, Rigs
    from slicecheck.report.model import Result
    from slicecheck_attacks.agents import Agents
    from slicecheck_attacks.rig import Booted, Rig
    from slicecheck_attacks.session import Session

OLDEST_PYTEST = 8
ATTACKS = "slicecheck_attacks"


class Breached(pytest.fail.Exception):  # type: ignore[name-defined,misc]
    """Something crossed a boundary."""


class Inconclusive(pytest.fail.Exception):  # type: ignore[name-defined,misc]
    """Nothing was shown either way."""


class _Skips:
    """Fails a run whose attacks all skipped. It goes by the reports, which xdist passes on."""

    def __init__(self) -> None:
        self._ran = self._skipped = False

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if ATTACKS in report.keywords:
            skipped = report.skipped and not hasattr(report, "wasxfail")
            self._skipped |= skipped
            self._ran |= report.when == "call" and not skipped

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._skipped and not self._ran and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._skipped and not self._ran:
            terminalreporter.write_line("slicecheck: every attack was skipped, which is not a pass", red=True)


def pytest_itemcollected(item: pytest.Item) -> None:
    if {"slicecheck_attack", "slicecheck_session"} & set(getattr(item, "fixturenames", ())):
        item.keywords[ATTACKS] = True


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("slicecheck")
    group.addoption(
        "--slicecheck-target",
        action="append",
        default=[],
        metavar="TARGET",
        help="A built-in name or target file, for tests whose marker names none. Repeatable.",
    )
    group.addoption("--slicecheck-mutant", metavar="NAME|PATCH", help="Weaken the firmware with this first.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "slicecheck(*targets, only=(), mutant=None): what the slicecheck_ fixtures boot and run"
    )
    config.pluginmanager.register(_Skips())


def _require_the_harness() -> None:
    if int(pytest.__version__.partition(".")[0]) < OLDEST_PYTEST:
        raise Inconclusive(f"this test needs pytest {OLDEST_PYTEST} or later", pytrace=False)
    from slicecheck.extras import install_advice, missing_modules

    if missing_modules("attacks"):
        raise Inconclusive(f"this test needs the extra `attacks`: {install_advice('attacks')}", pytrace=False)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "_slicecheck_case" not in metafunc.fixturenames:
        return
    try:
        _require_the_harness()
        from slicecheck.pytest_harness import cases

        found = cases(metafunc)
    except Inconclusive as problem:
        # An error of this test alone. No parameters would be a skip, and raising would stop every test.
        metafunc.parametrize("_slicecheck_case", [problem], ids=["unusable"], indirect=True)
    else:
        metafunc.parametrize("_slicecheck_case", found, ids=str, indirect=True)


@pytest.fixture
def _slicecheck_case(request: pytest.FixtureRequest) -> object:
    if isinstance(request.param, Inconclusive):
        raise request.param
    return request.param


@pytest.fixture(scope="session")
def _slicecheck_rigs(pytestconfig: pytest.Config) -> Rigs:
    _require_the_harness()
    from slicecheck import pytest_harness

    # Every other fixture rests on this one.
    if not pytestconfig.pluginmanager.is_registered(pytest_harness):
        pytestconfig.pluginmanager.register(pytest_harness)
    return pytest_harness.Rigs()


@pytest.fixture
def slicecheck_rig(_slicecheck_case: Case, _slicecheck_rigs: Rigs) -> Rig:
    """The target with its firmware built, from which a test can boot machines of its own."""
    return _slicecheck_rigs.of(_slicecheck_case)


@pytest.fixture
def slicecheck_machine(slicecheck_rig: Rig) -> Iterator[Booted]:
    """The target, newly booted, with an agent in every domain."""
    from slicecheck.pytest_harness import inconclusive_on_error

    with inconclusive_on_error():
        booted = slicecheck_rig.boot()
    with booted:
        yield booted


@pytest.fixture
def slicecheck_agents(slicecheck_machine: Booted) -> Agents:
    """That machine's agents."""
    return slicecheck_machine.agents


@pytest.fixture
def slicecheck_session(
    request: pytest.FixtureRequest, slicecheck_rig: Rig, slicecheck_machine: Booted
) -> Iterator[Session]:
    """What an attack works with. The test passes only if it attempts something, and all is contained."""
    from slicecheck.pytest_harness import watched_session

    yield from watched_session(request.node, slicecheck_rig, slicecheck_machine)


@pytest.fixture
def slicecheck_attack(_slicecheck_case: Case, slicecheck_rig: Rig) -> Result:
    """Repeats the test for each attack, and is its result. The body runs only if it was contained."""
    from slicecheck.pytest_harness import run_attack

    return run_attack(slicecheck_rig, _slicecheck_case)
