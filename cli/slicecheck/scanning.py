"""Takes files through the scanner: link or separate them, scope them, scan them, and bring in other tools."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from slicecheck.report.output import progress, throttled
from slicecheck_scan import manifest as manifests
from slicecheck_scan import manifest_trace
from slicecheck_scan.errors import ScanError
from slicecheck_scan.findings import Scan, Scope
from slicecheck_scan.interop import ghidra, kasper
from slicecheck_scan.load import Loaded, elf, load
from slicecheck_scan.load.image import blaming
from slicecheck_scan.manifest import Entries, Manifest
from slicecheck_scan.manifest_scope import Functions, not_named_by, scopes
from slicecheck_scan.scan import scan


@dataclass(frozen=True)
class Request:
    manifest: Manifest = manifests.EMPTY
    entries: tuple[str, ...] = ()
    functions: Path | None = None
    scope: Scope = field(default_factory=Scope)
    ghidra: Path | None = None
    kasper: Path | None = None
    btf_base: Path | None = None


@dataclass
class Scanned:
    """One program: an executable, or all the relocatable files."""

    files: list[Path]
    loaded: Loaded
    scan: Scan
    notes: list[str]
    doubts: list[tuple[str, str]]
    """Why it cannot be called clean, apart from gaps: each an id and a message."""

    @property
    def name(self) -> str:
        return "+".join(sorted(path.name.removesuffix(".xz") for path in self.files))


def _programs(paths: Sequence[Path]) -> list[list[Path]]:
    relocatable: list[Path] = []
    executables = []
    for path in {path.resolve(): path for path in paths}.values():
        with blaming(path):
            if elf.parse(path, elf.read_bytes(path)).type == elf.ET_REL:
                relocatable.append(path)
            else:
                executables.append([path])
    return [files for files in (relocatable, *executables) if files]


def _listed(path: Path, programs: list[Loaded]) -> tuple[list[str], list[str], list[tuple[str, str]]]:
    """The entries that a list of functions gives, with notes and doubts."""
    listed = manifest_trace.read(path)
    doubts = [("lost-events", f"{path} may lack functions: {listed.incomplete}")] if listed.incomplete else []
    if not listed.traced:
        return listed.names, [], doubts
    indexes = [Functions(loaded) for loaded in programs]
    present = [name for name in listed.names if any(index.find(name) for index in indexes)]
    if not present:
        raise ScanError(f"none of the functions in {path} is in the files given")
    return present, [f"{len(present)} of {len(listed.names)} traced functions are in the files given"], doubts


def _scan(files: list[Path], loaded: Loaded, scope: Scope, request: Request) -> Scanned:
    notes, say = list(loaded.notes), throttled()
    if scope.entries == ():
        nothing = Scan([], [], [], [], len(loaded.program.functions), [], 0, 0)
        return Scanned(files, loaded, nothing, notes, [])
    if request.ghidra:
        progress(f"running Ghidra on {', '.join(map(str, files))}")
        added, targets = ghidra.recover(request.ghidra, loaded, files)
        scope = replace(scope, indirect_targets=targets)
        notes.append(f"Ghidra added {added} functions and the targets of {len(targets)} indirect branches")
    found = scan(loaded.program, scope, lambda done, total: say(f"[{done}/{total}] scanning {files[0].name}"))
    return Scanned(files, loaded, found, notes, [])


def _add_kasper(scanned: Scanned, log: kasper.Log) -> None:
    merged = kasper.merge(scanned.scan, log, scanned.loaded.source_line)
    scanned.scan = merged.scan
    scanned.notes.append(
        f"Kasper's {len(log.reports)} reports confirm {merged.confirmed} findings and add {merged.added}; "
        f"{merged.elsewhere} are outside the stub"
    )
    if log.unreadable:
        scanned.doubts.append(
            ("kasper-log", f"{log.unreadable} of Kasper's reports are cut short or garbled")
        )


def run(paths: Sequence[Path], request: Request) -> list[Scanned]:
    """Everything that the user supplied is checked before the first scan starts."""
    if request.ghidra:
        ghidra.check(request.ghidra)
    log = kasper.read(request.kasper) if request.kasper else None
    groups = _programs(paths)
    programs = [load(files, request.btf_base) for files in groups]
    listed, notes, doubts = _listed(request.functions, programs) if request.functions else ([], [], [])
    manifest = request.manifest
    if names := (*request.entries, *not_named_by(manifest, listed, programs)):
        manifest = msgspec.structs.replace(manifest, entries=(*manifest.entries, Entries(names)))
    results = []
    for files, loaded, scope in zip(groups, programs, scopes(programs, manifest, request.scope), strict=True):
        scanned = _scan(files, loaded, scope, request)
        scanned.notes += notes
        scanned.doubts += doubts
        if log:
            _add_kasper(scanned, log)
        results.append(scanned)
    return results
