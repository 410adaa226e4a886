"""Every claim at the edge of what its format allows, and one step past it."""

import copy
from functools import reduce
from operator import getitem

import cbor2
import pytest

from slicecheck_verifier.claims import PROTOTYPE
from slicecheck_verifier.errors import MalformedError
from slicecheck_verifier.formats import MAX_EVIDENCE_SIZE, cbor, cca, cose, read_evidence, unwrap
from slicecheck_verifier.formats import slice_token as st
from slicecheck_verifier.keys import P256, P384
from slicecheck_verifier.testing import (
    RealmAttester,
    Signer,
    SliceAttester,
    arm_resources,
    confining_gpt,
    prototype_log,
)

PMP, GPT, REALM = SliceAttester(), SliceAttester(arm_resources(), confine=confining_gpt), RealmAttester()
BOUND = SliceAttester()
BOUND.guest[st.FILTERS] = [{st.KIND: "binding", st.CORE: 1, st.BINDING_VCPU: 0}]
GONE, TOP = object(), (1 << 64) - 1
FILTER, DEVICE = ("guest", st.FILTERS, 0), ("guest", st.RESOURCES, st.DEVICES, 0)
COMPONENT = ("platform", cca.COMPONENTS, 0)
CORES = [0, 2**32 - 1], [-1, 2**32]
DIGESTS = [bytes(32), bytes(48), bytes(64)], [bytes(31), bytes(65), "x" * 32, GONE]


def exactly(size):
    return [bytes(size)], [bytes(size - 1), bytes(size + 1), "x" * size, GONE]


def not_empty(attester, *path):
    return attester, path, [reduce(getitem, path, vars(attester))[:1]], [[], GONE]


EDGES = [
    *(not_empty(PMP, "guest", key) for key in (st.LIVE, st.LIVE_AT_CREATION, st.IMAGES, st.FILTERS)),
    *(not_empty(PMP, "guest", st.RESOURCES, key) for key in (st.CORES, st.MEMORY)),
    *(not_empty(PMP, "platform", key) for key in (st.FIRMWARE, st.POOL)),
    not_empty(GPT, *FILTER, st.GPT_RUNS),
    not_empty(REALM, "platform", cca.COMPONENTS),
    *((PMP, ("platform", st.MANAGEMENT, key), [[]], [GONE, {}]) for key in (st.CORES, st.MEMORY)),
    *((PMP, (*place, 0), [GONE], [0]) for place in (DEVICE, FILTER, ("guest", st.IMAGES, 0))),
    *((PMP, (*place, 0), [GONE], [0]) for place in (("platform", st.FIRMWARE, 0), ("guest", st.RESOURCES))),
    *((attester, (*FILTER, 6), [GONE], [0]) for attester in (PMP, GPT, BOUND)),
    *((PMP, ("guest", key), [GONE], [0]) for key in (st.PLATFORM_DIGEST + 1, st.FILTERS - 1)),
    *((PMP, ("platform", key), [GONE], [0]) for key in (st.FIRMWARE + 1, st.ATTESTATION_KEY - 1)),
    (PMP, ("guest", st.ID), [0, TOP], [-1, True, GONE]),
    (PMP, ("guest", st.LIVE), [[0], [TOP], [1] * 1024], [[-1], [True], [1] * 1025, b"\1"]),
    (PMP, ("guest", st.REGISTERS), [], [[bytes(32)] * 3, [bytes(32)] * 5, [bytes(48)] * 4, ["x" * 32] * 4]),
    (PMP, ("guest", st.IMAGES, 0, st.NAME), ["x", "x" * 31], ["", "x" * 32, "é" * 16, b"x"]),
    (
        PMP,
        ("guest", st.IMAGES, 0, st.PLACE),
        [[0, 1], [TOP, 1]],
        [[0], [0, 1, 2], [0, 0], [TOP, 2], [True, 1]],
    ),
    (PMP, ("guest", st.RESOURCES, st.CORES, 0), *CORES),
    (PMP, (*DEVICE, st.DEVICE_CORE), *CORES),
    (PMP, (*DEVICE, st.READ_ONLY), [True], [1, GONE]),
    (PMP, (*FILTER, st.CORE), *CORES),
    (PMP, (*FILTER, st.KIND), [], ["iommu", 1]),
    (PMP, (*FILTER, st.PMP_CONFIG), *exactly(16)),
    (PMP, (*FILTER, st.PMP_MSECCFG), [GONE, TOP], [None, -1]),
    (GPT, (*FILTER, st.GPT_RUNS, 0), [[0, 1, 15]], [[0, 1, 16], [0, 1], [0, 1, 2, 3], []]),
    (PMP, ("platform", st.DEBUG), [0, 4], [5]),
    (PMP, ("platform", st.INSTANCE_ID), *exactly(33)),
    (REALM, ("platform", cca.INSTANCE_ID), *exactly(33)),
    (REALM, ("platform", cca.IMPLEMENTATION_ID), *exactly(32)),
    (REALM, ("platform", cca.LIFECYCLE), [0, 0xFFFF], [0x1_0000, 0x1_3000]),
    (REALM, ("platform", cca.PLATFORM_HASH), [], [GONE, 1]),
    (REALM, COMPONENT, [], [[], 1, REALM.platform[cca.COMPONENTS][0] | {1: 7, 4: 7}]),
    (REALM, (*COMPONENT, cca.COMPONENT_DIGEST), *DIGESTS),
    (REALM, (*COMPONENT, cca.COMPONENT_SIGNER), *DIGESTS),
    (REALM, (*COMPONENT, cca.COMPONENT_TYPE), [GONE], [1, None]),
    (REALM, (*COMPONENT, cca.COMPONENT_VERSION), ["1"], [1, None]),
    (REALM, ("guest", cca.RIM), *DIGESTS),
    (REALM, ("guest", cca.REMS), [[bytes(48)] * 4], [[bytes(32)] * 3, [bytes(32)] * 5, [bytes(31)] * 4]),
    (REALM, ("guest", cca.PERSONALISATION), *exactly(64)),
    (REALM, ("guest", cca.BINDING_HASH), ["sha-512"], ["md5", GONE]),
]


