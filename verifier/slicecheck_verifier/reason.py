"""Why evidence was rejected."""

from typing import NamedTuple

ABSENT = "no such claim in this evidence"


class Reason(NamedTuple):
    rule: str
    message: str

    def __str__(self) -> str:
        return f"{self.rule}: {self.message}"


def mismatch(rule: str, expected: object, actual: object, subject: str = "") -> Reason:
    """`actual` is None where the evidence lacks the claim."""
    return Reason(rule, f"{subject and subject + ': '}expected {_shown(expected)}, found {_shown(actual)}")


def _shown(value: object) -> str:
    if value is None:
        return ABSENT
    return value.hex() if isinstance(value, bytes) else str(value)
