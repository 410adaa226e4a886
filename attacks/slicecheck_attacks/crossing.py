"""From where to where a breach went. It is for reports, and has no part in any verdict."""

from typing import NamedTuple, Protocol

from slicecheck_attacks.layout import Layout


class Aimed(Protocol):
    @property
    def core(self) -> int: ...

    @property
    def addresses(self) -> tuple[int, ...]:
        """The physical addresses that the probe involves, the most telling first."""

    @property
    def victim_core(self) -> int | None: ...


class Aim(NamedTuple):
    """For a probe that is not a `Trial`."""

    core: int
    addresses: tuple[int, ...] = ()
    victim_core: int | None = None


class Crossing(NamedTuple):
    attacker: str | None = None
    core: int | None = None
    address: int | None = None
    victim: str | None = None


def locate(aim: Aimed | None, layout: Layout) -> Crossing:
    if aim is None or (attacker := layout.domain_on(aim.core)) is None:
        return Crossing(core=aim.core if aim else None)
    address = next((at for at in aim.addresses if not layout.may(attacker, at, write=True)), None)
    owner = None if address is None else layout.owner_of(address)
    watcher = None if aim.victim_core is None else layout.domain_on(aim.victim_core)
    victim = next((domain.name for domain in (owner, watcher) if domain and domain != attacker), None)
    return Crossing(attacker.name, aim.core, address, victim)
