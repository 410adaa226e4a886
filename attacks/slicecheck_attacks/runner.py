"""Runs attacks on a rig. Related attacks share a boot, and several machines run side by side."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from slicecheck_attacks.attack import Attack
from slicecheck_attacks.errors import MachineError, TargetError
from slicecheck_attacks.machines import models
from slicecheck_attacks.rig import Booted, Rig
from slicecheck_attacks.session import BreachFound, Session
from slicecheck_attacks.target import Fidelity
from slicecheck_attacks.verdict import Tally, Verdict

# An emulator spends much of its time asleep, waiting for the host or for a device.
MACHINES_AT_ONCE = min(len(os.sched_getaffinity(0)) + 5, 10)


@dataclass(frozen=True)
class AttackResult:
    attack: Attack
    verdict: Verdict
    fidelity: Fidelity
    tally: Tally
    missing: str = ""
    """What the target lacks, if the attack is not applicable."""
    excuse: str | None = None
    """Why that is expected. Without one, not applicable counts as inconclusive."""
    details: dict[str, object] = field(default_factory=dict)
    rearranged: bool = False
    """Whether it was breached in another layout than the target's."""


def run(
    rig: Rig, attacks: Sequence[Attack], progress: Callable[[AttackResult], None] = lambda _: None
) -> list[AttackResult]:
    def run_together(group: list[Attack]) -> list[AttackResult]:
        results = []
        with _Lane(rig) as lane:
            for attack in group:
                results.append(lane.run(attack))
                if not rig.cancelled.is_set():
                    progress(results[-1])
        return results

    capabilities = rig.capabilities
    results = {attack.id: result for attack in attacks if (result := _ruled_out(rig, capabilities, attack))}
    for result in results.values():
        progress(result)
    boots = _boots(rig, [attack for attack in attacks if attack.id not in results])
    with ThreadPoolExecutor(MACHINES_AT_ONCE) as pool:
        try:
            for finished in pool.map(run_together, boots):
                results |= {result.attack.id: result for result in finished}
            return [results[attack.id] for attack in attacks]
        except BaseException:
            rig.cancelled.set()
            raise


def _ruled_out(rig: Rig, capabilities: set[str], attack: Attack) -> AttackResult | None:
    if attack.isa not in (None, rig.target.isa.name):
        return _not_applicable(rig, attack, f"the ISA {attack.isa}", "it is for another ISA")
    if missing := [need for need in attack.needs if need not in capabilities]:
        return _not_applicable(rig, attack, ", ".join(missing), rig.target.excuse(attack.id))
    return None


def _not_applicable(rig: Rig, attack: Attack, missing: str, excuse: str | None) -> AttackResult:
    return AttackResult(attack, Verdict.NOT_APPLICABLE, _fidelity(rig, attack), Tally(), missing, excuse)


def _fidelity(rig: Rig, attack: Attack) -> Fidelity:
    if models.needed(rig.target.layout, attack.needs):
        return "modelled"
    stated = rig.target.file.fidelity.items()
    return next((level for glob, level in stated if fnmatchcase(attack.id, glob)), "enforced")


def _boots(rig: Rig, attacks: Sequence[Attack]) -> list[list[Attack]]:
    """Groups the attacks that share a boot: those of one family and machine, up to a destructive one."""
    groups: list[list[Attack]] = []
    open_groups: dict[tuple[str, frozenset[str]], list[Attack]] = {}
    for attack in attacks:
        kind = attack.family, rig.extras(attack.needs)
        if kind not in open_groups:
            groups.append(open_groups.setdefault(kind, []))
        open_groups[kind].append(attack)
        if attack.destructive:
            del open_groups[kind]
    return groups


def verdicts(results: Iterable[AttackResult]) -> dict[str, Verdict]:
    return {result.attack.id: result.verdict for result in results}


class _Lane:
    """Keeps one machine for as long as attacks leave it as they found it."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._booted: Booted | None = None
        self._boot_failure: str | None = None

    def __enter__(self) -> "_Lane":
        return self

    def __exit__(self, *_: object) -> None:
        self._discard()

    def _discard(self) -> None:
        if self._booted:
            self._booted.close()
        self._booted = None

    def run(self, attack: Attack) -> AttackResult:
        target = self._rig.target
        tally, details = self._perform(attack)
        if tally.verdict is Verdict.NOT_APPLICABLE:
            return _not_applicable(self._rig, attack, "anything for it to aim at", target.excuse(attack.id))
        rearranged = tally.layout not in (None, target.layout)
        return AttackResult(
            attack, tally.verdict, _fidelity(self._rig, attack), tally, details=details, rearranged=rearranged
        )

    def _perform(self, attack: Attack) -> tuple[Tally, dict[str, object]]:
        if not self._booted and not self._boot_failure:
            try:
                self._booted = self._rig.boot(needs=attack.needs)
            except MachineError as error:
                self._boot_failure = f"the target did not boot: {error}"
        if not self._booted:
            tally = Tally()
            tally.doubt(str(self._boot_failure))
            return tally, {}
        session = Session(self._rig, self._booted, attack.id)
        try:
            attack.function(session)
            session.booted.machine.check_alive()
        except BreachFound:
            pass
        except MachineError as error:
            session.tally.doubt(str(error))
        except TargetError:
            raise
        except Exception as error:
            # One faulty attack or driver must not cost the results of the others.
            session.tally.doubt(f"the attack itself failed: {error!r}")
        finally:
            self._booted = session.booted
        if attack.destructive or session.tally.verdict in (Verdict.BREACHED, Verdict.INCONCLUSIVE):
            self._discard()
        return session.tally, session.details
