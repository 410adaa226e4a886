"""The slice token, as docs/slice-token.cddl defines it."""

from hashlib import sha256

from msgspec.structs import replace

from slicecheck_sdk.layout import Device, Range, Resources
from slicecheck_verifier import claims
from slicecheck_verifier.errors import MalformedError
from slicecheck_verifier.formats import cbor, cose
from slicecheck_verifier.formats.cbor import Fields
from slicecheck_verifier.formats.evidence import Binding, Evidence, PlatformPart, Signed
from slicecheck_verifier.formats.platform_cache import PlatformCache
from slicecheck_verifier.keys import P256

FORMAT = "slice"
PLATFORM_PROFILE, SLICE_PROFILE = "urn:slicecheck:platform:1", "urn:slicecheck:slice:1"
PLATFORM_PART, SLICE_PART, TREE_PART = -70000, -70001, -70002
CHALLENGE, INSTANCE_ID, DEBUG, PROFILE, BOOT_ID = 10, 256, 263, 265, 268
FIRMWARE, SECURITY_VERSION, MANAGEMENT, POOL, ATTESTATION_KEY = range(-70010, -70015, -1)
PLATFORM_DIGEST, ID, LIVE, LIVE_AT_CREATION, IMAGES = range(-70020, -70025, -1)
ENTRY, DEVICE_TREE, RESOURCES, REGISTERS, FILTERS = range(-70025, -70030, -1)
NAME, DIGEST, PLACE = 1, 2, 3
CORES, MEMORY, DEVICES, CACHE_WAYS = 1, 2, 3, 4
WINDOW, READ_ONLY, DMA, DEVICE_CORE = 2, 3, 4, 5
KIND, CORE = 1, 2
PMP_CONFIG, PMP_ADDRESSES, PMP_MSECCFG = 3, 4, 5
GPT_GPCCR, GPT_RUNS, GPT_SCR = 3, 4, 5
BINDING_VCPU = 3

DEBUG_DISABLED_SINCE_BOOT, DEBUG_STATES = 2, 5
DIGEST_SIZE, MAX_NAME, MAX_PMP_ENTRIES, GPI_LIMIT = 32, 31, 64, 16
CORE_LIMIT = 1 << 32  # A device tree names a core in one cell.
# A map of 11 or 12 claims that starts with the challenge, as the encoder and any canonical one write it.
_CHALLENGE_FIRST = b"\xab\x0a\x58\x40", b"\xac\x0a\x58\x40"
_CHALLENGE_BYTES = slice(4, 4 + claims.CHALLENGE_SIZE)


def read(parts: Fields, cache: PlatformCache | None = None) -> Evidence:
    parts.only(PLATFORM_PART, SLICE_PART, TREE_PART)
    platform_part, blob = parts.get(PLATFORM_PART, bytes), parts.optional(TREE_PART, bytes)
    signed, payload = _opened(parts.get(SLICE_PART, bytes), "slice part")
    lasting = None
    if payload.startswith(_CHALLENGE_FIRST):
        lasting = platform_part, payload[: _CHALLENGE_BYTES.start] + payload[_CHALLENGE_BYTES.stop :], blob
        if cache is not None and (earlier := cache.earlier(lasting)):
            return _renewed(earlier, payload[_CHALLENGE_BYTES], signed)
    platform = (cache and cache.part(FORMAT, platform_part)) or _platform(platform_part)
    key = cose.read_point(platform.vouches_for, "attestation key")
    fields = _claims(payload, "slice part", SLICE_PROFILE)
    fields.only(PROFILE, CHALLENGE, *range(PLATFORM_DIGEST, FILTERS - 1, -1))
    bindings = [
        Binding("platform part", fields.sized(PLATFORM_DIGEST, DIGEST_SIZE), sha256(platform_part).digest())
    ]
    if tree := _device_tree(fields, blob):
        bindings.append(Binding("device tree", tree.digest, sha256(tree.blob).digest()))
    guest = claims.Guest(
        SLICE_PROFILE,
        fields.sized(CHALLENGE, claims.CHALLENGE_SIZE),
        fields.each(REGISTERS, _digest, claims.REGISTER_COUNT, claims.REGISTER_COUNT),
        slice=claims.Slice(
            id=fields.uint(ID),
            live=fields.each(LIVE, cbor.uint, 1),
            live_at_creation=fields.each(LIVE_AT_CREATION, cbor.uint, 1),
            images=fields.each(IMAGES, _image, 1),
            entry=fields.uint(ENTRY),
            resources=_resources(*fields.at(RESOURCES), least=1),
            filters=fields.each(FILTERS, _filter, 1),
            device_tree=tree,
        ),
    )
    found = claims.Claims(FORMAT, key, platform.claims, guest)
    return Evidence(
        found,
        platform.signed,
        ((key, signed),),
        tuple(bindings),
        names_its_key=True,
        platform_part=platform,
        lasting=lasting,
    )


def _renewed(earlier: Evidence, challenge: bytes, signed: Signed) -> Evidence:
    ((key, _),) = earlier.delegated
    found = replace(earlier.claims, guest=replace(earlier.claims.guest, challenge=challenge))
    return replace(earlier, claims=found, delegated=((key, signed),))


def _opened(data: bytes, name: str) -> tuple[Signed, bytes]:
    signed, payload = cose.open_sign1(data, name)
    if signed.curve is not P256:
        raise MalformedError(f"{name}: expected a signature on {P256.name}, found {signed.curve.name}")
    return signed, payload