def read_with(attester, path, value):
    attester = copy.copy(attester)
    attester.guest, attester.platform = copy.deepcopy((attester.guest, attester.platform))
    holder = reduce(getitem, path[:-1], vars(attester))
    holder[path[-1]] = value
    if value is GONE:
        del holder[path[-1]]
    return read_evidence(attester.token())


@pytest.mark.parametrize(
    ("attester", "path", "allowed", "refused"), EDGES, ids=[str(row[1]) for row in EDGES]
)
def test_a_claim(attester, path, allowed, refused):
    for value in allowed:
        read_with(attester, path, value)
    for value in refused:
        with pytest.raises(MalformedError, match=r"^(platform|slice|realm) part(\[-?\d+\])*: "):
            read_with(attester, path, value)


@pytest.mark.parametrize(("count", "is_allowed"), [(0, False), (1, True), (64, True), (65, False)])
def test_how_many_pmp_entries(count, is_allowed):
    state = {st.KIND: "pmp", st.CORE: 1, st.PMP_CONFIG: bytes(count), st.PMP_ADDRESSES: [0] * count}
    if is_allowed:
        assert read_with(PMP, FILTER, state).claims.guest.slice.filters[0].mseccfg is None
    else:
        with pytest.raises(MalformedError, match="1 to 64 items"):
            read_with(PMP, FILTER, state)


def test_claims_reach_the_rules_as_they_were_signed():
    evidence = read_with(PMP, (*FILTER, st.PMP_MSECCFG), 4)
    platform, guest = evidence.claims.platform, evidence.claims.guest
    assert (platform.profile, guest.profile) == (st.PLATFORM_PROFILE, st.SLICE_PROFILE)
    assert (guest.slice.filters[0].mseccfg, evidence.names_its_key) == (4, True)


def test_complaints_say_what_was_found():
    fields = cbor.Fields({1: "text", 2: 9}, "here")
    for read, complaint in (
        (lambda: fields.get(1, int), "here[1]: expected an integer, found text"),
        (lambda: fields.optional(1, int), "here[1]: expected an integer, found text"),
        (lambda: fields.uint(2, 9), "here[2]: expected 0 to 8, found 9"),
        (lambda: cbor.Fields([], "here"), "here: expected a map, found an array"),
        (lambda: cbor.decode_tagged(b"\x80", "here"), "here: expected a tagged value"),
        (
            lambda: cbor.decode(b"\xc1\0", "here", tags=cbor.Tags({18})),
            "here: bad CBOR: tag 1 does not belong in evidence",
        ),
    ):
        with pytest.raises(MalformedError) as refusal:
            read()
        assert str(refusal.value) == complaint
    assert cbor.decode(b"\xd2\0", "here", tags=cbor.Tags({18})) == cbor2.CBORTag(18, 0)
    assert cbor.array([], "here") == []


