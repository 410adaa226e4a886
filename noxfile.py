"""The project's jobs. `./run NAME` prepares .venv and runs the session NAME in it."""

import os
import sys
import time
import tomllib
from pathlib import Path

import nox
from nox.command import CommandFailed

from slicecheck.matrix import Target, add_sessions, built_in_targets
from slicecheck_attacks import target as target_files

nox.options.default_venv_backend = "none"
nox.options.sessions = ["test"]
nox.options.error_on_missing_interpreters = True

# The tools beside this interpreter, whatever else is on PATH.
TOOLS = Path(sys.executable).parent
NOX = [TOOLS / "nox", "--session"]
CHECKS = {
    "ruff check": [TOOLS / "ruff", "check"],
    "ruff format": [TOOLS / "ruff", "format", "--check"],
    "mypy": [TOOLS / "mypy"],
    "import layers": [TOOLS / "lint-imports"],
    "pytest": [TOOLS / "pytest", "--numprocesses=auto"],
    "guest": [*NOX, "guest"],
    "matrix": [*NOX, "matrix", "--", "--reports=slicecheck-reports/matrix"],
    "mutants": [*NOX, "mutants", "--", "--reports=slicecheck-reports/mutants"],
}
LIBRARY_TESTS = (
    *("tests/verifier", "tests/scan", "tests/service"),
    *(f"tests/cli/test_{name}.py" for name in ("help", "main", "report", "report_formats")),
    "tests/attacks/test_bad_input.py",
)

# OpenSBI confines these calls to a domain's own harts, and no configuration changes that.
FIXED_IN_OPENSBI = ("ipi.firmware-call", "ipi.firmware-fence", "lifecycle.firmware-stop-core")
LOOSE_BREACHES = (
    *("dma.aplic", "dma.fw-cfg", "dma.iommu-registers", "dma.virtio", "ipi.foreign-msi", "ipi.foreign-sswi"),
    *("mmio.foreign-load", "mmio.foreign-store", "mmio.pci-config", "mmio.power-off", "mmio.reset"),
    *("pmp.firmware-buffer", "pmp.firmware-buffer-wrap", "pmp.rewrite", "pmp.straddle", "pmp.unassigned"),
    "random.memory",
)


def without_source(name: str) -> str:
    """A named skip for a user who lacks the firmware's source. In CI the target runs, and fails."""
    target = target_files.load(name)
    firmware = target.file.firmware
    if os.environ.get("CI") == "true" or target.locate(str(firmware.source)).is_dir():
        return ""
    return f"its source is missing: {firmware.obtain}"


# Every built-in target and every family is in the matrix. A line here says what more is expected.
add_sessions(
    *built_in_targets(
        Target("core-slicing", least_contained=81, least_caught=94, unproven=()),
        Target("bareslice", least_contained=97, least_caught=113, unproven=()),
        Target("core-gapping", least_contained=90, least_caught=76, unproven=()),
        Target("quarantine", least_contained=53, least_caught=59, unproven=()),
        Target("twinvisor", least_contained=62, least_caught=65, unproven=()),
        Target("opensbi-domains", least_contained=37, least_caught=16, unproven=FIXED_IN_OPENSBI),
        Target("opensbi-domains-loose", least_contained=20, breached=LOOSE_BREACHES),
        Target("tf-a", least_contained=7, least_caught=3, unproven=(), skip=without_source("tf-a")),
        Target(
            "bareslice-fvp", skip="only Arm supplies the FVP; tests/attacks/test_fvp.py tries it if present"
        ),
    )
)


def run_stages(session: nox.Session, stages: dict[str, list[Path | str]]) -> None:
    """Run every stage even after one fails, so that one run shows every fault."""
    lines, failed = [], []
    for name, command in stages.items():
        start = time.monotonic()
        try:
            session.run(*command)
        except CommandFailed:
            failed.append(name)
        lines.append(f"{name:16}{time.monotonic() - start:7.1f} s  {'FAILED' if name in failed else 'ok'}")
    for line in lines:
        session.log(line)
    if failed:
        session.error(f"failed: {', '.join(failed)}")


