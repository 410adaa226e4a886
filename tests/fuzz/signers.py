"""Attesters whose keys and signatures are the same in every run, so that a saved input can be run again."""

import functools
import itertools
from unittest import mock

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from slicecheck_verifier import testing
from slicecheck_verifier.keys import P256, read_key


class FixedSigner(testing.Signer):
    def __init__(self, number, curve=P256):
        kind, digest = (ec.SECP256R1, hashes.SHA256) if curve is P256 else (ec.SECP384R1, hashes.SHA384)
        self.private = ec.derive_private_key(0x5EED << 200 | number, kind())
        self._scheme = ec.ECDSA(digest(), deterministic_signing=True)
        form = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
        self.public = read_key(self.private.public_key().public_bytes(*form))
        self.sign = functools.lru_cache(64)(self._sign)

    def _sign(self, message):
        pair = utils.decode_dss_signature(self.private.sign(message, self._scheme))
        return b"".join(half.to_bytes(self.public.curve.size) for half in pair)


def attesters(first_key=1):
    """A RISC-V slice, an Arm slice and two realms, each on a machine of its own."""
    numbers = itertools.count(first_key)
    with mock.patch.object(testing, "Signer", lambda curve=P256: FixedSigner(next(numbers), curve)):
        return [
            testing.SliceAttester(),
            testing.SliceAttester(testing.arm_resources(), confine=testing.confining_gpt),
            testing.RealmAttester(),
            testing.RealmAttester("http://arm.com/CCA-SSD/1.0.0", None, tag=399),
        ]
