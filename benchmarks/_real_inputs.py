"""Debian's binaries that the scanner is measured on, unpacked outside the checkout.

apt gets them from the machine's own sources, with a state of its own. Nothing is installed or run.
"""

import fnmatch
import lzma
import re
import subprocess
import tarfile
import tempfile
from pathlib import Path, PurePosixPath

from platformdirs import user_cache_path

FOLDER = user_cache_path("slicecheck-bench") / "debian"
KERNEL = "linux-image-amd64"
# By what each package is called, or the start of that: the name to give a file, and its path there.
PACKAGES = {
    KERNEL: {
        "kvm.ko": "*/kvm.ko*",
        "kvm-amd.ko": "*/kvm-amd.ko*",
        "kvm-intel.ko": "*/kvm-intel.ko*",
        "vmlinuz": "*/vmlinuz-*",
    },
    "xen-hypervisor": {"xen-syms": "*/xen-syms-*-amd64"},
    "opensbi": {"fw_jump.elf": "*/generic/fw_jump.elf"},
    "u-boot-qemu": {"uboot.elf": "*/qemu_arm64/uboot.elf"},
}
APT_CONFIG = """
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Architectures;
APT::Architecture "amd64";
Dir::State::Lists "{state}/lists";
Dir::State::Status "/dev/null";
Dir::Cache "{state}";
"""


class _Apt:
    def __init__(self, state: Path) -> None:
        self.state = state
        (state / "lists/partial").mkdir(parents=True)
        (state / "apt.conf").write_text(APT_CONFIG.format(state=state))
        self.run("apt-get", "update")

    def run(self, program: str, *arguments: str) -> str:
        command = [program, "-c", "apt.conf", *arguments]
        return subprocess.run(command, cwd=self.state, check=True, stdout=subprocess.PIPE, text=True).stdout

    def download(self, name: str) -> Path:
        if name == KERNEL:
            name = re.findall(r"linux-image-\d\S+", self.run("apt-cache", "depends", KERNEL))[0]
        elif name == "xen-hypervisor":
            name = self.run("apt-cache", "search", "--names-only", f"^{name}-.*-amd64-dbg$").split()[0]
        self.run("apt-get", "download", name)
        return next(self.state.glob(f"{name}_*.deb"))


def _unpack(package: Path, wanted: dict[str, str]) -> None:
    with (
        subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE) as unpacker,
        tarfile.open(fileobj=unpacker.stdout, mode="r|") as archive,
    ):
        for member in archive:
            for name, pattern in wanted.items():
                if member.isfile() and fnmatch.fnmatch(member.name, pattern):
                    content = archive.extractfile(member).read()
                    if PurePosixPath(member.name).suffix == ".xz":
                        content = lzma.decompress(content)
                    (FOLDER / f"{name}.package").write_text(package.stem)
                    (FOLDER / f"{name}.part").write_bytes(content)
                    (FOLDER / f"{name}.part").replace(FOLDER / name)


def real_inputs() -> dict[str, Path]:
    """Every file that PACKAGES names. `vmlinuz` is the compressed kernel with the modules' base BTF."""
    paths = {name: FOLDER / name for files in PACKAGES.values() for name in files}
    if lacking := [key for key, files in PACKAGES.items() if not all(paths[name].exists() for name in files)]:
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as state:
            apt = _Apt(Path(state))
            for key in lacking:
                _unpack(apt.download(key), PACKAGES[key])
    if absent := [name for name, path in paths.items() if not path.exists()]:
        raise FileNotFoundError(f"this release's packages do not hold {', '.join(absent)}")
    return paths


def package_of(name: str) -> str:
    """The package and version that a file came from."""
    return (FOLDER / f"{name}.package").read_text()