@nox.session
def test(session: nox.Session) -> None:
    """Lint, types, import layers, tests, the matrix and the mutants. With arguments, pytest alone."""
    run_stages(session, {"pytest": [*CHECKS["pytest"], *session.posargs]} if session.posargs else CHECKS)


def try_libraries(session: nox.Session, *pins: str) -> None:
    """The demo, and the tests that lean on the libraries. With arguments, pytest on those instead."""
    session.install("--editable", ".[dev]", *pins)
    session.run("pip", "check")
    session.run("ln", "-sf", TOOLS / "arc", session.bin, external=True)
    session.run("slicecheck", "demo")
    session.run("pytest", *(session.posargs or LIBRARY_TESTS))


@nox.session(venv_backend="venv", python="3.11")
def oldest(session: nox.Session) -> None:
    """Try the lowest version of every library that pyproject.toml admits, on the oldest Python."""
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    extras = [
        line for name in ("attacks", "scan", "server") for line in project["optional-dependencies"][name]
    ]
    try_libraries(session, *(line.replace(">=", "==") for line in project["dependencies"] + extras))


@nox.session(venv_backend="venv", python="3.13")
def newest(session: nox.Session) -> None:
    """Try the newest version of every library that pyproject.toml admits."""
    try_libraries(session)


@nox.session
@nox.parametrize("version", ["3.11", "3.13"])
@nox.parametrize("source", ["wheel", "sdist", "git"])
def installs(session: nox.Session, source: str, version: str) -> None:
    """Install read-only, not as root and under a path with a space, and run the demo."""
    session.run(sys.executable, "release/installs.py", source, version)


@nox.session(venv_backend="venv")
def release(session: nox.Session) -> None:
    """Build the sdist and the wheel in dist/, and check them. It uploads nothing."""
    session.install("build", "hatchling", "twine")
    session.run("python", "release/packages.py")


@nox.session(venv_backend="venv")
def guest(session: nox.Session) -> None:
    """The SDK as a guest installs it: with nothing but the cryptography that Debian 13 ships."""
    session.install("--no-deps", ".")
    session.install("cryptography==43.0.0")
    session.run("slicecheck-guest", "--help", silent=True)
    python = {"SLICECHECK_GUEST_PYTHON": str(Path(session.bin, "python"))}
    session.run(TOOLS / "pytest", "tests/sdk", "-k", "exit_code", env=python, external=True)


@nox.session
def mutation(session: nox.Session) -> None:
    """Mutate the verifier's trust core and the verdict code. Fails if a new mutant survives the tests."""
    session.run(sys.executable, "tests/mutation/run.py", *session.posargs)


@nox.session(venv_backend="venv")
def fuzz(session: nox.Session) -> None:
    """Fuzz every parser, or those named. docs/limits.md lists them."""
    session.install("-e", ".[all]", "atheris")
    session.run("python", "-m", "fuzz", *session.posargs, env={"PYTHONPATH": "tests"})


@nox.session
def demo(session: nox.Session) -> None:
    """Attest a slice, verify it and attack it."""
    session.run(TOOLS / "slicecheck", "demo", *session.posargs)


@nox.session
def linux(session: nox.Session) -> None:
    """Boot Linux in a slice, which attests and opens a LUKS volume. With CI=true, a skip is a failure."""
    session.run(TOOLS / "pytest", "tests/linux", "-v", "-s", *session.posargs, env={"CI": "true"})


@nox.session
def bench(session: nox.Session) -> None:
    """Run each benchmarks/*.py, or those named. A file whose name starts with _ is shared code."""
    scripts = {path.stem: path for path in sorted(Path("benchmarks").glob("[!_]*.py"))}
    names = [Path(argument).stem for argument in session.posargs] or list(scripts)
    if not names or not scripts.keys() >= set(names):
        session.error(f"no such benchmark; there are: {', '.join(scripts) or 'none'}")
    run_stages(session, {name: [sys.executable, scripts[name]] for name in names})
