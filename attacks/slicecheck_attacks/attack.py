"""An attack is a record and a short function over a session. It never asks which target it is on."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

from slicecheck_attacks.session import Session


@dataclass(frozen=True)
class Attack:
    id: str
    threat: str
    """Its number in docs/threat-model.md."""
    function: Callable[[Session], None]
    needs: tuple[str, ...] = ()
    isa: str | None = None
    destructive: bool = False
    """Whether it leaves the machine unfit for another attack."""

    @property
    def family(self) -> str:
        return self.id.partition(".")[0]

    @property
    def summary(self) -> str:
        return " ".join((inspect.getdoc(self.function) or self.id).split("\n\n")[0].split())

    @property
    def advice(self) -> str:
        """What to look at after a breach: the rest of the docstring."""
        return " ".join((inspect.getdoc(self.function) or "").partition("\n\n")[2].split())


_marked: list[Attack] = []


def attack(
    id: str, threat: str, *, needs: tuple[str, ...] = (), isa: str | None = None, destructive: bool = False
) -> Callable[[Callable[[Session], None]], Attack]:
    def mark(function: Callable[[Session], None]) -> Attack:
        _marked.append(made := Attack(id, threat, function, needs, isa, destructive))
        return made

    return mark


def marked_in(module: ModuleType) -> list[Attack]:
    """Also those whose function's name was used again, in a loop or in a pasted copy."""
    return [each for each in _marked if getattr(each.function, "__globals__", None) is vars(module)]
