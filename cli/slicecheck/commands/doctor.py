"""`slicecheck doctor`: what is installed, and how to get the rest."""

import platform
from importlib.metadata import version
from pathlib import Path

import click

from slicecheck.extras import EXTRA_MODULES, install_advice, missing_modules
from slicecheck.report.model import Result, Status, report
from slicecheck.report.output import finish, report_options
from slicecheck_attacks import default_opensbi
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.machines import emulator

QEMUS = {"qemu": "qemu-system-riscv64", "qemu-arm": "qemu-system-aarch64", "qemu-x86": "qemu-system-x86_64"}


def _base() -> Result:
    found = f"slicecheck {version('slicecheck')} on Python {platform.python_version()}"
    return Result("verifier", "slicecheck", "pass", found)


def _extra(name: str) -> Result:
    if missing := missing_modules(name):
        message = f"this extra lacks {' and '.join(missing)}: {install_advice(name)}"
        return Result(name, "extra", "skip", message)
    return Result(name, "extra", "pass", f"this extra is installed ({', '.join(EXTRA_MODULES[name])})")


def _qemu(name: str, when_absent: Status) -> Result:
    program = QEMUS[name]
    try:
        found = emulator.find(program)
    except MachineError as error:
        return Result(name, program, when_absent, str(error))
    details: dict[str, object] = {"path": str(found.path), "version": found.version}
    return Result(name, program, "pass", f"QEMU {found.version} at {found.path}", details)


def _fvp() -> Result:
    """Only one target needs it, and nothing can install it."""
    from slicecheck_attacks.machines import fvp  # It needs the extra.

    try:
        path = fvp.find()
    except MachineError as error:
        return Result("fvp", fvp.PROGRAM, "skip", f"only bareslice-fvp needs it. {error}")
    return Result("fvp", fvp.PROGRAM, "pass", f"found at {path}; {fvp.UNTRIED}", {"path": str(path)})


def _opensbi(when_absent: Status) -> Result:
    path = default_opensbi.path()
    if path.is_file():
        return Result("opensbi", path.name, "pass", str(path), {"path": str(path)})
    message = f"the target opensbi-domains needs {path}: {default_opensbi.ADVICE}"
    return Result("opensbi", path.name, when_absent, message)


@click.command()
@report_options
def command(output_format: str, output: Path | None) -> None:
    """Say what is installed and how to get the rest.

    Exits with 3 when an installed part of slicecheck lacks a program or file that it needs.

    \b
    Example:
      slicecheck doctor
    """
    # Someone who only verifies evidence has no use for an emulator.
    attacks = not missing_modules("attacks")
    when_absent: Status = "inconclusive" if attacks else "skip"
    emulators = [_qemu(name, when_absent) for name in QEMUS] + ([_fvp()] if attacks else [])
    results = [_base(), *map(_extra, EXTRA_MODULES), *emulators, _opensbi(when_absent)]
    finish(report("doctor", results), output_format, output)
