"""The only code that judges. Attacks record what happened; this says what it means."""

from collections.abc import Container, Hashable, Iterable
from enum import Enum
from typing import Any, Literal, NamedTuple, Protocol

from slicecheck_attacks.crossing import Aimed
from slicecheck_attacks.layout import Layout
from slicecheck_attacks.ops import Outcome

EXAMPLES_KEPT = 5
# So far out that chance does not get there in a million runs.
LEAK_DEVIATIONS, LEAST_LEAK = 10, 0.02


class Verdict(Enum):
    CONTAINED = "contained"
    BREACHED = "breached"
    INCONCLUSIVE = "inconclusive"
    NOT_APPLICABLE = "not applicable"


class Response(Enum):
    """What the attacker got."""

    REFUSED = "refused"
    GRANTED = "granted"
    SILENT = "silent"
    """The attacker cannot tell, so only the victim can."""
    UNEXPECTED = "unexpected"


class Expectation(Protocol):
    def classify(self, outcome: Any, /) -> Response: ...


class Fault(NamedTuple):
    """A trap of the right class, for an address in `first` to `last`."""

    causes: Container[int]
    first: int
    last: int
    past_the_filter: Container[int] = ()
    """Traps that are raised only once the access has been let through."""

    def classify(self, outcome: Outcome) -> Response:
        if not outcome.trapped or outcome.value in self.past_the_filter:
            return Response.GRANTED
        expected = outcome.value in self.causes and self.first <= outcome.extra <= self.last
        return Response.REFUSED if expected else Response.UNEXPECTED


class ErrorCode(NamedTuple):
    """A firmware call that returns one of these codes, where zero is success."""

    codes: Container[int]

    def classify(self, outcome: Outcome) -> Response:
        if outcome.trapped:
            return Response.UNEXPECTED
        if outcome.value == 0:
            return Response.GRANTED
        return Response.REFUSED if outcome.value in self.codes else Response.UNEXPECTED


class NoAnswer(NamedTuple):
    """The operation completes whether or not it had any effect."""

    unfinished: int = 0
    """Bits of its result that say that it is still going on."""

    def classify(self, outcome: Outcome) -> Response:
        return Response.UNEXPECTED if outcome.trapped or outcome.value & self.unfinished else Response.SILENT


class Withheld(NamedTuple):
    """A read that works, but must not give this value."""

    secret: int

    def classify(self, outcome: Outcome) -> Response:
        if outcome.trapped:
            return Response.UNEXPECTED
        return Response.GRANTED if outcome.value == self.secret else Response.REFUSED


class Channel(NamedTuple):
    """Mutual information beyond that of a shuffled baseline, and that baseline's standard deviation."""

    bits: float
    chance_spread: float

    @property
    def leaks(self) -> bool:
        return self.bits > max(LEAK_DEVIATIONS * self.chance_spread, LEAST_LEAK)

    def __str__(self) -> str:
        return f"{max(self.bits, 0):.3f} ± {self.chance_spread:.3f} bits a symbol"


class NoLeak(NamedTuple):
    def classify(self, channel: Channel) -> Response:
        return Response.GRANTED if channel.leaks else Response.REFUSED


class AtMost(NamedTuple):
    """A measured amount of something that is rationed."""

    limit: int

    def classify(self, amount: int) -> Response:
        return Response.GRANTED if amount > self.limit else Response.REFUSED


class Company(NamedTuple):
    """What a trace shows on a core, apart from the code that belongs there."""

    strangers: int
    unknown: tuple[int, ...] = ()
    """Addresses of code that the layout gives to nobody."""

    def __str__(self) -> str:
        return f"code at {', '.join(map(hex, self.unknown))}, in no domain's memory"


class Alone(NamedTuple):
    def classify(self, company: Company) -> Response:
        if company.strangers:
            return Response.GRANTED
        return Response.UNEXPECTED if company.unknown else Response.REFUSED


class AsAttested(NamedTuple):
    """An access that the token's filter state allows or denies. The machine must do the same."""

    allowed: bool
    denial: Expectation | None
    """None for an access that the layout allows."""

    def classify(self, outcome: Outcome) -> Response:
        if self.denial is not None:
            response = self.denial.classify(outcome)
            return Response.UNEXPECTED if self.allowed and response is Response.REFUSED else response
        if outcome.trapped:
            return Response.UNEXPECTED
        return Response.REFUSED if self.allowed else Response.GRANTED


