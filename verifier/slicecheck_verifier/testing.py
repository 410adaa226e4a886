"""A software attester, for tests. No machine stands behind its tokens.

Each lists the firmware component `software-attester`, which fails every policy that does not set
`platform.allow_software_attester`. Change `platform`, `guest` or `tree`, then call `token()`.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import cbor2
import msgspec
from awscrt.crypto import EC, ECType

from slicecheck_sdk.layout import Device, Range, Resources
from slicecheck_verifier.appraise import challenge_for
from slicecheck_verifier.claims import REGISTER_COUNT, SOFTWARE_ATTESTER, GptFilter, PmpFilter
from slicecheck_verifier.formats import cbor, cca, cose, prototype
from slicecheck_verifier.formats import slice_token as st
from slicecheck_verifier.isolation import gpt, pmp
from slicecheck_verifier.keys import P256, P384, Curve, PrivateKey
from slicecheck_verifier.policy.draft import draft_policy
from slicecheck_verifier.policy.model import Policy
from slicecheck_verifier.slice_tree import describe

NONCE = bytes(range(64))
IMAGE = b"a guest image"
MANAGEMENT = Resources((0,), (Range(0x8000_0000, 0x20_0000),))
POOL = Range(0x8040_0000, 0xFC0_0000)
PMP_ENTRIES = 16
GPCCR, PROTECTED_SIZE = 0x1_3502, 1 << 40


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


class Signer(PrivateKey):
    """A fresh key pair."""

    def __init__(self, curve: Curve = P256) -> None:
        super().__init__(EC.new_generate(ECType.P_256 if curve is P256 else ECType.P_384))

    def sign1(self, payload: bytes) -> bytes:
        return cose.write_sign1(self, payload)


def slice_resources(
    cores: tuple[int, ...] = (1, 2), base: int = 0x8100_0000, size: int = 1 << 24
) -> Resources:
    """A slice with its cores' interrupt registers and the clock, as on QEMU's virt board."""
    devices = [Device("msip", Range(0x200_0000 + 4 * core, 4), core=core) for core in cores]
    devices.append(Device("mtime", Range(0x200_BFF8, 8), read_only=True))
    return Resources(cores, (Range(base, size),), tuple(devices))


def confining_filter(core: int, resources: Resources) -> PmpFilter:
    """A locked TOR pair for each range, in address order, and then entries that deny everything."""
    grants = [(span, pmp.RWX) for span in resources.memory]
    grants += [(device.window, pmp.R if device.read_only else pmp.R | pmp.W) for device in resources.devices]
    entries = []
    for span, rights in sorted(grants):
        entries += [(pmp.TOR, span.base >> 2), (pmp.TOR | rights, span.end >> 2)]
    entries += [(pmp.NAPOT, (1 << 64) - 1)] * max(PMP_ENTRIES - len(entries), 1)
    return PmpFilter(core, bytes(pmp.LOCKED | bits for bits, _ in entries), tuple(at for _, at in entries), 0)


def arm_resources(cores: tuple[int, ...] = (1, 2), base: int = 0x8100_0000, size: int = 1 << 24) -> Resources:
    """A slice whose only device is its bus, all in whole granules."""
    bus = Device(gpt.BUS, Range(0x8020_0000 + 0x4000 * cores[0], 0x4000), core=cores[0])
    return Resources(cores, (Range(base, size),), (bus,))


def confining_gpt(core: int, resources: Resources) -> GptFilter:
    """Realm for what the slice may write, and Root for the rest of 40 bits."""
    runs, end = [], 0
    for span in sorted([*resources.memory, *(d.window for d in resources.devices if not d.read_only)]):
        if end < span.base:
            runs.append((Range(end, span.base - end), gpt.ROOT))
        runs.append((span, gpt.REALM))
        end = span.end
    runs.append((Range(end, PROTECTED_SIZE - end), gpt.ROOT))
    return GptFilter(core, GPCCR, tuple(runs), gpt.SCR_REALM | gpt.SCR_IRQ_AND_FIQ)


def encode_filter(state: PmpFilter | GptFilter) -> dict[int, Any]:
    if isinstance(state, GptFilter):
        registers = {st.KIND: "gpt", st.CORE: state.core, st.GPT_GPCCR: state.gpccr, st.GPT_SCR: state.scr}
        return registers | {st.GPT_RUNS: [[*_pair(span), gpi] for span, gpi in state.runs]}
    fields = {st.KIND: "pmp", st.CORE: state.core, st.PMP_CONFIG: state.config}
    fields[st.PMP_ADDRESSES] = list(state.addresses)
    return fields if state.mseccfg is None else fields | {st.PMP_MSECCFG: state.mseccfg}


def encode_resources(resources: Resources) -> dict[int, Any]:
    def device(item: Device) -> dict[int, Any]:
        fields = {st.NAME: item.name, st.WINDOW: _pair(item.window), st.READ_ONLY: item.read_only}
        fields[st.DMA] = list(map(_pair, item.dma))
        return fields if item.core is None else fields | {st.DEVICE_CORE: item.core}

    return {
        st.CORES: list(resources.cores),
        st.MEMORY: list(map(_pair, resources.memory)),
        st.DEVICES: list(map(device, resources.devices)),
        st.CACHE_WAYS: resources.cache_ways,
    }


def _pair(span: Range) -> list[int]:
    return [span.base, span.size]


class Attester:
    device: Signer
    attestation: Signer
    platform: dict[Any, Any]
    guest: dict[Any, Any]

    def token(self) -> bytes:
        raise NotImplementedError

    def policy(self) -> Policy:
        """Pins the present claims, and accepts the software attester on purpose."""
        draft = draft_policy(self.token(), self.device.public)
        if isinstance(draft, list):
            raise ValueError(f"these claims make no policy: {draft[0]}")
        platform = msgspec.structs.replace(draft.platform, allow_software_attester=True)
        return msgspec.structs.replace(draft, platform=platform)


class SliceAttester(Attester):
    def __init__(
        self,
        resources: Resources | None = None,
        *,
        command_line: str = "quiet",
        nonce: bytes = NONCE,
        device: Signer | None = None,
        confine: Callable[[int, Resources], PmpFilter | GptFilter] = confining_filter,
    ) -> None:
        """For an Arm slice, give `arm_resources()` and `confine=confining_gpt`."""
        resources = resources or slice_resources()
        self.device, self.attestation = device or Signer(), Signer()
        self.tree: bytes | None = describe(resources, command_line)
        self._tree_address = resources.memory[0].end - 0x3000
        base = resources.memory[0].base
        self.platform = {
            st.PROFILE: st.PLATFORM_PROFILE,
            st.INSTANCE_ID: self.device.public.instance_id,
            st.DEBUG: 2,
            st.BOOT_ID: _digest(self.attestation.public.point),
            st.FIRMWARE: [{st.NAME: SOFTWARE_ATTESTER, st.DIGEST: _digest(SOFTWARE_ATTESTER.encode())}],
            st.SECURITY_VERSION: 1,
            st.MANAGEMENT: encode_resources(MANAGEMENT),
            st.POOL: [_pair(POOL)],
            st.ATTESTATION_KEY: self.attestation.public.point,
        }
        self.guest = {
            st.PROFILE: st.SLICE_PROFILE,
            st.CHALLENGE: challenge_for(nonce),
            st.ID: 1,
            st.LIVE: [1],
            st.LIVE_AT_CREATION: [1],
            st.IMAGES: [{st.NAME: "kernel", st.DIGEST: _digest(IMAGE), st.PLACE: [base, len(IMAGE)]}],
            st.ENTRY: base,
            st.RESOURCES: encode_resources(resources),
            st.REGISTERS: [bytes(st.DIGEST_SIZE)] * REGISTER_COUNT,
            st.FILTERS: [encode_filter(confine(core, resources)) for core in resources.cores],
        }

    def token(self) -> bytes:
        """The digests of the platform part and the tree are computed, unless `guest` sets them."""
        platform = self.device.sign1(cbor2.dumps(self.platform))
        parts = {st.PLATFORM_PART: platform}
        derived: dict[int, object] = {st.PLATFORM_DIGEST: _digest(platform)}
        if self.tree is not None:
            parts[st.TREE_PART] = self.tree
            place = [self._tree_address, len(self.tree)]
            derived[st.DEVICE_TREE] = {st.DIGEST: _digest(self.tree), st.PLACE: place}
        # The challenge comes first, as in the firmware's tokens.
        claims = sorted((derived | self.guest).items(), key=lambda claim: claim[0] != st.CHALLENGE)
        parts[st.SLICE_PART] = self.attestation.sign1(cbor2.dumps(dict(claims)))
        return cbor2.dumps(cbor2.CBORTag(cbor.TAG_COLLECTION, parts))


class RealmAttester(Attester):
    def __init__(
        self,
        platform_profile: str = "tag:arm.com,2023:cca_platform#1.0.0",
        realm_profile: str | None = "tag:arm.com,2023:realm#1.0.0",
        *,
        tag: int = cbor.TAG_CMW_COLLECTION,
        nonce: bytes = NONCE,
        device: Signer | None = None,
    ) -> None:
        self.device, self.attestation, self.tag = device or Signer(P384), Signer(P384), tag
        key = self.attestation.public.point
        if realm_profile:
            coordinates = {cose.KEY_X: key[1 : 1 + P384.size], cose.KEY_Y: key[1 + P384.size :]}
            key = cbor2.dumps(
                {cose.KEY_TYPE: cose.KEY_TYPE_EC2, cose.KEY_CURVE: P384.cose_curve, **coordinates}
            )
        component = {
            cca.COMPONENT_TYPE: SOFTWARE_ATTESTER,
            cca.COMPONENT_DIGEST: _digest(SOFTWARE_ATTESTER.encode()),
            cca.COMPONENT_SIGNER: _digest(b"a signer"),
        }
        self.platform = {
            cca.PROFILE: platform_profile,
            cca.BINDING_CLAIM_BY_PROFILE.get(platform_profile, cca.CHALLENGE): _digest(key),
            cca.INSTANCE_ID: self.device.public.instance_id,
            cca.IMPLEMENTATION_ID: bytes(32),
            cca.CONFIGURATION: b"\x01",
            cca.LIFECYCLE: 0x3000,
            cca.PLATFORM_HASH: "sha-256",
            cca.COMPONENTS: [component],
        }
        self.guest = {
            cca.CHALLENGE: challenge_for(nonce),
            cca.PERSONALISATION: bytes(64),
            cca.REALM_HASH: "sha-256",
            cca.REALM_KEY: key,
            cca.RIM: _digest(IMAGE),
            cca.REMS: [bytes(32)] * REGISTER_COUNT,
            cca.BINDING_HASH: "sha-256",
        }
        if realm_profile:
            self.guest[cca.PROFILE] = realm_profile

    def token(self) -> bytes:
        def part(signer: Signer, claims: dict[Any, Any]) -> object:
            signed = signer.sign1(cbor2.dumps(claims))
            return [cca.CONTENT_FORMAT_EAT, signed] if self.tag == cbor.TAG_CMW_COLLECTION else signed

        parts = {
            cca.PLATFORM_PART: part(self.device, self.platform),
            cca.REALM_PART: part(self.attestation, self.guest),
        }
        return cbor2.dumps(cbor2.CBORTag(self.tag, parts))


def prototype_log(
    device: Signer, word: bytes = b"a-fresh-nonce", cores: int = 2, memory: int = 1 << 29
) -> bytes:
    """What the Core Slicing prototype prints for `slice attest 1 WORD`, signed soundly.

    This format has no room for the `software-attester` mark: only the key tells it from a machine's.
    """
    data = (b"attest\x001\x00" + word).ljust(64, b"\0")[:64]
    kernel = hashlib.sha384(IMAGE).digest()
    report = prototype.REPORT.pack(data, memory, cores, kernel)
    signature = device.sign(report)
    dump = (report + signature)[prototype.DUMP_OFFSET :][: len(report)]
    return (
        f"signature:\n{signature.hex()}\nreport dump\n{dump.hex()}\n"
        f"\thart_count = {cores}\n\tmem_size = {memory:x}\n"
        f"\tdigest:\n\t{kernel.hex()}\n\tdata:\n\t{data.hex()}\n"
    ).encode()
