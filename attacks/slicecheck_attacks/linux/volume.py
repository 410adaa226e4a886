"""Makes a LUKS2 volume in a file, without root or the device mapper."""

import secrets
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from slicecheck_attacks.linux.debian import run

CRYPTSETUP = "/sbin/cryptsetup"  # not on a user's PATH
SECTOR_SIZE, HEADER_SECTORS = 512, 1024
HEADER_SIZE = HEADER_SECTORS * SECTOR_SIZE
FORMAT = (
    *("--type=luks2", "--cipher=aes-xts-plain64", "--key-size=512", f"--sector-size={SECTOR_SIZE}"),
    *("--luks2-metadata-size=16k", "--luks2-keyslots-size=256k", f"--offset={HEADER_SECTORS}"),
    *("--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000"),
)


def encrypted(content: bytes, key: bytes) -> bytes:
    """`content` is whole sectors. `key` must be random, since it is hardly stretched."""
    volume_key = secrets.token_bytes(64)
    with tempfile.TemporaryDirectory() as scratch:
        volume, key_file = Path(scratch, "volume"), Path(scratch, "key")
        key_file.write_bytes(volume_key)
        volume.write_bytes(bytes(HEADER_SIZE + len(content)))
        options = ("--batch-mode", "--disable-locks", "--key-file=-", f"--volume-key-file={key_file}")
        run(CRYPTSETUP, "luksFormat", *FORMAT, *options, volume, given=key)
        parts = [volume.read_bytes()[:HEADER_SIZE]]
    for number, at in enumerate(range(0, len(content), SECTOR_SIZE)):
        cipher = Cipher(algorithms.AES(volume_key), modes.XTS(number.to_bytes(16, "little")))
        parts.append(cipher.encryptor().update(content[at : at + SECTOR_SIZE]))
    return b"".join(parts)