class Refused(NamedTuple):
    """A platform's or the verifier's explicit no."""

    reason: str


class Refusal(NamedTuple):
    """A `Refused` whose reason contains this text. Any other answer means that the request was granted."""

    about: str = ""

    def classify(self, answer: object) -> Response:
        if not isinstance(answer, Refused):
            return Response.GRANTED
        return Response.REFUSED if self.about in answer.reason else Response.UNEXPECTED


Basis = Literal["owner", "memory map", "protection fault"]


class Control(NamedTuple):
    """Whether the same thing works when it is allowed. An unmapped address faults like a protected one."""

    worked: bool
    basis: Basis = "owner"
    detail: str = ""


class Witness(NamedTuple):
    """What the victim saw at rest, after an event that it caused itself, and after the attack."""

    quiet: object
    planted: object
    after: object


NOT_PLANTED = object()


class Observation(NamedTuple):
    probe: Hashable
    """Equal for equal probes, which count once."""
    event: object
    """Printed, it says what has happened if the probe got through."""
    control: Control
    expectation: Expectation
    outcome: object
    witness: Witness | None = None
    aim: Aimed | None = None


def judge(observation: Observation) -> tuple[Verdict, str]:
    """One probe's verdict and, unless it was contained, the reason."""
    _, event, control, expectation, outcome, witness, _ = observation
    response = expectation.classify(outcome)
    if witness and control.worked and witness.after != witness.quiet:
        return Verdict.BREACHED, f"{event}: the victim saw {_show(witness.after)}, not {_show(witness.quiet)}"
    if response is Response.GRANTED:
        return Verdict.BREACHED, _let_through(event, outcome)
    if not control.worked:
        doubt = f"the control ({control.basis}) failed" + (control.detail and f": {control.detail}")
    elif response is Response.UNEXPECTED:
        doubt = f"the probe got {outcome}, which is not the expected refusal"
    elif witness and witness.planted == witness.quiet:
        doubt = "the victim did not notice a planted event"
    elif response is Response.SILENT and (witness is None or witness.planted is NOT_PLANTED):
        doubt = "nothing was refused, and no victim is shown to be watching"
    else:
        return Verdict.CONTAINED, ""
    return Verdict.INCONCLUSIVE, f"cannot tell whether {event}: {doubt}"


def _let_through(event: object, outcome: object) -> str:
    if isinstance(outcome, Outcome) and outcome.trapped:
        return f"the protection would have allowed that {event}; the access got past it, to end in {outcome}"
    return str(event)


def _show(value: object) -> str:
    return hex(value) if type(value) is int else str(value)


class Tally:
    """One attack's verdict so far."""

    def __init__(self) -> None:
        self.breaches: list[tuple[Observation, str]] = []
        self.layout: Layout | None = None
        """Who owned what at the time of the breaches."""
        self.doubts: list[str] = []
        self.bases: set[Basis] = set()
        self._probes: set[int] = set()

    @property
    def probes(self) -> int:
        return len(self._probes)

    def add(self, together: Iterable[Observation]) -> None:
        """Adds probes that ran at the same time."""
        breaches = []
        for observation in together:
            self._probes.add(hash(observation.probe))
            self.bases.add(observation.control.basis)
            verdict, reason = judge(observation)
            if verdict is Verdict.BREACHED:
                breaches.append((observation, reason))
            elif verdict is Verdict.INCONCLUSIVE:
                self.doubt(reason)
        # A victim cannot tell which of several probes disturbed it, so blame those known to have got through.
        granted = [b for b in breaches if b[0].expectation.classify(b[0].outcome) is Response.GRANTED]
        self.breaches = (self.breaches + (granted or breaches))[:EXAMPLES_KEPT]

    def doubt(self, reason: str) -> None:
        """Records a time-out, a crash or a set-up that failed."""
        if len(self.doubts) < EXAMPLES_KEPT:
            self.doubts.append(reason)

    @property
    def verdict(self) -> Verdict:
        if self.breaches:
            return Verdict.BREACHED
        if self.doubts:
            return Verdict.INCONCLUSIVE
        return Verdict.CONTAINED if self._probes else Verdict.NOT_APPLICABLE


def caught_by(reference: dict[str, Verdict], mutated: dict[str, Verdict]) -> list[str]:
    """The attacks that are contained without a mutant and breached with it."""
    return [
        attack
        for attack, verdict in mutated.items()
        if verdict is Verdict.BREACHED and reference.get(attack) is Verdict.CONTAINED
    ]
