"""The policy, field for field as docs/policy.md describes its file."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct

from slicecheck_sdk.layout import Device, Range
from slicecheck_verifier.claims import Lifecycle
from slicecheck_verifier.keys import PublicKey

Name = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=0)]


class Hex(bytes):
    """Bytes that a policy spells in hex. `sizes` catches a value that could never match."""

    sizes: ClassVar[tuple[int, ...]] = ()


class Digest(Hex):
    sizes = (32, 48, 64)


class InstanceId(Hex):
    sizes = (33,)


class Table(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


def _require_distinct(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} {what} are named {name!r}")


class TrustAnchor(Table, frozen=True):
    name: Name
    key: PublicKey
    instance_id: InstanceId | None = None
    """Limits the key to one machine."""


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


class PlatformRules(Table, frozen=True):
    lifecycles: Annotated[tuple[Lifecycle, ...], Meta(min_length=1)] = ("secured",)
    min_security_version: Count | None = None
    allow_software_attester: bool = False
    memory: tuple[Region, ...] = ()
    devices: tuple[DeviceWindow, ...] = ()

    def ram(self) -> tuple[Range, ...]:
        return tuple(Range(region.base, region.size) for region in self.memory)


class ComponentPin(Table, frozen=True, kw_only=True):
    name: str | None = None
    digest: Digest
    signer: Digest | None = None


class Release(Table, frozen=True):
    name: Name
    components: tuple[ComponentPin, ...]
    implementation_id: Digest | None = None
    configuration: Hex | None = None

    def __post_init__(self) -> None:
        if not self.components:
            raise ValueError("this release pins nothing: give its components")


class ImagePin(Table, frozen=True):
    name: Name
    offset: Count
    digest: Digest


class Workload(Table, frozen=True):
    name: Name
    images: tuple[ImagePin, ...] = ()
    entry_offset: Count | None = None
    command_line: str | None = None
    devices: tuple[Name, ...] | None = None
    min_cores: Count = 0
    min_memory: Count = 0
    min_private_cache_ways: Count = 0
    rim: Digest | None = None
    personalisation: Hex | None = None
    registers: dict[Literal["0", "1", "2", "3"], Digest] = {}

    def __post_init__(self) -> None:
        if not self.images and self.rim is None:
            raise ValueError("this workload pins nothing: give `images` for a slice or `rim` for a realm")
        if self.rim is not None and (self.images or self.entry_offset is not None):
            raise ValueError("`rim` is for a realm, and `images` and `entry_offset` are for a slice")
        _require_distinct("images", (image.name for image in self.images))


class Policy(Table, frozen=True, dict=True):
    version: Literal[1]
    trust_anchors: tuple[TrustAnchor, ...] = ()
    revoked: Revoked = Revoked()
    platform: PlatformRules = PlatformRules()
    firmware: tuple[Release, ...] = ()
    workloads: tuple[Workload, ...] = ()

    def __post_init__(self) -> None:
        for key in ("trust_anchors", "firmware", "workloads"):
            if not getattr(self, key):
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
    def _anchors_by_instance(self) -> dict[bytes, list[TrustAnchor]]:
        index: dict[bytes, list[TrustAnchor]] = {}
        for anchor in self.trust_anchors:
            index.setdefault(anchor.instance_id or anchor.key.instance_id, []).append(anchor)
        return index

    @cached_property
    def _anchors_for_any_instance(self) -> list[TrustAnchor]:
        return [anchor for anchor in self.trust_anchors if anchor.instance_id is None]

    def anchors_for(self, instance_id: bytes) -> list[TrustAnchor]:
        """The anchors that name this machine, or failing that the ones that name none."""
        return self._anchors_by_instance.get(instance_id) or self._anchors_for_any_instance
