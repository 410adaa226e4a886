"""The security test suite: boots a target, attacks it from inside and judges what happened."""
