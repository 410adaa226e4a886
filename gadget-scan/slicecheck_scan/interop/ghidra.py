"""Has Ghidra recover functions and indirect branches' targets. Never run against the real tool."""

import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from slicecheck_scan.errors import ScanError
from slicecheck_scan.load import Loaded, elf
from slicecheck_scan.load.symbols import Extents
from slicecheck_scan.program import Symbol

SCRIPT = Path(__file__).with_name("ghidra_script.py")
TIMEOUT_SECONDS = 3600
QUOTED_LENGTH = 300

Place = tuple[str, int]


class _Branch(msgspec.Struct):
    at: Place
    targets: list[Place]


class _Export(msgspec.Struct):
    version: Literal[1]
    functions: list[Place]
    branches: list[_Branch]


class Recovered(NamedTuple):
    functions: int
    """How many were new to us."""
    indirect_targets: dict[int, tuple[int, ...]]


def check(installation: Path) -> None:
    if not (installation / "Ghidra" / "application.properties").is_file():
        raise ScanError(
            f"{installation} is not a Ghidra installation: it has no Ghidra/application.properties"
        )
    if importlib.util.find_spec("pyghidra") is None:
        raise ScanError("running Ghidra needs its launcher: pip install pyghidra")


def _export(installation: Path, path: Path) -> _Export:
    """A failure is an OSError: nothing that the user gave is wrong, and nothing was decided."""
    with tempfile.TemporaryDirectory() as scratch:
        unpacked, output = Path(scratch, "input.elf"), Path(scratch, "export.json")
        unpacked.write_bytes(elf.read_bytes(path))
        # -P keeps this file from being imported as Ghidra's package of the same name.
        command: list[str | Path] = [sys.executable, "-P", SCRIPT, installation.resolve(), unpacked, output]
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired as error:
            raise TimeoutError(f"Ghidra took more than {TIMEOUT_SECONDS} s over {path}") from error
        if done.returncode or not output.is_file():
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it gave no reason"
            raise ChildProcessError(f"Ghidra failed on {path}: {said[:QUOTED_LENGTH]}")
        return msgspec.json.decode(output.read_bytes(), type=_Export)


def _code_sections(loaded: Loaded, path: Path) -> dict[str, range]:
    found: dict[str, list[range]] = {}
    for section in loaded.program.sections:
        if section.executable and (location := loaded.locate(section.address)).file == path:
            found.setdefault(location.section, []).append(
                range(section.address, section.address + section.size)
            )
    return {name: spans[0] for name, spans in found.items() if len(spans) == 1}


def recover(installation: Path, loaded: Loaded, paths: Sequence[Path]) -> Recovered:
    """Adds the functions that it finds to the program, unless symbols already name them all."""
    program = loaded.program
    known = Extents(program.functions.values())
    before = len(program.functions)
    targets = {}
    for path in paths:
        export, sections = _export(installation, path), _code_sections(loaded, path)

        def addresses(places: list[Place], sections: dict[str, range] = sections) -> list[int]:
            return [sections[name][at] for name, at in places if 0 <= at < len(sections.get(name, ()))]

        for address in () if program.has_symbols else addresses(export.functions):
            if address not in known and address not in program.stubs:
                name = f"sub_{loaded.locate(address).address:x}"
                program.functions.setdefault(address, Symbol(name, address, 0))
        for branch in export.branches:
            found = addresses([branch.at, *branch.targets])
            if len(found) == 1 + len(branch.targets) > 1:
                targets[found[0]] = tuple(found[1:])
    program.functions = dict(sorted(program.functions.items()))
    return Recovered(len(program.functions) - before, targets)
