"""The policy, field for field as docs/policy.md describes its file."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct

from slicecheck_sdk.layout import Device, Range
from slicecheck_sdk.release import SECRET_NAME
from slicecheck_verifier.claims import Lifecycle
from slicecheck_verifier.keys import PublicKey
from slicecheck_verifier.policy.index import Index
from slicecheck_verifier.policy.versions import version_order

Name = Annotated[str, Meta(min_length=1)]
SecretName = Annotated[str, Meta(pattern=rf"\A{SECRET_NAME.pattern}\Z")]
Count = Annotated[int, Meta(ge=0)]
Moment = Annotated[datetime, Meta(tz=True)]
Section = Literal["trust_anchors", "firmware", "workloads"]
SECTIONS: tuple[Section, ...] = ("trust_anchors", "firmware", "workloads")
DEFAULT_ADDRESS_BITS = 52
ADDRESS_BITS = range(32, 57)


class Hex(bytes):
    """Bytes that a policy spells in hex. `sizes` catches a value that could never match."""

    sizes: ClassVar[tuple[int, ...]] = ()


class Digest(Hex):
    sizes = (32, 48, 64)


class InstanceId(Hex):
    sizes = (33,)


class Personalisation(Hex):
    sizes = (64,)


class Table(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Dated(Table, frozen=True, kw_only=True):
    """An approval that may hold only for a period, both ends included."""

    not_before: Moment | None = None
    not_after: Moment | None = None


def _require_distinct(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} {what} are named {name!r}")


class TrustAnchor(Dated, frozen=True):
    name: Name
    key: PublicKey
    instance_id: InstanceId | None = None
    """Limits the key to one machine."""
    implementation_id: Digest | None = None


class Revoked(Table, frozen=True):
    keys: frozenset[PublicKey] = frozenset()
    instance_ids: frozenset[InstanceId] = frozenset()
    measurements: frozenset[Digest] = frozenset()


class Region(Table, frozen=True):
    base: int
    size: int

    def __post_init__(self) -> None:
        Range(self.base, self.size)


class DeviceWindow(Table, frozen=True):
    """Registers that a slice may be given under this name."""

    name: Name
    base: int
    size: int
    per_core: bool = False
    """Each core has its own, at `base + core * size`."""
    read_only: bool = False
    shared: bool = False
    """Others may hold it at the same time, as they do a clock."""

    def __post_init__(self) -> None:
        Range(self.base, self.size)

    def admits(self, device: Device) -> bool:
        return (
            device.name == self.name
            and (device.core is not None) == self.per_core
            and device.window.base == self.base + (device.core or 0) * self.size
            and device.window.size == self.size
            and (device.read_only or not self.read_only)
        )

    def __str__(self) -> str:
        place = f"{self.base:#x} + core * {self.size:#x}" if self.per_core else Range(self.base, self.size)
        return f"{place}{', read-only' if self.read_only else ''}"


class Monitor(Table, frozen=True, kw_only=True):
    """A firmware component that is known to give each guest cores of its own."""

    name: str | None = None
    digest: Digest


class PlatformRules(Table, frozen=True):
    lifecycles: Annotated[tuple[Lifecycle, ...], Meta(min_length=1)] = ("secured",)
    min_security_version: Count | None = None
    allow_software_attester: bool = False
    memory: tuple[Region, ...] = ()
    devices: tuple[DeviceWindow, ...] = ()
    core_gapping: Annotated[tuple[Monitor, ...], Meta(min_length=1)] | None = None
    bound_vcpus: bool = False
    """Every core must be bound to one vCPU. The approved firmware is then trusted to confine its memory."""
    address_bits: int = DEFAULT_ADDRESS_BITS
    """The machine has nothing at or above two to this power."""

    def __post_init__(self) -> None:
        if self.address_bits not in ADDRESS_BITS:
            bounds = f"from {ADDRESS_BITS[0]} to {ADDRESS_BITS[-1]}"
            raise ValueError(f"expected `address_bits` {bounds}, found {self.address_bits}")

    def ram(self) -> tuple[Range, ...]:
        return tuple(Range(region.base, region.size) for region in self.memory)


class ComponentPin(Table, frozen=True, kw_only=True):
    name: str | None = None
    digest: Digest | None = None
    signer: Digest | None = None
    min_version: str | None = None

    def __post_init__(self) -> None:
        if self.digest is None and None in (self.signer, self.min_version):
            raise ValueError("this component needs `digest`, or both `signer` and `min_version`")
        if self.min_version is not None and version_order(self.min_version) is None:
            raise ValueError(f"expected a `min_version` such as 1.2.0, found {self.min_version!r}")


class Release(Dated, frozen=True):
    name: Name
    components: tuple[ComponentPin, ...]
    implementation_id: Digest | None = None
    configuration: Hex | None = None
    configuration_mask: Hex | None = None

    def __post_init__(self) -> None:
        if not self.components:
            raise ValueError("this release pins nothing: give its components")
        mask = self.configuration_mask
        if mask is not None and (self.configuration is None or len(mask) != len(self.configuration)):
            raise ValueError("`configuration_mask` needs a `configuration` of the same length")


class ImagePin(Table, frozen=True):
    name: Name
    offset: Count
    digest: Digest


class Workload(Dated, frozen=True):
    name: Name
    images: tuple[ImagePin, ...] = ()
    entry_offset: Count | None = None
    command_line: str | None = None
    devices: tuple[Name, ...] | None = None
    min_cores: Count = 0
    min_memory: Count = 0
    min_private_cache_ways: Count = 0
    rim: Digest | None = None
    personalisation: Personalisation | None = None
    registers: dict[Literal["0", "1", "2", "3"], Digest] = {}
    kernel: Digest | None = None
    """For the Core Slicing prototype's report, which measures nothing else."""
    secrets: tuple[SecretName, ...] = ()
    """What the service may release to it."""

    def __post_init__(self) -> None:
        if self.kernel is not None and (self.images or self.rim or self.entry_offset is not None):
            raise ValueError(
                "`kernel` is for the prototype's report: drop `images`, `entry_offset` and `rim`"
            )
        if self.kernel is not None and self.secrets:
            raise ValueError("the host chooses the prototype's challenge, so it can have no `secrets`")
        if not self.images and self.rim is None and self.kernel is None:
            raise ValueError("this workload pins nothing: give `images` for a slice or `rim` for a realm")
        if self.rim is not None and (self.images or self.entry_offset is not None):
            raise ValueError("`rim` is for a realm, and `images` and `entry_offset` are for a slice")
        _require_distinct("images", (image.name for image in self.images))


