"""The mutants of a module: mutmut's, and one more for each `if`, whose branch is then never taken."""

import ast
import importlib
import inspect
import re
import textwrap
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import libcst as cst
from mutmut.mutation import file_mutation, mutators

EMPTY = cst.Module([])
CONTEXT = 24
# Arguments that only go into a message, which says where a fault is and never whether there is one.
WORDING = re.compile(r'where|[a-z_.]*subject|str\(error\)|f".*"|".* .*"', re.DOTALL)
MESSAGES = ("mismatch", "Reason", "Flaw", "MalformedError", "VerifierError", "ValueError")


def _never(node):
    yield node.with_changes(test=cst.Name("False"))


mutators.mutation_operators.append((cst.If, "branch", _never))


def _code(node):
    return " ".join(EMPTY.code_for_node(node).split())


def _in_common(one, other):
    return next((at for at, letter in enumerate(one) if other[at : at + 1] != letter), len(one))


def _is_wording(mutation):
    old, new = mutation.original_node, mutation.mutated_node
    if not isinstance(old, cst.Call):
        return False
    if _code(old.func) in MESSAGES:
        names_a_rule = _code(old.func) in ("mismatch", "Reason")
        return not names_a_rule or _code(new.args[0].value) != "None"
    gone = Counter(_code(arg.value) for arg in old.args) - Counter(_code(arg.value) for arg in new.args)
    return bool(gone) and all(map(WORDING.fullmatch, gone))


class Mutant(NamedTuple):
    module: object
    function: ast.FunctionDef
    """The outermost one, with `owner`, its class or module."""
    owner: object
    mutation: file_mutation.Mutation

    @property
    def place(self):
        return f"{self.module.__name__.partition('.')[2]}.{self.function.name}"

    @property
    def lines(self):
        span = self.mutation.source_span
        is_if = isinstance(self.mutation.original_node, cst.If)
        return range(span.start_line, (span.start_line if is_if else span.end_line) + 1)

    def source(self, mutated=True):
        old, function = self.mutation.original_node, self.mutation.contained_by_top_level_function
        changed = function.deep_replace(old, self.mutation.mutated_node) if mutated else function
        return EMPTY.code_for_node(changed)

    def __str__(self):
        """Where it first differs, with no line number, so that an edit elsewhere leaves it as it is."""
        before, after = (ast.unparse(ast.parse(self.source(flag))).splitlines() for flag in (False, True))
        old, new = next((pair for pair in zip(before, after, strict=False) if len(set(pair)) > 1), ("", ""))
        old, new = old.strip(), new.strip()
        start = max(0, _in_common(old, new) - CONTEXT)
        end = max(0, _in_common(old[start:][::-1], new[start:][::-1]) - CONTEXT)
        return f"{self.place}: {old[start : len(old) - end]}  ->  {new[start : len(new) - end]}"

    def apply(self, mutated=True):
        """Changes the function in place, so that whoever has imported it gets the mutant too."""
        names, source = dict(vars(self.module)), textwrap.indent(self.source(mutated), "    ")
        # In a class, so that a method which calls super() has the same closure as before.
        exec(f"from __future__ import annotations\nclass Holder:\n{source}", names)
        new, old = (vars(owner)[self.function.name] for owner in (names["Holder"], self.owner))
        old = inspect.unwrap(getattr(old, "fget", None) or getattr(old, "func", old))
        old.__code__ = new.__code__
        old.__defaults__, old.__kwdefaults__ = new.__defaults__, new.__kwdefaults__


def mutants_of(name):
    module = importlib.import_module(name)
    # mutmut passes over a decorated function, and `passed` and `verdict` are properties.
    source = re.sub(r"(?m)^( *)@", r"\1# ", Path(module.__file__).read_text())
    functions = {}
    for node in ast.parse(source).body:
        owner = getattr(module, node.name) if isinstance(node, ast.ClassDef) else module
        for member in [node] if owner is module else node.body:
            if isinstance(member, ast.FunctionDef):
                functions |= dict.fromkeys(range(member.lineno, member.end_lineno + 1), (member, owner))
    for mutation in file_mutation.create_mutations(module.__file__, source)[1]:
        if (found := functions.get(mutation.source_span.start_line)) and not _is_wording(mutation):
            yield Mutant(module, *found, mutation)