def test_a_realms_parts_are_wrapped_in_one_way():
    parts = dict(cbor2.loads(REALM.token()).value)
    content_format, signed = parts[cca.REALM_PART]
    assert read_evidence(REALM.token()).claims.guest.hash_name == "sha-256"
    for wrapper in ([content_format + 1, signed], [content_format, signed, 0], [content_format]):
        with pytest.raises(MalformedError, match=r"content format|2 items"):
            read_evidence(cbor2.dumps(cbor2.CBORTag(REALM.tag, parts | {cca.REALM_PART: wrapper})))


def test_a_lifecycle_outside_the_table_is_unknown():
    assert read_with(REALM, ("platform", cca.LIFECYCLE), 0x3100).claims.platform.lifecycle == "unknown"


def test_a_console_log_counts_cores_in_decimal_and_memory_in_hex():
    log = prototype_log(Signer(P384), cores=12, memory=0xA000)
    claims = read_evidence(b"signature: of an earlier command\n" + log).claims
    report = claims.guest.prototype
    assert (claims.format, claims.platform.instance_id) == (PROTOTYPE, b"")
    assert (report.cores, report.memory, report.data[:6]) == (12, 0xA000, b"attest")
    with pytest.raises(MalformedError, match="expected `hart_count =`"):
        read_evidence(log.replace(b"= 12", b"= c"))


def test_the_limit_on_size():
    largest = b"\xd9\x01\x8f".ljust(MAX_EVIDENCE_SIZE)
    assert unwrap(largest) == largest
    with pytest.raises(MalformedError, match="larger than"):
        unwrap(largest + b" ")


def test_nesting_and_the_two_ways_to_read_a_map():
    cbor.decode(b"\x81" * cbor.MAX_DEPTH + b"\0", "here")
    for data in (
        b"\x81" * (cbor.MAX_DEPTH + 1) + b"\0",
        b"\x9f\xff",
        b"\xa2\1\0\1\0",
        b"\xa1\xf5\0",
        b"\xc1\0",
    ):
        with pytest.raises(MalformedError, match="here: bad CBOR"):
            cbor.decode(data, "here")


SIGN1 = [cbor2.dumps({1: -7}), {}, b"\xa0", bytes(64)]


@pytest.mark.parametrize(
    ("tag", "content", "cause"),
    [
        (399, SIGN1, "found tag 399"),
        (18, SIGN1[:3], "4 items"),
        (18, [*SIGN1, b""], "4 items"),
        (18, ["text", *SIGN1[1:]], "header: expected a byte string"),
        (18, [cbor2.dumps({1: -7, 2: [9]}), *SIGN1[1:]], "critical"),
        (18, [cbor2.dumps({1: -8}), *SIGN1[1:]], "found -8"),
        (18, [SIGN1[0], {4: b""}, *SIGN1[2:]], "unknown key 4"),
        (18, [*SIGN1[:2], None, SIGN1[3]], "payload: expected a byte string"),
        (18, [*SIGN1[:3], bytes(96)], "expected 64 bytes"),
        (18, [*SIGN1[:3], "x" * 64], "signature: expected a byte string"),
    ],
)
def test_a_signed_part(tag, content, cause):
    with pytest.raises(MalformedError, match=f"^here.*{cause}"):
        cose.read_sign1(cbor2.dumps(cbor2.CBORTag(tag, content)), "here")


@pytest.mark.parametrize("change", [{1: 1}, {-1: 3}, {3: -35}, {-2: bytes(32)}])
def test_a_cose_key(change):
    point = PMP.device.public.point
    key = {1: 2, -1: 1, 3: P256.cose_algorithm, -2: point[1:33], -3: point[33:]}
    assert cose.read_cose_key(cbor2.dumps(key), "here") == PMP.device.public
    with pytest.raises(MalformedError, match=r"^here"):
        cose.read_cose_key(cbor2.dumps(key | change), "here")


def test_a_point_has_one_encoding_so_that_a_revoked_key_has_no_alias():
    point = PMP.device.public.point
    hybrid = bytes([6 | point[-1] & 1]) + point[1:]
    for other in (hybrid, point[:-1]):
        with pytest.raises(MalformedError, match="not an uncompressed"):
            cose.read_point(other, "here")


def test_a_signature_of_another_length_never_holds():
    signature = PMP.device.sign(b"message")
    assert PMP.device.public.verifies(b"message", signature)
    assert not PMP.device.public.verifies(b"message", signature[:32] + b"\0" + signature[32:])
