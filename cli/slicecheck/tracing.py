"""`attack --trace`: saves the residual stub for the scanner."""

from dataclasses import replace
from pathlib import Path

import msgspec

from slicecheck.exits import UsageError
from slicecheck.report.model import Report, Result, report
from slicecheck_attacks.rig import Rig
from slicecheck_attacks.stub_trace import MAGIC, StubTrace
from slicecheck_attacks.target import Target
from slicecheck_sdk.whole_files import write_whole


def check(path: Path, target: Target, output: Path | None) -> None:
    """Found out now, not after a long run."""
    if not target.file.machine.is_qemu:
        raise UsageError(f"--trace needs QEMU, and {target.name} runs on another machine")
    if output and output.resolve() == path.resolve():
        raise UsageError("--output and --trace name the same file")
    if not path.parent.is_dir():
        raise UsageError(f"the folder {path.parent} does not exist")
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(MAGIC)) not in (b"", MAGIC.encode()):
                raise UsageError(f"{path} exists and is not a trace, so it is left as it is")


def traced(rig: Rig) -> Rig:
    return replace(rig, stub_trace=StubTrace(rig.symbols))


def save(stub: StubTrace, path: Path, whole: Report) -> Report:
    """Writes the file, and gives the report with what it holds."""
    stub.unfinished = [r.id for r in whole.results if r.details.get("verdict") == "inconclusive"]
    subject = whole.results[0].subject
    write_whole(path, stub.text())
    details = whole.details | {
        "stubs": {subject: {"ran": stub.ran, "functions": stub.total}},
        "notes": [f"residual stub: {stub.summary}; they are listed in {path}"],
    }
    if not stub.doubt:
        return msgspec.structs.replace(whole, details=details)
    message = f"{path} may lack functions: {stub.doubt}"
    doubt = Result("trace", subject, "inconclusive", message, {}, "report")
    return report(whole.command, [*whole.results, doubt], details)
