"""The hook, called as `mkinitramfs` calls it, with this machine's initramfs-tools and Debian's Python."""

import os
import subprocess
from pathlib import Path

import pytest

import required
from slicecheck_attacks.linux import initramfs, volume

PROGRAMS = {
    "/usr/share/initramfs-tools/hook-functions": "initramfs-tools-core",
    "/usr/lib/python3/dist-packages/cryptography": "python3-cryptography",
    volume.CRYPTSETUP: "cryptsetup-bin",
}
LINE = b"data /dev/vda2 disk --line /dev/ttyS0\n"
SEAL_AND_UNSEAL = """
import sys
sys.path[:] = [sys.argv[1] + path for path in (*sys.path, "/usr/lib/python3/dist-packages")]
from slicecheck_sdk import __main__, sealing
key = sealing.new_key()
print(sealing.unseal(sealing.seal(b"opened", key.public_key()), key).decode(), sealing.__file__)
"""


@pytest.fixture(scope="module")
def header():
    for path, package in PROGRAMS.items():
        if not Path(path).exists():
            required.missing(f"{path} is missing (Debian package {package})")
    return volume.encrypted(b"", bytes(32))[: volume.HEADER_SIZE]


def run_hook(folder, volumes, header, boot_script="scripts/local-top/slicecheck"):
    settings, hook, out = folder / "slicecheck", folder / "hook", folder / "out"
    settings.mkdir()
    (settings / "volumes").write_bytes(volumes)
    (settings / "data.header").write_bytes(header)
    hook.symlink_to(initramfs.SDK / "initramfs/hook")
    (folder / boot_script).parent.mkdir(parents=True)
    (folder / boot_script).symlink_to(initramfs.SDK / "initramfs/local-top")
    out.mkdir()
    names = {"DESTDIR": out, "CONFDIR": folder, "verbose": "n", "version": "none", "MODULESDIR": folder}
    names |= {"__MODULES_TO_ADD": folder / "modules", "PATH": os.defpath}
    return subprocess.run([hook], env=names, capture_output=True, text=True), out


def test_it_adds_all_that_unlocking_needs(tmp_path, header):
    as_typed = b"\xef\xbb\xbf# volumes\r\n\r\n data\t/dev/vda2  disk --line /dev/ttyS0 # ours\r\n# the end"
    done, out = run_hook(tmp_path, as_typed, header)
    assert done.returncode == 0, done.stderr
    assert (out / "etc/slicecheck/volumes").read_bytes() == LINE
    assert (out / "etc/slicecheck/data.header").read_bytes() == header
    for name, source in initramfs.FROM_SDK.items():
        assert (out / name).read_bytes() == (initramfs.SDK / "initramfs" / source).read_bytes()
    assert os.access(out / "scripts/local-top/slicecheck", os.X_OK)
    assert list(out.glob("**/sbin/cryptsetup"))
    assert list(out.glob("**/libcryptsetup.so.*"))
    used = subprocess.check_output(["/usr/bin/python3", "-I", "-S", "-c", SEAL_AND_UNSEAL, out], text=True)
    assert used.startswith(f"opened {out}/")


@pytest.mark.parametrize(
    ("volumes", "cause"),
    [
        (b"# nothing\n", "lists no volume"),
        (b"data /dev/vda2 disk\n", "expected NAME VOLUME SECRET"),
        (LINE.replace(b"data", b"other"), "other.header must be a copy"),
    ],
)
def test_a_bad_list_fails_the_build(tmp_path, header, volumes, cause):
    done, _ = run_hook(tmp_path, volumes, header)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert cause in line


def test_a_boot_script_that_would_never_run_fails_the_build(tmp_path, header):
    done, _ = run_hook(tmp_path, LINE, header, boot_script="scripts/slicecheck")
    assert done.returncode == 1
    assert f"as {tmp_path}/scripts/local-top/slicecheck" in done.stderr
