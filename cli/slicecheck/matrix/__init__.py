"""The nox sessions `matrix` and `mutants`, for any noxfile. docs/ci.md describes them."""

from slicecheck.matrix.plan import Target
from slicecheck.matrix.sessions import add_sessions, built_in_targets

__all__ = ["Target", "add_sessions", "built_in_targets"]
