"""The nox sessions `matrix` and `mutants`, for any noxfile. docs/ci.md describes them."""

try:
    from slicecheck.matrix.plan import Target
    from slicecheck.matrix.sessions import add_sessions, built_in_targets
except ModuleNotFoundError as error:
    error.add_note("slicecheck.matrix needs nox, and slicecheck's extra `attacks`")
    raise

__all__ = ["Target", "add_sessions", "built_in_targets"]
