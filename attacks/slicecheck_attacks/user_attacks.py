"""The attacks in the user's own Python files."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from slicecheck_attacks import catalogue, user_code
from slicecheck_attacks.attack import Attack, marked_in
from slicecheck_attacks.errors import TargetError
from slicecheck_attacks.isa import ISAS
from slicecheck_attacks.session import BreachFound
from slicecheck_attacks.target import Target

ID = re.compile(r"[\w-]+\.[\w.-]+")


def load(target: Target, more: Iterable[Path] = ()) -> list[Attack]:
    """From the files that the target names, and from `more`."""
    found: dict[str, Attack] = {}
    for path in dict.fromkeys([*map(target.locate, target.file.attacks), *(path.resolve() for path in more)]):
        module = user_code.load(path)
        attacks = {id(each): each for each in (*marked_in(module), *catalogue.attacks_in(module))}.values()
        if not attacks:
            raise TargetError(
                f'{path} holds no attack: mark a function with @attack("FAMILY.NAME", "THREAT")'
            )
        for attack in attacks:
            if problem := _problem(attack, found):
                raise TargetError(f"{path}: the attack {attack.id} {problem}")
            function = user_code.guarded(attack.function, path, (BreachFound,))
            found[attack.id] = replace(attack, function=function)
    return list(found.values())


def _problem(attack: Attack, others: Iterable[str]) -> str | None:
    if not isinstance(attack.id, str) or not ID.fullmatch(attack.id):
        return "needs an id of the form FAMILY.NAME"
    if isinstance(attack.needs, str):
        return f'needs a tuple of capabilities: write needs=("{attack.needs}",)'
    # An attack for an unknown ISA would be skipped for ever.
    if attack.isa not in (None, *ISAS):
        return f"names an ISA that is not one of {', '.join(ISAS)}"
    built_in = catalogue.select([attack.family]) if attack.family in catalogue.FAMILIES else []
    if attack.id in others or any(attack.id == other.id for other in built_in):
        return "has the id of another attack"
    return None
