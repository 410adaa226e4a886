"""Finds a manifest's names in programs, and so gives each its scope."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import filter as matching

from slicecheck_scan.errors import ScanError
from slicecheck_scan.findings import Entry, Scope
from slicecheck_scan.isa import ISAS
from slicecheck_scan.load import Loaded
from slicecheck_scan.manifest import Entries, Manifest
from slicecheck_scan.names import may_have_other_arguments, plain_name
from slicecheck_scan.program import IsaName

NAMES_SHOWN = 20


class Functions:
    """A program's functions by name. A name stands for every clone and namesake."""

    def __init__(self, loaded: Loaded) -> None:
        self.loaded = loaded
        self.by_name: dict[str, set[int]] = defaultdict(set)
        for address, symbol in loaded.program.functions.items():
            for name in (symbol.name, plain_name(symbol.name)):
                self.by_name[name].add(address)
        self.imports = {stub.name for stub in loaded.program.stubs.values() if stub.kind == "import"}

    def find(self, name: str) -> set[int]:
        if name in self.by_name:
            return self.by_name[name]
        if "*" in name:
            return {address for match in matching(self.by_name, name) for address in self.by_name[match]}
        if name.startswith("0x"):
            with suppress(ScanError):
                return {self.loaded.function_named(name).address}
        return {symbol.address for symbol in self.loaded.functions_named(name)}


def scopes(programs: Sequence[Loaded], manifest: Manifest, base: Scope) -> list[Scope]:
    """Each name must be in at least one of the programs."""
    indexes = [Functions(loaded) for loaded in programs]
    _require("entry", (name for entries in manifest.entries for name in entries.functions), indexes)
    imports = {name for index in indexes for name in index.imports}
    _require("boundary", (name for name in manifest.boundaries if name not in imports), indexes)
    return [_scope(index, manifest, base) for index in indexes]


def not_named_by(manifest: Manifest, names: Sequence[str], programs: Sequence[Loaded]) -> list[str]:
    """A list says only that a function ran, so it must not undo what a manifest says of its arguments."""
    indexes = [Functions(loaded) for loaded in programs] if names and manifest.entries else []

    def found(wanted: Iterable[str]) -> set[tuple[int, int]]:
        return {(n, at) for name in wanted for n, index in enumerate(indexes) for at in index.find(name)}

    named = found(name for entries in manifest.entries for name in entries.functions)
    return [name for name in names if not (places := found([name])) or not places <= named]


def _require(what: str, names: Iterable[str], indexes: list[Functions]) -> None:
    """Names all that are absent at once, since a manifest for another kernel lacks several."""
    absent = [name for name in names if not any(index.find(name) for index in indexes)]
    if not absent:
        return
    name, *others = absent
    if any(name in index.imports for index in indexes):
        advice = ": it is imported, so give the file that defines it too"
    elif not any(index.loaded.program.has_symbols for index in indexes):
        advice = ", which have no symbols: give its address, as 0xADDRESS"
    elif others:
        advice = f", nor are {len(others)} more: {', '.join(others[:NAMES_SHOWN])}"
    else:
        close = difflib.get_close_matches(name, [n for index in indexes for n in index.by_name], 1, 0.8)
        advice = f"; did you mean {close[0]}?" if close else ""
    raise ScanError(f"the {what} {name} is not a function of the files given{advice}")


def _arguments(entries: Entries, isa: IsaName) -> set[int] | None:
    if entries.arguments is None and entries.registers is None:
        return None
    known, where = [name.lower() for name in ISAS[isa].arguments], f"the entry {entries.functions[0]}"
    for number in entries.arguments or ():
        if number >= len(known):
            raise ScanError(
                f"{where} names argument {number}, but {isa} has 0 to {len(known) - 1} in registers"
            )
    for register in entries.registers or ():
        if register.lower() not in known:
            raise ScanError(f"{where} names {register}, but {isa}'s arguments are in {', '.join(known)}")
    return {*(entries.arguments or ()), *(known.index(name.lower()) for name in entries.registers or ())}


def _entries(index: Functions, manifest: Manifest) -> tuple[Entry, ...]:
    program = index.loaded.program
    controlled: dict[int, set[int] | None] = {}
    for entries in manifest.entries:
        for address in {address for name in entries.functions for address in index.find(name)}:
            arguments, before = _arguments(entries, program.isa), controlled.get(address, set())
            name = program.functions[address].name if address in program.functions else ""
            if arguments and may_have_other_arguments(name) and name not in entries.functions:
                arguments = None
            controlled[address] = None if arguments is None or before is None else arguments | before
    return tuple(
        Entry(address, None if arguments is None else tuple(sorted(arguments)))
        for address, arguments in sorted(controlled.items())
    )


def _scope(index: Functions, manifest: Manifest, base: Scope) -> Scope:
    entries = _entries(index, manifest) if manifest.entries else None
    if entries == ():
        return replace(base, entries=())
    boundaries = frozenset(address for name in manifest.boundaries for address in index.find(name))
    return replace(
        base,
        entries=entries,
        # Otherwise a broad boundary could switch an entry off unnoticed.
        boundaries=boundaries - {entry.address for entry in entries or ()},
        fields=tuple(index.loaded.field(name) for name in manifest.fields),
        guest_registers=manifest.guest_registers,
    )
