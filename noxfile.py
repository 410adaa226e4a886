"""The project's jobs. `./run NAME` prepares .venv and runs the session NAME in it."""

import sys
import time
import tomllib
from pathlib import Path

import nox
from nox.command import CommandFailed

nox.options.default_venv_backend = "none"
nox.options.sessions = ["test"]

# The tools beside this interpreter, whatever else is on PATH.
TOOLS = Path(sys.executable).parent
CHECKS = {
    "ruff check": [TOOLS / "ruff", "check"],
    "ruff format": [TOOLS / "ruff", "format", "--check"],
    "mypy": [TOOLS / "mypy"],
    "import layers": [TOOLS / "lint-imports"],
    "pytest": [TOOLS / "pytest", "--numprocesses=auto"],
}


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
    """Lint, types, import layers and tests. With arguments, pytest alone."""
    run_stages(session, {"pytest": [*CHECKS["pytest"], *session.posargs]} if session.posargs else CHECKS)


@nox.session(venv_backend="venv")
def oldest(session: nox.Session) -> None:
    """The tests that decode evidence and keys, on the oldest libraries that we allow."""
    dependencies = tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]
    session.install("-e", ".", "pytest", "hypothesis", *(line.replace(">=", "==") for line in dependencies))
    names = ("cca", "conformance", "input_forms", "prototype", "public_reports", "slice_token")
    session.run("pytest", *(f"tests/verifier/test_{name}.py" for name in names))


@nox.session(venv_backend="venv")
def guest(session: nox.Session) -> None:
    """The SDK as a guest installs it: with nothing but the cryptography that Debian 13 ships."""
    session.install("--no-deps", ".")
    session.install("cryptography==43.0.0")
    session.run("slicecheck-guest", "--help", silent=True)
    python = {"SLICECHECK_GUEST_PYTHON": str(Path(session.bin, "python"))}
    session.run(TOOLS / "pytest", "tests/sdk", "-k", "exit_code", env=python, external=True)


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
