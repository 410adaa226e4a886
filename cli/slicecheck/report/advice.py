"""What to look at after a failure that brings no advice of its own."""

from collections.abc import Iterable

MISSED_MUTANT = "Add an attack that this weakness lets through, or check that the patched code runs."
_BY_RULE = {
    "nonce": "Give the nonce that this guest was asked to attest to; if you did, the token is a replay.",
    "trust-anchor": "Check that the policy has this machine's key, as its maker publishes it.",
    "format": "Check that the file is a whole token, in binary as the guest wrote it.",
    "revoked": "The policy revokes this key or measurement. Update the machine or the image.",
    **dict.fromkeys(
        ("signature", "weak-signature", "binding"),
        "Nothing shows that the machine made this token as it stands. Trust none of its claims.",
    ),
    **dict.fromkeys(
        ("isolation", "device-tree", "overlap"),
        "The host has not set this slice apart as it must. Put no secret in it, and tell the operator.",
    ),
}
_OTHERWISE = (
    "`slicecheck inspect` shows what the token claims. Change the policy only to values from your own build."
)


def for_rejection(rules: Iterable[str]) -> str:
    return " ".join(dict.fromkeys(_BY_RULE.get(rule.partition(".")[0], _OTHERWISE) for rule in rules))
