"""What a reader hands to the signature chain."""

from msgspec import Struct

from slicecheck_verifier.claims import Claims, Platform
from slicecheck_verifier.keys import Curve, PublicKey

Lasting = tuple[bytes, bytes, bytes | None]
"""A slice token's platform part, its other claims with the challenge cut out, and its device tree."""


class Signed(Struct, frozen=True):
    name: str
    curve: Curve
    message: bytes
    signature: bytes
    """r then s."""


class Binding(Struct, frozen=True):
    """A signed digest that ties one piece of the evidence to another."""

    subject: str
    signed: bytes
    computed: bytes


class PlatformPart(Struct, frozen=True):
    """What a format's reader made of the bytes that a device key signs."""

    format: str
    encoded: bytes
    signed: Signed
    claims: Platform
    vouches_for: bytes
    """The attestation key, or its digest."""


class Evidence(Struct, frozen=True):
    """Well-formed, and not yet shown to be authentic."""

    claims: Claims
    root: Signed
    """The part that a trust anchor must have signed."""
    delegated: tuple[tuple[PublicKey, Signed], ...]
    """The other parts, each with a key that the root vouches for, directly or by a binding."""
    bindings: tuple[Binding, ...]
    names_its_key: bool = False
    """The instance id is derived from the device key, so no other key can have signed."""
    platform_part: PlatformPart | None = None
    """Where `root` came from, in a format whose root is the same in many tokens."""
    lasting: Lasting | None = None
    """Tokens in which this is equal make the same claims, but for the challenge."""
