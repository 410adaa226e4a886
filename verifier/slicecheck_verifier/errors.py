"""Errors in what the caller supplied. Rejected evidence is a result, never one of these."""


class VerifierError(Exception):
    """A policy, key or other input cannot be used. The message names the cause."""
