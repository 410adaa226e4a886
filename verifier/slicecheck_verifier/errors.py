"""Errors in what the caller supplied. To `appraise`, rejected evidence is a result, never an error."""


class VerifierError(Exception):
    """A policy, key or other input cannot be used. The message names the cause."""


class MalformedError(Exception):
    """Raised by the format readers. `appraise` turns it into a rejection."""