def _claims(payload: bytes, name: str, profile: str) -> Fields:
    fields = Fields(cbor.decode(payload, name), name)
    if (found := fields.get(PROFILE, str)) != profile:
        raise MalformedError(f"{name}: expected profile {profile!r}, found {found!r}")
    return fields


def _platform(data: bytes) -> PlatformPart:
    signed, payload = _opened(data, "platform part")
    fields = _claims(payload, "platform part", PLATFORM_PROFILE)
    fields.only(PROFILE, INSTANCE_ID, DEBUG, BOOT_ID, *range(FIRMWARE, ATTESTATION_KEY - 1, -1))
    platform = claims.Platform(
        PLATFORM_PROFILE,
        fields.sized(INSTANCE_ID, 1 + DIGEST_SIZE),
        "debug" if fields.uint(DEBUG, DEBUG_STATES) < DEBUG_DISABLED_SINCE_BOOT else "secured",
        fields.each(FIRMWARE, _component, 1),
        security_version=fields.uint(SECURITY_VERSION),
        host=claims.Host(
            fields.sized(BOOT_ID, DIGEST_SIZE),
            _resources(*fields.at(MANAGEMENT)),
            fields.each(POOL, _range, 1),
        ),
    )
    return PlatformPart(FORMAT, data, signed, platform, fields.sized(ATTESTATION_KEY, 1 + 2 * P256.size))


def _device_tree(fields: Fields, blob: bytes | None) -> claims.DeviceTree | None:
    if (DEVICE_TREE in fields) != (blob is not None):
        raise MalformedError("token: a device tree and its digest must come together")
    if blob is None:
        return None
    loaded = Fields(*fields.at(DEVICE_TREE)).only(DIGEST, PLACE)
    return claims.DeviceTree(loaded.sized(DIGEST, DIGEST_SIZE), _range(*loaded.at(PLACE)), blob)


def _digest(value: object, where: str) -> bytes:
    return cbor.sized(value, where, (DIGEST_SIZE,))


def _name(fields: Fields) -> str:
    name = fields.get(NAME, str)
    if not 1 <= len(name.encode()) <= MAX_NAME:
        raise MalformedError(f"{fields.where}: expected a name of 1 to {MAX_NAME} bytes")
    return name


def _core(value: object, where: str) -> int:
    return cbor.uint(value, where, CORE_LIMIT)


def _range(value: object, where: str) -> Range:
    base, size = cbor.array(value, where, 2, 2)
    try:
        return Range(cbor.uint(base, where), cbor.uint(size, where))
    except ValueError as error:
        raise MalformedError(f"{where}: {error}") from error


def _component(value: object, where: str) -> claims.Component:
    fields = Fields(value, where).only(NAME, DIGEST)
    return claims.Component(_name(fields), fields.sized(DIGEST, DIGEST_SIZE))


def _image(value: object, where: str) -> claims.Image:
    fields = Fields(value, where).only(NAME, DIGEST, PLACE)
    return claims.Image(_name(fields), fields.sized(DIGEST, DIGEST_SIZE), _range(*fields.at(PLACE)))


def _device(value: object, where: str) -> Device:
    fields = Fields(value, where).only(NAME, WINDOW, READ_ONLY, DMA, DEVICE_CORE)
    core = fields.uint(DEVICE_CORE, CORE_LIMIT) if DEVICE_CORE in fields else None
    window = _range(*fields.at(WINDOW))
    return Device(_name(fields), window, fields.get(READ_ONLY, bool), core, fields.each(DMA, _range))


def _resources(value: object, where: str, least: int = 0) -> Resources:
    fields = Fields(value, where).only(CORES, MEMORY, DEVICES, CACHE_WAYS)
    return Resources(
        fields.each(CORES, _core, least),
        fields.each(MEMORY, _range, least),
        fields.each(DEVICES, _device),
        fields.uint(CACHE_WAYS),
    )


def _gpt_run(value: object, where: str) -> tuple[Range, int]:
    *span, gpi = cbor.array(value, where, 3, 3)
    return _range(span, where), cbor.uint(gpi, where, GPI_LIMIT)


def _filter(value: object, where: str) -> claims.Filter:
    fields = Fields(value, where)
    kind, core = fields.get(KIND, str), fields.uint(CORE, CORE_LIMIT)
    if kind == "pmp":
        fields.only(KIND, CORE, PMP_CONFIG, PMP_ADDRESSES, PMP_MSECCFG)
        addresses = fields.each(PMP_ADDRESSES, cbor.uint, 1, MAX_PMP_ENTRIES)
        mseccfg = fields.uint(PMP_MSECCFG) if PMP_MSECCFG in fields else None
        return claims.PmpFilter(core, fields.sized(PMP_CONFIG, len(addresses)), addresses, mseccfg)
    if kind == "gpt":
        fields.only(KIND, CORE, GPT_GPCCR, GPT_RUNS, GPT_SCR)
        runs = fields.each(GPT_RUNS, _gpt_run, 1)
        return claims.GptFilter(core, fields.uint(GPT_GPCCR), runs, fields.uint(GPT_SCR))
    if kind == "binding":
        return claims.BindingFilter(core, fields.only(KIND, CORE, BINDING_VCPU).uint(BINDING_VCPU))
    raise MalformedError(f"{where}: expected a filter of kind pmp, gpt or binding, found {kind!r}")
