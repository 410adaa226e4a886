"""`inspect --strict`."""

import copy
import json

import cbor2
import pytest

from slicecheck_verifier.conformance import nonconformities
from slicecheck_verifier.errors import MalformedError
from slicecheck_verifier.formats import cca, read_evidence
from slicecheck_verifier.formats import slice_token as st
from slicecheck_verifier.testing import RealmAttester, SliceAttester, slice_resources

LONG_MEASUREMENTS = {"cca-evcli", "cca-rust-02", "cca-veraison-e2e", "cca-veraison-good"}
MISSING = object()


def findings(token):
    return [reason.message for reason in nonconformities(token)]


def assert_names(found, *places):
    assert len(found) == len(places), found
    for place in places:
        assert any(place in line for line in found), (place, found)


def test_every_fault_of_a_slice_token_in_one_run(slicecheck, tmp_path):
    attester = SliceAttester()
    (tmp_path / "good").write_bytes(attester.token())
    assert slicecheck("inspect", "--strict", tmp_path / "good").returncode == 0
    attester.platform |= {st.DEBUG: 9, st.INSTANCE_ID: bytes(33), 7: 0}
    del attester.platform[st.BOOT_ID]
    attester.guest |= {st.CHALLENGE: b"short", st.LIVE: [2], st.PLATFORM_DIGEST: bytes(32)}
    attester.guest[st.IMAGES][0] |= {st.NAME: "", st.PLACE: [0, 0]}
    attester.guest[st.FILTERS][1] |= {st.PMP_CONFIG: b"\0", st.CORE: 1}
    (tmp_path / "bad").write_bytes(attester.token())
    done = slicecheck("inspect", "--strict", tmp_path / "bad", "--format", "json")
    assert done.returncode == 1
    assert_names(
        json.loads(done.stdout)["results"][0]["details"]["reasons"],
        *("debug status (263)", "instance id (256)", "unknown key 7", "boot id (268): missing"),
        *("challenge (10)", "live slices", "platform digest", "[0], name", "[0], place", "[1], pmpcfg"),
        "one for each of cores [1, 2]",
    )


def test_every_fault_of_a_cca_token_in_one_run():
    attester = RealmAttester()
    attester.platform |= {cca.LIFECYCLE: 0x3100, cca.CHALLENGE: bytes(32), cca.PLATFORM_HASH: "md5", 9: 9}
    del attester.platform[cca.COMPONENTS][0][cca.COMPONENT_SIGNER]
    attester.guest |= {cca.RIM: bytes(64), cca.REMS: [bytes(32), "x"], cca.PERSONALISATION: b""}
    assert_names(
        findings(attester.token()),
        *("lifecycle", "the digest of the realm key", "'md5'", "signer id (5): missing"),
        *("RIM", "expected 4 items", "REMs (44239)[1]", "personalisation"),
    )


def test_an_unreadable_part_hides_nothing_in_the_other():
    attester = RealmAttester(tag=399)
    attester.guest[cca.CHALLENGE] = b""
    parts = dict(cbor2.loads(attester.token()).value) | {cca.PLATFORM_PART: b"\x84"}
    assert_names(findings(cbor2.dumps(cbor2.CBORTag(399, parts))), "platform part: ", "challenge")


def test_published_tokens(vectors):
    for folder in vectors.glob("cca-*"):
        expected = ["RIM", *(f"[{index}]" for index in range(4))] if folder.name in LONG_MEASUREMENTS else []
        assert_names(findings((folder / "token.cbor").read_bytes()), *expected)


@pytest.mark.parametrize("tag", [399, 907])
@pytest.mark.parametrize("realm", cca.REALM_PROFILES)
@pytest.mark.parametrize("platform", cca.BINDING_CLAIM_BY_PROFILE)
def test_every_profile_conforms(platform, realm, tag):
    assert findings(RealmAttester(platform, realm, tag=tag).token()) == []


def places(value):
    members = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, member in list(members)[: 3 if isinstance(value, list) else None]:
        yield value, key
        yield from places(member)


@pytest.mark.parametrize(
    "attester", [SliceAttester(slice_resources((1,))), RealmAttester()], ids=["slice", "cca"]
)
def test_whatever_the_reader_refuses_is_found_as_a_claim(attester):
    """The grammar and the readers are written apart; this holds them together."""
    refused = 0
    for holder, key in [*places(attester.platform), *places(attester.guest)]:
        kept = copy.copy(holder)
        for wrong in (MISSING, -1, (1 << 64) - 1, True, b"", "", [], {}, [[]], None):
            if wrong is MISSING:
                del holder[key]
            else:
                holder[key] = wrong
            token = attester.token()
            holder.clear()
            holder.update(kept) if isinstance(holder, dict) else holder.extend(kept)
            rules = {reason.rule for reason in nonconformities(token)}
            try:
                read_evidence(token)
            except MalformedError:
                refused += 1
                assert rules == {"conformance"}, (key, wrong)
    assert refused > 100
