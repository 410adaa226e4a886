"""Debian's riscv64 packages, unpacked in the cache. apt has a state of its own, and installs nothing."""

import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from slicecheck_attacks.build import cache
from slicecheck_attacks.errors import BuildError

RELEASE, ARCHITECTURE = "trixie", "riscv64"
PACKAGES = ("busybox-static", "cryptsetup-bin", "opensbi", "python3", "python3-cryptography")
BOOT_SCRIPTS = "initramfs-tools-core"
MODULES = ("loop", "xts", "dm-mod", "dm-crypt")
APT_CONFIG = """
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Architectures;
APT::Architecture "{architecture}";
Dir::Etc::SourceList "{state}/sources.list";
Dir::Etc::SourceParts "{state}/parts";
Dir::State "{state}";
Dir::State::Lists "{state}/lists";
Dir::State::Status "/dev/null";
Dir::Cache "{state}";
Dir::Cache::Archives "{state}/archives";
Debug::NoLocking "true";
"""


def run(*command: str | Path, cwd: Path | None = None, given: bytes = b"") -> str:
    try:
        done = subprocess.run(command, cwd=cwd, input=given, capture_output=True)
    except FileNotFoundError as error:
        raise BuildError(f"{command[0]} was not found: use `./run linux` on Debian 12 or 13") from error
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines() or [f"status {done.returncode}"]
        raise BuildError(f"{command[0]} failed: {lines[-1]}")
    return done.stdout.decode()


def root() -> Path:
    """The packages' files. Of the kernel's, only `vmlinux` and those of MODULES are kept."""
    return cache.folder("debian", [RELEASE, ARCHITECTURE, *PACKAGES, BOOT_SCRIPTS, *MODULES], _obtain)


def _mirror() -> str:
    for release in (RELEASE, "bookworm"):
        query = ("--format", "$(REPO_URI)", "Origin: Debian", f"Codename: {release}")
        for mirror in run("apt-get", "indextargets", *query).split():
            if not mirror.startswith("cdrom:"):
                return mirror
    raise BuildError("apt knows no Debian mirror: run `apt-get update`")


@contextmanager
def _fetching(architecture: str, packages: Sequence[str], out: Path) -> Iterator[Path]:
    """Unpacks these packages and all that they need. Gives apt's state folder, for more."""
    with tempfile.TemporaryDirectory() as scratch:
        state = Path(scratch)
        for folder in ("lists/partial", "archives/partial", "parts"):
            (state / folder).mkdir(parents=True)
        (state / "apt.conf").write_text(APT_CONFIG.format(state=state, architecture=architecture))
        (state / "sources.list").write_text(f"deb {_mirror()} {RELEASE} main\n")
        _apt(state, "apt-get", "update", "--error-on=any")
        _apt(state, "apt-get", "install", "--download-only", "--yes", "--no-install-recommends", *packages)
        for package in sorted(state.glob("archives/*.deb")):
            run("dpkg-deb", "--extract", package, out)
        yield state


def _apt(state: Path, program: str, *arguments: str) -> str:
    return run(program, "-c", "apt.conf", *arguments, cwd=state)


def _obtain(out: Path) -> None:
    with _fetching(ARCHITECTURE, PACKAGES, out) as state:
        # These come without what they depend on, which is for building an initramfs on riscv64 itself.
        depends = _apt(state, "apt-cache", "depends", f"linux-image-{ARCHITECTURE}")
        _apt(state, "apt-get", "download", BOOT_SCRIPTS, re.findall(r"linux-image-\d\S+", depends)[0])
        run("dpkg-deb", "--extract", next(state.glob(f"{BOOT_SCRIPTS}_*.deb")), out)
        kernel = state / "kernel"
        run("dpkg-deb", "--extract", next(state.glob("linux-image-*.deb")), kernel)
        (out / "vmlinux").write_bytes(next(kernel.glob("boot/vmlinux-*")).read_bytes())
        for module in MODULES:
            (out / f"{module}.ko.xz").write_bytes(next(kernel.rglob(f"{module}.ko.xz")).read_bytes())


def native_python() -> list[str | Path]:
    """A command that runs the guest's release of Python on this machine, with that release's libraries."""
    architecture = run("dpkg", "--print-architecture").strip()

    def obtain(out: Path) -> None:
        with _fetching(architecture, ["python3-minimal"], out):
            pass

    home = cache.folder("debian", [RELEASE, architecture, "python3-minimal"], obtain)
    loader = next(home.glob("usr/lib/*/ld-linux-*"))
    return [loader, "--library-path", loader.parent, home / "usr/bin/python3", "-I", "-S", "-B"]
