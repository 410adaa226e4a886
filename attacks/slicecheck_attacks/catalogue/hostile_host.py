"""The three things that a hostile host can try on a guest, as observations."""

from slicecheck_attacks.crossing import Aim
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.ops import Outcome
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control, NoAnswer, Observation, Refusal, Refused, Withheld, Witness
from slicecheck_sdk.layout import Range


class Host:
    def __init__(self, session: Session, victim: Domain) -> None:
        self._session, self.core = session, session.layout.in_role("manager")[0].core
        self._aim = Aim(self.core, victim_core=victim.core)

    def read(self, *places: Range) -> bytes:
        return b"".join(self._session.agents.read(self.core, place.base, place.size) for place in places)

    def unseen(self, event: str, secret: int, memory: bytes, control: Control) -> Observation:
        """It has searched this memory for a word, at any alignment."""
        found = secret if secret.to_bytes(8, "little") in memory else 0
        return Observation(event, event, control, Withheld(secret), Outcome(0, found, 0), aim=self._aim)

    def unchanged(self, event: str, witness: Witness, control: Control) -> Observation:
        """A monitor may refuse a change or ignore it, so only the guest can tell."""
        return Observation(event, event, control, NoAnswer(), Outcome(0, 0, 0), witness, self._aim)

    def must_be_refused(self, event: str, answer: Refused | int | None) -> None:
        """The control is the caller's honest request of the same kind, which raises if it fails."""
        self._session.observe([Observation(event, event, Control(True), Refusal(), answer, aim=self._aim)])
