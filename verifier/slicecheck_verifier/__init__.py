"""The attestation verifier."""
