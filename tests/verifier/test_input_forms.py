"""Evidence and keys as people save them."""

import base64
import datetime
import io
import json
import textwrap

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from hypothesis import given, settings
from hypothesis import strategies as st

from slicecheck_verifier.appraise import appraise
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.formats import MAX_EVIDENCE_SIZE, MAX_TEXT_SIZE
from slicecheck_verifier.keys import read_key
from slicecheck_verifier.policy.files import policy_text
from slicecheck_verifier.sources import read_token
from slicecheck_verifier.testing import NONCE, RealmAttester, SliceAttester

SPELLINGS = {
    "hex": lambda data: data.hex(),
    "upper hex": lambda data: "0X" + data.hex().upper() + "\r\n",
    "hex wrapped inside a byte": lambda data: textwrap.fill(data.hex(), 75),
    "spaced hex": lambda data: data.hex(" "),
    "hex with colons": lambda data: data.hex(":"),
    "base64": lambda data: base64.b64encode(data).decode() + "\n",
    "wrapped base64": lambda data: "\ufeff" + base64.encodebytes(data).decode().replace("\n", "\r\n"),
    "base64url": lambda data: base64.urlsafe_b64encode(data).decode(),
    "unpadded base64url": lambda data: base64.urlsafe_b64encode(data).decode().rstrip("="),
}


@pytest.mark.parametrize("kind", [SliceAttester, RealmAttester])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_token_as_text_is_judged_as_the_binary_is(kind, spelling):
    attester = kind()
    token, policy = attester.token(), attester.policy()
    appraisal = appraise(SPELLINGS[spelling](token).encode(), policy, nonce=NONCE)
    assert appraisal.passed
    assert appraisal == appraise(token, policy, nonce=NONCE)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda token: b" \r\n", "empty"),
        (lambda token: token.hex()[:-1].encode(), "cut short"),
        (lambda token: token.hex().encode() + b"\n$ exit\n", "other text"),
        (lambda token: token.hex().encode() * 2, "trailing"),
        (lambda token: base64.b64encode(token)[:400], "CBOR"),
        (lambda token: token.hex().encode("utf-16"), "UTF-16"),
        (lambda token: token + b"\n", "trailing"),
        (lambda token: token.hex().encode().hex().encode(), "expected a slice or CCA token"),
        (lambda token: (token + bytes(MAX_EVIDENCE_SIZE)).hex().encode(), f"limit of {MAX_EVIDENCE_SIZE}"),
        (lambda token: token.hex().encode() + b" " * MAX_TEXT_SIZE, f"limit of {MAX_TEXT_SIZE}"),
    ],
)
def test_spoiled_evidence_is_refused_with_its_cause(spoil, cause):
    attester = SliceAttester()
    data = read_token(io.BytesIO(spoil(attester.token())))
    (reason,) = appraise(data, attester.policy(), nonce=NONCE).reasons
    assert reason.rule == "format"
    assert cause in reason.message


def test_base64_on_standard_input(slicecheck, tmp_path):
    attester = RealmAttester()
    (tmp_path / "policy.toml").write_text(policy_text(attester.policy()))
    verify = ("verify", "-", "--policy", tmp_path / "policy.toml", "--nonce", NONCE.hex().upper())
    assert slicecheck(*verify, input=base64.encodebytes(attester.token()).decode()).returncode == 0


def pem(key, encoding=Encoding.PEM):
    return key.public_key().public_bytes(encoding, PublicFormat.SubjectPublicKeyInfo)


def point(key, form=PublicFormat.UncompressedPoint):
    return key.public_key().public_bytes(Encoding.X962, form)


def jwk(key, **more):
    size = key.curve.key_size // 8
    x, y = (SPELLINGS["unpadded base64url"](point(key)[at : at + size]) for at in (1, 1 + size))
    return {"kty": "EC", "crv": f"P-{key.curve.key_size}", "x": x, "y": y, **more}


