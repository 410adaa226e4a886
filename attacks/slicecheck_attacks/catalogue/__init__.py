"""The attacks, one module for each family."""

import importlib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from types import ModuleType

from slicecheck_attacks.attack import Attack
from slicecheck_attacks.errors import TargetError

FAMILIES = ("pmp", "ipi", "manager", "attest")


def attacks_in(module: ModuleType) -> list[Attack]:
    return [value for value in vars(module).values() if isinstance(value, Attack)]


def select(globs: Sequence[str] = ()) -> list[Attack]:
    """The attacks that match any glob, or all of them. A family's name selects that family."""
    globs = [f"{glob}.*" if glob in FAMILIES else glob for glob in globs] or ["*"]
    named = {glob.partition(".")[0] for glob in globs}
    # Some families are slow to import.
    families = [family for family in FAMILIES if family in named or not named <= set(FAMILIES)]
    attacks = [
        each for family in families for each in attacks_in(importlib.import_module(f"{__name__}.{family}"))
    ]
    for glob in globs:
        if not any(fnmatchcase(attack.id, glob) for attack in attacks):
            raise TargetError(f"no attack matches {glob}; the families are {', '.join(FAMILIES)}")
    return [attack for attack in attacks if any(fnmatchcase(attack.id, glob) for glob in globs)]
