"""The shapes of the details that the page draws. A saved report may hold anything, so they are checked."""

from typing import Annotated

from msgspec import Meta, Struct

Hex = Annotated[str, Meta(pattern=r"\A0x[0-9a-f]{1,17}\Z")]
Count = Annotated[int, Meta(ge=0, lt=1 << 62)]
Timings = dict[str, list[tuple[Annotated[int, Meta(gt=-(1 << 62), lt=1 << 62)], Count]]]


class Span(Struct):
    base: Hex
    size: Hex

    @property
    def addresses(self) -> range:
        return range(int(self.base, 16), int(self.base, 16) + int(self.size, 16))


class Device(Span):
    name: str


class Domain(Struct):
    name: str
    role: str
    cores: list[Count]
    memory: list[Span]
    devices: list[str]


class Layout(Struct):
    cores: Count
    ram: Span
    domains: list[Domain]
    devices: list[Device]


class Breach(Struct):
    message: str
    attacker: str | None = None
    address: Hex | None = None
    victim: str | None = None


class Placement(Struct):
    core: Count
    owner: str
    firmware_functions: Count
    strangers: list[str]


class Step(Struct):
    role: str
    address: int
    instruction: str
    note: str
    source: str | None = None


class Rule(Struct):
    rule: str
    expected: list[str]
    found: list[str]
    failures: list[str]


class Waiver(Struct):
    reason: str
    expires: str


class Change(Struct):
    subject: str
    id: str
    check: str | None = None
    before: str | None = None
    after: str | None = None


class Details(Struct):
    """Of a result."""

    reasons: list[str] = []
    notes: list[str] = []
    advice: str | None = None
    replay: str | None = None
    summary: str | None = None
    description: str | None = None
    fidelity: str | None = None
    breaches: list[Breach] = []
    layout: Layout | None = None
    caught_by: list[str] = []
    attacks_run: list[str] = []
    measured: str | None = None
    timings: Timings = {}
    control_timings: Timings = {}
    placement: list[Placement] = []
    witness: list[Step] = []
    comparison: list[Rule] = []
    waiver: Waiver | None = None
    changes: list[Change] = []


class RunDetails(Struct):
    notes: list[str] = []
    unproven: list[str] = []
    layouts: dict[str, Layout] = {}
    changes: list[Change] | None = None
