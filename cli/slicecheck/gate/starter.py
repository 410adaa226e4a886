"""A starting gate file, which pins every attack that ran."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from slicecheck.exits import UsageError
from slicecheck.gate.file import PYPROJECT, Gate
from slicecheck.gate.jobs import Job
from slicecheck.gate.judge import ran
from slicecheck.processes import Outcome
from slicecheck.report.model import Report
from slicecheck_sdk.literals import toml_literal

HEADING = """\
# Read by `slicecheck gate`. Paths are relative to this file.
# A pinned attack or mutant that no longer runs fails the gate.
version = 1
"""
FOOTER = """
# [[verify]]
# evidence = ["evidence/*.cbor"]
# policy = "policy.toml"
# nonce_file = "nonce.hex"

# [[scan]]
# files = ["build/firmware.elf"]
# entries = ["handle_trap"]

# [[waiver]]
# subject = "the target"
# id = "the attack"
# failures = ["each line that the report gives for it"]
# reason = "why that is acceptable"
# expires = YYYY-MM-DD
"""


def draft(path: Path, targets: Sequence[str], only: Sequence[str], mutants: bool) -> Gate:
    """The gate to run once, before anything is pinned."""
    if path.exists():
        raise UsageError(f"{path} exists, and may hold your edits: remove it or name another file")
    if path.name == PYPROJECT.name:
        raise UsageError(f"--init writes a file of its own, not {PYPROJECT}")
    if not path.parent.is_dir():
        raise UsageError(f"the folder {path.parent} does not exist")
    names = (os.path.relpath(name, path.parent) if Path(name).is_file() else name for name in targets)
    options = {"mutants": mutants} | ({"only": only} if only else {})
    tables = [{"target": name, **options} for name in dict.fromkeys(names)]
    try:
        return msgspec.convert({"version": 1, "attack": tables}, Gate)
    except msgspec.ValidationError:
        raise UsageError("--init and --only each need a name") from None


def _array(key: str, items: Sequence[str]) -> str:
    return f"{key} = [\n" + "".join(f"    {toml_literal(item)},\n" for item in items) + "]\n"


def text(outcomes: dict[Job, Outcome]) -> str | None:
    """None unless every job ran something: a file without its pins would guard nothing."""
    written = HEADING
    for job, outcome in outcomes.items():
        if not isinstance(outcome, Report) or not (names := sorted(ran(job, outcome))):
            return None
        if job.check == "mutant":
            written += "mutants = true\n" + _array("pinned_mutants", names)
            continue
        only = job.options["only"]
        written += f"\n[[attack]]\ntarget = {toml_literal(job.subject)}\n"
        written += _array("only", only) if isinstance(only, tuple) and only != ("*",) else ""
        written += _array("pinned", names)
    return written + FOOTER
