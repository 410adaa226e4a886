"""The firmware's keys, against another implementation of HKDF."""

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from native import abi
from native.claims import platform_claims, sha256

SECRET, VISOR, LOADER = sha256(b"secret"), sha256(b"visor"), sha256(b"loader")


def hkdf(secret, info):
    return HKDF(hashes.SHA256(), 32, None, info).derive(secret)


def derive(driver, secret, *digests):
    firmware = [{1: "firmware", 2: digest} for digest in digests]
    assert driver("boot", secret, abi.platform(platform_claims() | {-70010: firmware})) == [bytes(32)]
    return driver("keys")


@pytest.mark.parametrize("digests", [(), (VISOR,), (VISOR, LOADER)], ids=len)
def test_keys_are_hkdf_of_the_secret_which_is_erased(driver, digests):
    attestation = hkdf(SECRET, b"slicecheck attestation key")
    for digest in digests:
        attestation = hkdf(attestation, digest)
    assert derive(driver, SECRET, *digests) == [hkdf(SECRET, b"slicecheck device key"), attestation]


def test_other_firmware_changes_only_the_attestation_key(driver):
    builds = [(VISOR, LOADER), (LOADER, VISOR), (VISOR, VISOR), (LOADER, LOADER), (VISOR,)]
    device, attestation = zip(*(derive(driver, SECRET, *build) for build in builds), strict=True)
    assert (len(set(device)), len(set(attestation))) == (1, len(builds))