class CorimSource(Table, frozen=True):
    name: Name
    file: Path
    signer: PublicKey | None = None
    unsigned: bool = False
    provides: Annotated[tuple[Section, ...], Meta(min_length=1)] = ("trust_anchors", "firmware")
    """Whoever runs the machines does not choose the tenant's workloads, unless the tenant says so."""
    secrets: tuple[SecretName, ...] = ()
    """For each of its workloads."""

    def __post_init__(self) -> None:
        if self.secrets and "workloads" not in self.provides:
            raise ValueError("`secrets` go to workloads, so `provides` must list `workloads`")
        if (self.signer is not None) == self.unsigned:
            raise ValueError("give either `signer` or, to trust the file as it is, `unsigned = true`")


class Tables(Table, frozen=True):
    version: Literal[1]
    trust_anchors: tuple[TrustAnchor, ...] = ()
    revoked: Revoked = Revoked()
    platform: PlatformRules = PlatformRules()
    firmware: tuple[Release, ...] = ()
    workloads: tuple[Workload, ...] = ()


class PolicyFile(Tables, frozen=True):
    corims: tuple[CorimSource, ...] = ()

    def __post_init__(self) -> None:
        _require_distinct("[[corims]] tables", (source.name for source in self.corims))


class Policy(Tables, frozen=True, dict=True):
    """What a CoRIM provided stands here as ordinary entries, each with the CoRIM's period."""

    def __post_init__(self) -> None:
        # The prototype's report measures no firmware. Every other format fails where none is approved.
        optional = ("firmware",) if self.workloads and all(w.kernel for w in self.workloads) else ()
        for key in SECTIONS:
            if not getattr(self, key) and key not in optional:
                raise ValueError(f"the policy pins no {key}: add a [[{key}]] table")
            _require_distinct(f"[[{key}]] tables", (entry.name for entry in getattr(self, key)))
        windows = {window.name for window in self.platform.devices}
        for workload in self.workloads:
            if workload.images and not self.platform.memory:
                raise ValueError(
                    f"workload {workload.name!r} is a slice, so platform.memory must list the RAM"
                )
            if unknown := set(workload.devices or ()) - windows:
                raise ValueError(
                    f"workload {workload.name!r} has {min(unknown)!r}, which platform.devices lacks"
                )

    @cached_property
    def identity(self) -> object:
        """Stands for this policy in a cache, without keeping it alive."""
        return object()

    @cached_property
    def index(self) -> Index:
        return Index(self)
