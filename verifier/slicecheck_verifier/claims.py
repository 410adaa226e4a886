"""What evidence says, whatever its format. None stands for a claim that the format lacks."""

from typing import Literal

from msgspec import Struct

from slicecheck_sdk.layout import Range, Resources
from slicecheck_verifier.keys import PublicKey

Lifecycle = Literal[
    "unknown", "assembly-and-test", "provisioning", "secured", "debug", "recoverable-debug", "decommissioned"
]
REGISTER_COUNT = 4
CHALLENGE_SIZE = 64
PROTOTYPE = "core-slicing-prototype"
SOFTWARE_ATTESTER = "software-attester"
"""The firmware component that marks a token as made by `testing.py`."""


class Component(Struct, frozen=True, omit_defaults=True):
    name: str | None
    digest: bytes
    signer: bytes | None = None
    version: str | None = None


class Image(Struct, frozen=True):
    name: str
    digest: bytes
    place: Range


class DeviceTree(Struct, frozen=True):
    digest: bytes
    place: Range
    blob: bytes
    """Travels unsigned; the signature chain compares it with `digest`."""


class PmpFilter(Struct, frozen=True, tag="pmp", tag_field="kind"):
    core: int
    config: bytes
    """pmpcfg, a byte for each entry."""
    addresses: tuple[int, ...]
    mseccfg: int | None = None


class GptFilter(Struct, frozen=True, tag="gpt", tag_field="kind"):
    core: int
    gpccr: int
    runs: tuple[tuple[Range, int], ...]
    scr: int


class BindingFilter(Struct, frozen=True, tag="binding", tag_field="kind"):
    core: int
    vcpu: int


Filter = PmpFilter | GptFilter | BindingFilter


class Host(Struct, frozen=True):
    """How a sliced machine is divided."""

    boot_id: bytes
    management: Resources
    pool: tuple[Range, ...]


class Slice(Struct, frozen=True):
    id: int
    live: tuple[int, ...]
    live_at_creation: tuple[int, ...]
    images: tuple[Image, ...]
    entry: int
    resources: Resources
    filters: tuple[Filter, ...]
    device_tree: DeviceTree | None

    def offset(self, address: int) -> int:
        """An address as a policy gives it, which does not depend on where the slice is."""
        return address - self.resources.memory[0].base


class PrototypeReport(Struct, frozen=True):
    """All that the Core Slicing prototype says of a slice: a count and a size, with no places."""

    kernel: bytes
    cores: int
    memory: int
    data: bytes
    """The start of the operator's command line, which holds the nonce."""


class Platform(Struct, frozen=True, omit_defaults=True):
    """What the device key signs."""

    profile: str
    instance_id: bytes
    """Empty where the format has none."""
    lifecycle: Lifecycle
    firmware: tuple[Component, ...]
    security_version: int | None = None
    host: Host | None = None
    implementation_id: bytes | None = None
    configuration: bytes | None = None


class Guest(Struct, frozen=True, omit_defaults=True):
    """What the attestation key signs, about a slice or a realm."""

    profile: str | None
    challenge: bytes
    registers: tuple[bytes, ...]
    slice: Slice | None = None
    rim: bytes | None = None
    hash_name: str | None = None
    personalisation: bytes | None = None
    prototype: PrototypeReport | None = None


class Claims(Struct, frozen=True):
    format: str
    attestation_key: PublicKey | None
    platform: Platform
    guest: Guest
