"""The slice token: docs/slice-token.cddl, and what docs/token.md adds to it."""

from collections.abc import Iterator
from hashlib import sha256
from itertools import pairwise
from typing import Any

from slicecheck_verifier.claims import CHALLENGE_SIZE, REGISTER_COUNT
from slicecheck_verifier.conformance import shapes
from slicecheck_verifier.conformance.shapes import Claim, array, kind, record, refined, row, sized, uint
from slicecheck_verifier.formats import cose
from slicecheck_verifier.formats import slice_token as st
from slicecheck_verifier.keys import P256


def _span(*further: shapes.Shape) -> shapes.Shape:
    def is_range(value: list[int]) -> bool:
        return value[1] > 0 and value[0] + value[1] <= 1 << 64

    return refined(row(uint(), uint(), *further), is_range, "a range that is not empty and does not wrap")


_DIGEST, _CORE, _RANGE = sized(st.DIGEST_SIZE), uint(st.CORE_LIMIT), _span()
_NAME = refined(kind(str), lambda name: 1 <= len(name.encode()) <= st.MAX_NAME, f"1 to {st.MAX_NAME} bytes")
_NAMED = {st.NAME: Claim("name", _NAME)}
_MEASURED = {st.DIGEST: Claim("digest", _DIGEST)}
_LOADED = _MEASURED | {st.PLACE: Claim("place", _RANGE)}
_DEVICE = _NAMED | {
    st.WINDOW: Claim("window", _RANGE),
    st.READ_ONLY: Claim("read-only", kind(bool)),
    st.DMA: Claim("DMA", array(_RANGE)),
    st.DEVICE_CORE: Claim("core", _CORE, required=False),
}
_RUNS = refined(
    array(_span(uint(st.GPI_LIMIT)), 1),
    lambda runs: all(one[0] + one[1] == other[0] for one, other in pairwise(runs)),
    "runs in address order and without gaps",
)
_FILTERS = {
    "pmp": {
        st.PMP_CONFIG: Claim("pmpcfg", kind(bytes)),
        st.PMP_ADDRESSES: Claim("pmpaddr", array(uint(), 1, st.MAX_PMP_ENTRIES)),
        st.PMP_MSECCFG: Claim("mseccfg", uint(), required=False),
    },
    "gpt": {
        st.GPT_GPCCR: Claim("GPCCR_EL3", uint()),
        st.GPT_RUNS: Claim("runs", _RUNS),
        st.GPT_SCR: Claim("SCR_EL3", uint()),
    },
    "binding": {st.BINDING_VCPU: Claim("vCPU", uint())},
}


def _resources(least: int) -> shapes.Shape:
    return record({
        st.CORES: Claim("cores", array(_CORE, least)),
        st.MEMORY: Claim("memory", array(_RANGE, least)),
        st.DEVICES: Claim("devices", array(record(_DEVICE))),
        st.CACHE_WAYS: Claim("cache ways", uint()),
    })  # fmt: skip


def _filter(value: object, where: str) -> Iterator[str]:
    fields = shapes.as_map(value)
    name, addresses = str(fields.get(st.KIND)), shapes.as_list(fields.get(st.PMP_ADDRESSES))
    claims = {st.KIND: Claim("kind", shapes.one_of(_FILTERS)), st.CORE: Claim("core", _CORE)}
    claims |= _FILTERS.get(name, {})
    if name == "pmp" and addresses:
        claims[st.PMP_CONFIG] = Claim("pmpcfg", sized(len(addresses)))
    yield from record(claims, closed=name in _FILTERS)(value, where)


def _attestation_key(value: Any, where: str) -> Iterator[str]:
    yield from list(sized(1 + 2 * P256.size)(value, where)) or shapes.reading(cose.read_point)(value, where)


