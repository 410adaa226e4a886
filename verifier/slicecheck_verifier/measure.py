"""Reference values from a build's own files, so that a policy need not trust a first run."""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from slicecheck_sdk.layout import Range
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.isolation.spans import collisions
from slicecheck_verifier.keys import PublicKey, read_key
from slicecheck_verifier.policy import model
from slicecheck_verifier.policy.model import DeviceWindow, Digest, Policy

BLOCK_SIZE = 1 << 18


class Measured(NamedTuple):
    """Stands for bytes that need not be held in memory."""

    digest: Digest
    size: int


def measure_file(path: Path) -> Measured:
    digest, size = sha256(), 0
    with path.open("rb") as file:  # It may be a pipe, which has no size to ask for.
        while block := file.read(BLOCK_SIZE):
            digest.update(block)
            size += len(block)
    return Measured(Digest(digest.digest()), size)


class GuestImage(NamedTuple):
    name: str
    data: bytes | Measured
    """Exactly the bytes that the loader copies."""
    offset: int = 0
    """From the base of the slice's first memory range."""


def measure_firmware(name: str, components: Mapping[str, bytes | Measured]) -> model.Release:
    """`components` maps each name to exactly the bytes that the machine measures."""
    if not components:
        raise VerifierError("a firmware release needs at least one component")
    pins = (model.ComponentPin(name=key, digest=_digest(data)) for key, data in components.items())
    return model.Release(name, tuple(pins))


def measure_workload(
    name: str,
    images: Sequence[GuestImage],
    *,
    entry_offset: int = 0,
    command_line: str = "",
    devices: Iterable[str] = (),
    min_cores: int = 0,
    min_memory: int = 0,
) -> model.Workload:
    """Raises VerifierError for a layout that no slice could have."""
    try:
        command_line.encode()  # An argument that is not UTF-8 cannot go into a policy.
        places = [Range(image.offset, _size(image.data)) for image in images]
        if pair := next(collisions(places), None):
            raise ValueError(f"the images at offsets {pair[0]} and {pair[1]} overlap")
        if not any(entry_offset in place for place in places):
            raise ValueError(f"the entry offset {entry_offset:#x} is in no image")
        pins = tuple(model.ImagePin(image.name, image.offset, _digest(image.data)) for image in images)
        names = tuple(dict.fromkeys(devices))
        return model.Workload(name, pins, entry_offset, command_line, names, min_cores, min_memory)
    except ValueError as error:
        raise VerifierError(str(error)) from error


def policy_for_build(
    *,
    device_key: bytes,
    firmware: Mapping[str, bytes],
    images: Sequence[GuestImage],
    pool: Sequence[Range],
    devices: Sequence[DeviceWindow],
    entry_offset: int = 0,
    command_line: str = "",
    name: str = "guest",
    min_cores: int = 0,
    min_memory: int = 0,
    min_security_version: int | None = None,
    address_bits: int = model.DEFAULT_ADDRESS_BITS,
    bound_vcpus: bool = False,
) -> Policy:
    """A whole policy that accepts this guest on this firmware, on any cores and anywhere in the pool.

        policy = policy_for_build(
            device_key=pem,  # or DER, or the 65-byte point
            firmware={"sliceloader": loader_bytes, "slicevisor": slicevisor_bytes},
            images=[GuestImage("kernel", kernel_bytes, offset=0)],
            pool=[Range(0x8040_0000, 0xFC0_0000)],
            devices=[
                DeviceWindow("msip", 0x200_0000, 4, per_core=True),
                DeviceWindow("mtime", 0x200_BFF8, 8, read_only=True, shared=True),
            ],
            command_line="quiet",
        )

    The guest must hold every one of `devices`, and no other. `policy.draft.window_of` makes a window
    from a `Device`. Give the result to `appraise`, and to `policy.files.policy_text` for its TOML.
    """
    workload = measure_workload(
        name,
        images,
        entry_offset=entry_offset,
        command_line=command_line,
        devices=(window.name for window in devices),
        min_cores=min_cores,
        min_memory=min_memory,
    )
    release = measure_firmware("firmware", firmware)
    key = read_key(device_key)
    return whole_policy(
        key, release, workload, pool, devices, min_security_version, address_bits, bound_vcpus
    )


def whole_policy(
    device_key: PublicKey,
    release: model.Release,
    workload: model.Workload,
    pool: Sequence[Range],
    devices: Sequence[DeviceWindow],
    min_security_version: int | None = None,
    address_bits: int = model.DEFAULT_ADDRESS_BITS,
    bound_vcpus: bool = False,
) -> Policy:
    try:
        platform = model.PlatformRules(
            min_security_version=min_security_version,
            memory=tuple(model.Region(span.base, span.size) for span in pool),
            devices=tuple(dict.fromkeys(devices)),
            bound_vcpus=bound_vcpus,
            address_bits=address_bits,
        )
        return Policy(
            version=1,
            trust_anchors=(model.TrustAnchor("machine", device_key),),
            platform=platform,
            firmware=(release,),
            workloads=(workload,),
        )
    except ValueError as error:
        raise VerifierError(str(error)) from error


def _digest(data: bytes | Measured) -> Digest:
    return data.digest if isinstance(data, Measured) else Digest(sha256(data).digest())


def _size(data: bytes | Measured) -> int:
    return data.size if isinstance(data, Measured) else len(data)
