"""A CCA realm's initial measurement (RMM 1.0), from its images and layout."""

import hashlib
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from slicecheck_sdk.layout import Range
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.isolation.spans import collisions
from slicecheck_verifier.policy.model import Digest, Personalisation, Region, Table, Workload

PAGE, RECORD, DIGEST_FIELD = 4096, 256, 64
_RECORD = struct.Struct(f"<QQ{DIGEST_FIELD}s{RECORD - 16 - DIGEST_FIELD}s")
"""Its kind and size, the RIM so far, and a body. Both are padded with zeros."""
BLOCKS = (1 << 30, 1 << 21, PAGE)
MAX_RECORDS = 1 << 22
DATA, VCPU, RAM = range(3)
LPA2, SVE, PMU = 1, 2, 4
MEASURED = RUNNABLE = 1
VCPU_PC, VCPU_REGISTERS = 0x200, 0x300
SVE_STEP = 128
HASHES = {"sha-256": (0, hashlib.sha256), "sha-512": (1, hashlib.sha512)}

Word = Annotated[int, Meta(ge=0)]


class RealmImage(Table, frozen=True):
    file: Path
    address: Word


class RealmLayout(Table, frozen=True, kw_only=True):
    """The file that docs/realms.md describes."""

    version: Literal[1]
    hash: Literal["sha-256", "sha-512"]
    ipa_bits: Annotated[int, Meta(ge=32, le=52)]
    breakpoints: Annotated[int, Meta(ge=1, le=64)]
    watchpoints: Annotated[int, Meta(ge=1, le=64)]
    lpa2: bool = False
    sve_bits: Annotated[int, Meta(ge=SVE_STEP, le=2048, multiple_of=SVE_STEP)] | None = None
    pmu_counters: Annotated[int, Meta(ge=0, le=31)] | None = None
    ram: tuple[Region, ...]
    largest_block: Literal[0x1000, 0x20_0000, 0x4000_0000] = 0x4000_0000
    measure_ram: bool = True
    images: Annotated[tuple[RealmImage, ...], Meta(min_length=1)]
    pc: Word
    x: Annotated[tuple[Word, ...], Meta(max_length=8)] = ()
    unmeasured: tuple[Region, ...] = ()
    personalisation: Personalisation | None = None

    def __post_init__(self) -> None:
        if max((self.pc, *self.x)) >> 64:
            raise ValueError("`pc` and `x` hold 64 bits each")


def measure_realm(name: str, layout: RealmLayout) -> Workload:
    """Reads the layout's images. Raises VerifierError for a layout that no realm could have."""
    *_, rim = rim_steps(layout)
    return Workload(name, rim=Digest(rim), personalisation=layout.personalisation)


def rim_steps(layout: RealmLayout) -> Iterator[bytes]:
    """The RIM after creation, and after each RAM range, each image, the vCPU and each unmeasured range."""
    _check(layout)
    algorithm, hasher = HASHES[layout.hash]

    def digest(data: bytes, size: int) -> bytes:
        return hasher(data.ljust(size, b"\0")).digest()

    def extend(rim: bytes, kind: int, body: bytes) -> bytes:
        return hasher(_RECORD.pack(kind, RECORD, rim, body)).digest()

    yield (rim := digest(_parameters(layout, algorithm), PAGE))
    for region in layout.ram if layout.measure_ram else ():
        for base, top in _blocks(region, layout.largest_block):
            rim = extend(rim, RAM, _words(base, top))
        yield rim
    for image in layout.images:
        with image.file.open("rb") as file:
            address = image.address
            while page := file.read(PAGE):
                rim = extend(rim, DATA, _words(address, MEASURED) + digest(page, PAGE))
                address += PAGE
        yield rim
    vcpu = (_words(RUNNABLE).ljust(VCPU_PC, b"\0") + _words(layout.pc)).ljust(VCPU_REGISTERS, b"\0")
    yield (rim := extend(rim, VCPU, digest(vcpu + _words(*layout.x), PAGE)))
    for region in layout.unmeasured:
        for address, _ in _blocks(region, PAGE):
            rim = extend(rim, DATA, _words(address))
        yield rim


def _words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}Q", *values)


def _parameters(layout: RealmLayout, algorithm: int) -> bytes:
    flags = LPA2 * layout.lpa2 | SVE * (layout.sve_bits is not None) | PMU * (layout.pmu_counters is not None)
    sve = layout.sve_bits // SVE_STEP - 1 if layout.sve_bits else 0
    debug = layout.breakpoints - 1, layout.watchpoints - 1
    return _words(flags, layout.ipa_bits, sve, *debug, layout.pmu_counters or 0, algorithm)


def _blocks(region: Region, largest: int) -> Iterator[tuple[int, int]]:
    """The monitor measures one translation-table entry at a time: the largest aligned one that fits."""
    base, end = region.base, region.base + region.size
    while base < end:
        size = next(size for size in BLOCKS if size <= min(largest, end - base) and base % size == 0)
        yield base, base + size
        base += size


def _check(layout: RealmLayout) -> None:
    ram = [_place(layout, f"ram[{at}]", each.base, each.size) for at, each in enumerate(layout.ram)]
    images = []
    for at, image in enumerate(layout.images):
        if not (size := image.file.stat().st_size):
            raise VerifierError(f"{image.file} is empty")
        images.append(_place(layout, f"images[{at}]", image.address, size + -size % PAGE))
    spare = [_place(layout, f"unmeasured[{at}]", r.base, r.size) for at, r in enumerate(layout.unmeasured)]
    for places in (ram, images + spare):
        if pair := next(collisions(places), None):
            raise VerifierError(f"{pair[0]} and {pair[1]} overlap")
    if not any(layout.pc in place for place in images):
        raise VerifierError(f"`pc` {layout.pc:#x} is in no image")
    records = sum(p.size // layout.largest_block for p in ram) + sum(p.size // PAGE for p in images + spare)
    if records > MAX_RECORDS:
        raise VerifierError(
            f"the layout has {records} pages and blocks to measure; the limit is {MAX_RECORDS}"
        )


def _place(layout: RealmLayout, where: str, base: int, size: int) -> Range:
    if base % PAGE or size % PAGE:
        raise VerifierError(f"expected whole pages of {PAGE} bytes at `{where}`")
    # The upper half of a realm's addresses is shared with the host.
    if base + size > (top := 1 << layout.ipa_bits - 1):
        raise VerifierError(f"expected protected addresses, below {top:#x}, at `{where}`")
    return Range(base, size)