_WRAPPER = {
    st.PLATFORM_PART: Claim("platform part", kind(bytes)),
    st.SLICE_PART: Claim("slice part", kind(bytes)),
    st.TREE_PART: Claim("device tree", kind(bytes), required=False),
}
_PLATFORM = {
    st.PROFILE: Claim("profile", shapes.one_of([st.PLATFORM_PROFILE])),
    st.INSTANCE_ID: Claim("instance id", shapes.instance_id),
    st.DEBUG: Claim("debug status", uint(st.DEBUG_STATES)),
    st.BOOT_ID: Claim("boot id", _DIGEST),
    st.FIRMWARE: Claim("firmware", array(record(_NAMED | _MEASURED), 1)),
    st.SECURITY_VERSION: Claim("security version", uint()),
    st.MANAGEMENT: Claim("management", _resources(0)),
    st.POOL: Claim("pool", array(_RANGE, 1)),
    st.ATTESTATION_KEY: Claim("attestation key", _attestation_key),
}
_SLICE = {
    st.PROFILE: Claim("profile", shapes.one_of([st.SLICE_PROFILE])),
    st.CHALLENGE: Claim("challenge", sized(CHALLENGE_SIZE)),
    st.PLATFORM_DIGEST: Claim("platform digest", _DIGEST),
    st.ID: Claim("slice id", uint()),
    st.LIVE: Claim("live slices", array(uint(), 1)),
    st.LIVE_AT_CREATION: Claim("slices live at creation", array(uint(), 1)),
    st.IMAGES: Claim("images", array(record(_NAMED | _LOADED), 1)),
    st.ENTRY: Claim("entry", uint()),
    st.DEVICE_TREE: Claim("device tree", record(_LOADED), required=False),
    st.RESOURCES: Claim("resources", _resources(1)),
    st.REGISTERS: Claim("registers", array(_DIGEST, REGISTER_COUNT, REGISTER_COUNT)),
    st.FILTERS: Claim("filters", array(_filter, 1)),
}


def check(wrapper: object) -> Iterator[str]:
    yield from record(_WRAPPER)(wrapper, "token")
    parts = shapes.as_map(wrapper)
    platform = yield from shapes.signed_part(
        parts.get(st.PLATFORM_PART), "platform part", [P256], closed=True
    )
    if platform is not None:
        yield from record(_PLATFORM)(platform, "platform part")
    guest = yield from shapes.signed_part(parts.get(st.SLICE_PART), "slice part", [P256], closed=True)
    if guest is not None:
        yield from record(_SLICE)(guest, "slice part")
        yield from _bindings(guest, parts)
        yield from _agreement(guest)


def _place(key: int) -> str:
    return f"slice part, {_SLICE[key].name} ({key})"


def _bindings(guest: dict[Any, Any], parts: dict[Any, Any]) -> Iterator[str]:
    if (st.DEVICE_TREE in guest) != (st.TREE_PART in parts):
        yield f"{_place(st.DEVICE_TREE)}: a device tree and its digest must come together"
    for key, signed, part in (
        (st.PLATFORM_DIGEST, guest.get(st.PLATFORM_DIGEST), st.PLATFORM_PART),
        (st.DEVICE_TREE, shapes.as_map(guest.get(st.DEVICE_TREE)).get(st.DIGEST), st.TREE_PART),
    ):
        if isinstance(data := parts.get(part), bytes):
            yield from shapes.binding(signed, sha256(data).digest(), _place(key), _WRAPPER[part].name)


def _agreement(guest: dict[Any, Any]) -> Iterator[str]:
    for key in (st.LIVE, st.LIVE_AT_CREATION):
        ids = shapes.as_list(guest.get(key))
        if ids and type(guest.get(st.ID)) is int and guest[st.ID] not in ids:
            yield f"{_place(key)}: expected a list that holds this slice's id, {guest[st.ID]}"
    cores = shapes.as_list(shapes.as_map(guest.get(st.RESOURCES)).get(st.CORES))
    states = shapes.as_list(guest.get(st.FILTERS))
    filtered: list[Any] = [shapes.as_map(state).get(st.CORE) for state in states]
    comparable = cores and filtered and all(type(core) is int for core in cores + filtered)
    if comparable and sorted(set(cores)) != sorted(filtered):
        expected, found = shapes.shown(cores), shapes.shown(filtered)
        yield f"{_place(st.FILTERS)}: expected one for each of cores {expected}, found ones for {found}"
