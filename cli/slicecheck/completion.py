"""What the shell offers for targets, attacks and mutants. It runs no code that a target file names."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from slicecheck_attacks.errors import HarnessError

# The shell puts a completion on the command line as it is.
PLAIN_WORD = re.compile(r"\w[\w.+-]*")


def _targets(_context: click.Context) -> Iterable[str]:
    from slicecheck_attacks import target

    return [*target.built_in_names(), *sorted(path.name for path in Path().glob("*.toml"))]


def _attacks(_context: click.Context) -> Iterable[str]:
    from slicecheck_attacks import catalogue

    return [*catalogue.FAMILIES, *(attack.id for attack in catalogue.select())]


def _mutants(context: click.Context) -> Iterable[str]:
    from slicecheck_attacks import target
    from slicecheck_attacks.build import mutants

    # While an option lacks its value, click leaves the arguments unassigned.
    given = context.params.get("target_name") or next(iter(context.args), None)
    names = [given] if isinstance(given, str) else target.built_in_names()
    return sorted({mutant.name for name in names for mutant in mutants.listed_by(target.load(name))})


class Completed(click.types.StringParamType):
    def __init__(self, words: Callable[[click.Context], Iterable[str]], *, or_file: bool) -> None:
        self._words, self._or_file = words, or_file

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        try:
            words = [word for word in self._words(ctx) if word.startswith(incomplete)]
        except (HarnessError, OSError):
            words = []
        items = [CompletionItem(word) for word in words if PLAIN_WORD.fullmatch(word)]
        return items or [CompletionItem(incomplete, type="file")] * self._or_file


TYPES = {
    "TARGET": Completed(_targets, or_file=True),
    "NAME|PATCH": Completed(_mutants, or_file=True),
    "GLOB": Completed(_attacks, or_file=False),
}


def attach(command: click.Command) -> None:
    """For the commands of the harness. A parameter's placeholder says what it takes."""
    for parameter in command.params:
        parameter.type = TYPES.get(parameter.metavar or "", parameter.type)
