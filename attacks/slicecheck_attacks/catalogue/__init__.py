"""The attacks, one module for each family."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from types import ModuleType

from slicecheck_attacks.attack import Attack
from slicecheck_attacks.catalogue import attest, ipi, manager, pmp
from slicecheck_attacks.errors import TargetError


def attacks_in(module: ModuleType) -> list[Attack]:
    return [value for value in vars(module).values() if isinstance(value, Attack)]


ATTACKS = [attack for family in (pmp, ipi, manager, attest) for attack in attacks_in(family)]


def select(globs: Sequence[str] = (), attacks: Sequence[Attack] = ATTACKS) -> list[Attack]:
    """The attacks that match any glob, or all of them. A family's name selects that family."""

    def matches(attack: Attack, glob: str) -> bool:
        return glob == attack.family or fnmatchcase(attack.id, glob)

    for glob in globs:
        if not any(matches(attack, glob) for attack in attacks):
            families = ", ".join(dict.fromkeys(attack.family for attack in attacks))
            raise TargetError(f"no attack matches {glob}; the families are {families}")
    return [attack for attack in attacks if not globs or any(matches(attack, glob) for glob in globs)]
