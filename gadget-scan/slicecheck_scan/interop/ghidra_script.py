"""Runs in a process of its own, with Ghidra's JVM: ghidra_script.py GHIDRA ELF OUTPUT.

Writes each place as [section, offset], since Ghidra lays a file out in its own way.
"""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ghidra.app.util.importer import ProgramLoader
    from ghidra.program.model.address import Address
    from ghidra.program.model.listing import Function, Instruction, Program

VERSION = 1

Place = tuple[str, int]


def _place(program: "Program", address: "Address") -> Place | None:
    block = program.getMemory().getBlock(address)
    if block is None or not block.isExecute():
        return None
    return str(block.getName()), int(address.subtract(block.getStart()))


def _functions(program: "Program") -> list[Place]:
    functions, places = program.getFunctionManager().getFunctions(True), []
    while functions.hasNext():
        function: Function = functions.next()
        places.append(_place(program, function.getEntryPoint()))
    return [place for place in places if place]


def _targets(program: "Program", instruction: "Instruction") -> list[Place]:
    """None at all if any is outside the file's code: a part of them would pass for the whole."""
    places = [_place(program, target) for target in instruction.getFlows() or ()]
    return [place for place in places if place] if all(places) else []


def _branches(program: "Program") -> list[dict[str, object]]:
    instructions = program.getListing().getInstructions(True)
    branches: list[dict[str, object]] = []
    while instructions.hasNext():
        instruction: Instruction = instructions.next()
        if instruction.getFlowType().isComputed():
            place, targets = _place(program, instruction.getMinAddress()), _targets(program, instruction)
            if place and targets:
                branches.append({"at": place, "targets": targets})
    return branches


def main(installation: Path, elf: Path, output: Path) -> None:
    import pyghidra

    pyghidra.start(install_dir=installation)
    loader: ProgramLoader.Builder = pyghidra.program_loader()
    results = loader.source(str(elf)).load()
    program: Program = results.getPrimaryDomainObject(results)
    try:
        pyghidra.analyze(program)
        found = {"version": VERSION, "functions": _functions(program), "branches": _branches(program)}
        output.write_text(json.dumps(found), encoding="utf-8")
    finally:
        program.release(results)
        results.close()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
