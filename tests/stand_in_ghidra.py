"""Stands in for pyghidra, with the objects of Ghidra's API that our script uses. It analyses nothing:
it answers from the file `answers.json` in the installation, in which addresses are offsets in .text."""

import json
from types import SimpleNamespace as Java

GHIDRA_TEXT = 0x100000
answers = {}


class Address(int):
    def subtract(self, other):
        return self - other


def _iterator(items):
    return Java(hasNext=lambda: bool(items), next=lambda: items.pop(0))


def _block(address):
    text = Java(isExecute=lambda: True, getName=lambda: ".text", getStart=lambda: Address(GHIDRA_TEXT))
    return text if address >= GHIDRA_TEXT else None


def _function(offset):
    return Java(getEntryPoint=lambda: Address(GHIDRA_TEXT + offset))


def _branch(offset, targets):
    return Java(
        getFlowType=lambda: Java(isComputed=lambda: True),
        getMinAddress=lambda: Address(GHIDRA_TEXT + offset),
        getFlows=lambda: [Address(GHIDRA_TEXT + target) for target in targets],
    )


def start(*, install_dir):
    answers.update(json.loads((install_dir / "answers.json").read_text()))


def analyze(program):
    functions = [_function(offset) for offset in answers["functions"]]
    branches = [_branch(*branch) for branch in answers["branches"]]
    program.getFunctionManager = lambda: Java(getFunctions=lambda forward: _iterator(functions))
    program.getListing = lambda: Java(getInstructions=lambda forward: _iterator(branches))


def program_loader():
    program = Java(getMemory=lambda: Java(getBlock=_block), release=lambda consumer: None)
    results = Java(getPrimaryDomainObject=lambda consumer: program, close=lambda: None)
    return Java(source=lambda path: Java(load=lambda: results))
