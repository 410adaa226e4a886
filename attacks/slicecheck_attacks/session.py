"""What an attack works with. It records; verdict.py judges."""

import random
from collections.abc import Callable, Iterable

from slicecheck_attacks import trial
from slicecheck_attacks.agents import Agents
from slicecheck_attacks.errors import PoweredOff
from slicecheck_attacks.isa import Isa
from slicecheck_attacks.layout import Layout
from slicecheck_attacks.rig import Booted, Rig, Verbs
from slicecheck_attacks.trial import Trial
from slicecheck_attacks.verdict import Control, Observation, Refusal, Tally


class BreachFound(Exception):
    """Ends an attack early: after a breach the machine cannot be trusted to answer."""


class Session:
    def __init__(self, rig: Rig, booted: Booted, attack_id: str = "") -> None:
        self.rig = rig
        self.booted = booted
        self.tally = Tally()
        self.rng = random.Random(f"{rig.settings.seed} {attack_id}")
        self.details: dict[str, object] = {}
        """Measurements to add to the result."""

    @property
    def layout(self) -> Layout:
        return self.booted.layout

    @property
    def agents(self) -> Agents:
        return self.booted.agents

    @property
    def isa(self) -> Isa:
        return self.rig.target.isa

    def platform(self, verbs: Callable[..., Verbs]) -> Verbs:
        return self.booted.platform_as(verbs)

    def who(self, core: int) -> str:
        domain = self.layout.domain_on(core)
        return f"{domain.name if domain else 'no domain'} ({self.isa.core_noun} {core})"

    def reboot(self, layout: Layout) -> None:
        """Only for destructive attacks."""
        self.booted.close()
        self.booted = self.rig.boot(layout)

    def control_at(self, address: int) -> Control:
        """The control for an address that no agent owns."""
        if self.isa.denial_is_distinct:
            return trial.PROTECTION_FAULT
        return Control(self.booted.is_mapped(address), "memory map", "nothing is mapped there")

    def attempt(self, trials: Iterable[Trial]) -> None:
        for wave in trial.waves(trials):
            self.observe(trial.run(wave, self.agents, self.control_at))

    def attempt_fatal(self, fatal: Trial) -> None:
        """For an attempt that switches the machine off if it gets through."""
        self.booted.memory_map()
        self.booted.machine.check_alive()
        try:
            self.attempt([fatal])
        except PoweredOff:
            self.observe(
                [
                    Observation(
                        fatal.attempt, fatal.event, Control(True), Refusal(), "the machine is off", aim=fatal
                    )
                ]
            )

    def observe(self, together: Iterable[Observation]) -> None:
        self.tally.add(together)
        if self.tally.breaches:
            self.tally.layout = self.layout
            raise BreachFound