def certificate(key, encoding, comment=b"none"):
    name, day = x509.Name.from_rfc4514_string("CN=machine"), datetime.datetime(2020, 1, 1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, day, day)
    builder = builder.add_extension(
        x509.UnrecognizedExtension(x509.ObjectIdentifier("1.2.3"), comment), False
    )
    return builder.sign(other_key(), hashes.SHA256()).public_bytes(encoding)


def other_key():
    return ec.generate_private_key(ec.SECP256R1())


KEY_FORMS = {
    "PEM": pem,
    "PEM from Windows": lambda key: b"\xef\xbb\xbf" + pem(key).replace(b"\n", b"\r\n"),
    "PEM in a letter": lambda key: b"Our key:\n" + textwrap.indent(pem(key).decode(), "  ").encode() + b"Bye",
    "DER": lambda key: pem(key, Encoding.DER),
    "DER in base64": lambda key: base64.b64encode(pem(key, Encoding.DER)),
    "point": point,
    "point in hex": lambda key: point(key).hex(":").upper().encode(),
    "compressed point": lambda key: point(key, PublicFormat.CompressedPoint),
    "JWK": lambda key: json.dumps(jwk(key, kid="a")).encode(),
    "JWK set": lambda key: json.dumps({"keys": [jwk(key)]}).encode(),
    "PEM certificate": lambda key: certificate(key, Encoding.PEM),
    "DER certificate": lambda key: certificate(key, Encoding.DER),
    "certificate that quotes another key": lambda key: certificate(key, Encoding.DER, pem(other_key())),
}


@pytest.mark.parametrize("curve", [ec.SECP256R1(), ec.SECP384R1()], ids=lambda curve: curve.name)
@pytest.mark.parametrize("form", KEY_FORMS)
def test_key_forms(form, curve):
    key = ec.generate_private_key(curve)
    assert read_key(KEY_FORMS[form](key)).point == point(key)


def test_every_producers_own_key_file(vectors):
    originals = list(vectors.glob("*/key.orig.*"))
    assert originals
    for path in originals:
        assert read_key(path.read_bytes()) == read_key(path.with_name("key.pem").read_bytes()), path


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda key: b"", "expected a P-256"),
        (lambda key: key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()), "private"),
        (lambda key: key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption()), "private"),
        (lambda key: json.dumps(jwk(key, d="AA")).encode(), "private"),
        (lambda key: pem(key) + pem(other_key()), "several keys"),
        (lambda key: pem(key) + certificate(other_key(), Encoding.PEM), "several keys"),
        (lambda key: json.dumps({"keys": [jwk(key), jwk(other_key())]}).encode(), "several keys"),
        (lambda key: json.dumps(jwk(key) | {"y": "AA"}).encode(), "not a point"),
        (lambda key: json.dumps(jwk(key)).encode()[:-1] + b', "x": "AA"}', "repeats"),
        (lambda key: b'{"kty": "RSA"}', '"kty": "EC"'),
        (lambda key: b"[" * 100_000, "nested"),
        (lambda key: pem(key)[:-30], "no END line"),
        (lambda key: pem(ec.generate_private_key(ec.SECP256K1())), "secp256k1"),
        (lambda key: pem(ed25519.Ed25519PrivateKey.generate()), "Ed25519"),
        (lambda key: b"\x00\x01\x05" + bytes(144), "Z is 1"),
    ],
)
def test_unusable_keys(make, cause):
    with pytest.raises(VerifierError, match=cause):
        read_key(make(other_key()))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from(["PEM", "DER", "point", "JWK", "PEM certificate", "DER certificate"]),
    st.integers(0, 1000),
    st.binary(max_size=3),
)
def test_a_damaged_key_file_never_gives_an_unrelated_key(form, at, patch):
    key = ec.derive_private_key(12345, ec.SECP256R1())
    data = KEY_FORMS[form](key)
    at %= len(data)
    try:
        found = read_key(data[:at] + patch + data[at + 1 :])
    except VerifierError:
        return
    assert found.point[1:33] == point(key)[1:33]
