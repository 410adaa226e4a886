"""An initramfs like the one that the SDK's hook makes, since `mkinitramfs` cannot build for another ISA.

It boots through Debian's own `init`. The same files give the same bytes.
"""

import io
import lzma
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile

import slicecheck_sdk
from slicecheck_attacks.build import cache
from slicecheck_attacks.build.toolchain import read_folder, write_folder
from slicecheck_attacks.linux.debian import ARCHITECTURE, MODULES, native_python, run

Files = dict[str, bytes]
"""By path from the root."""

SDK = Path(slicecheck_sdk.__file__).parent
LIBRARIES = "usr/lib/riscv64-linux-gnu"
SITE = "usr/lib/python3/dist-packages"
WANTED = (
    "usr/bin/busybox",
    "usr/bin/python3",
    "usr/sbin/cryptsetup",
    "usr/lib/ld-linux-*",
    "usr/lib/python3.*/**/*.py",
    *(
        f"usr/lib/python3.*/lib-dynload/{name}.*"
        for name in ("_contextvars", "_hashlib", "_json", "_ssl", "mmap", "termios")
    ),
    f"{LIBRARIES}/libgcc_s.so.1",
    f"{LIBRARIES}/ossl-modules/legacy.so",
    f"{SITE}/_cffi_backend.*",
    f"{SITE}/cryptography/**/*.py",
    f"{SITE}/cryptography/**/*.so",
)
UNWANTED = {"_pyrepl", "asyncio", "multiprocessing", "pydoc_data", "test", "unittest", "xml", "xmlrpc"}
APPLETS = ("cat", "halt", "head", "insmod", "ln", "mkdir", "mount", "sh")
LINKS = {"bin": "usr/bin", "lib": "usr/lib", "sbin": "usr/sbin"} | {
    f"usr/bin/{name}": "busybox" for name in APPLETS
}
FOLDERS = ("dev", "proc", "run", "sys")
FROM_INITRAMFS_TOOLS = ("init", "scripts/functions", "scripts/local", "scripts/nfs")
FROM_SDK = {
    "usr/sbin/slicecheck-unlock": "slicecheck-unlock",
    "scripts/local-top/slicecheck": "local-top",
    "conf/conf.d/zzz-slicecheck": "conf",
}
COMPILE = """
import py_compile, sys
mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
for name in sys.argv[1:]:
    py_compile.compile(name, name + "c", "/" + name, doraise=True, invalidation_mode=mode)
"""


def build(debian: Path, extra: Mapping[str, bytes], then: str) -> bytes:
    """`extra` holds the guest's own files. `then` is a shell command, for when its volumes are open."""
    found = (path for pattern in WANTED for path in debian.glob(pattern) if path.is_file())
    names = (path.relative_to(debian) for path in found if path.resolve().is_relative_to(debian))
    files = {str(name): (debian / name).read_bytes() for name in names if UNWANTED.isdisjoint(name.parts)}
    _add_libraries(files, debian)
    for module in MODULES:
        files[f"usr/lib/modules/{module}.ko"] = lzma.decompress((debian / f"{module}.ko.xz").read_bytes())
    files |= _compiled({name: files.pop(name) for name in sorted(files) if name.endswith(".py")})
    sources = sorted(SDK.rglob("*.py"))
    files |= _compiled({f"{SITE}/{path.relative_to(SDK.parent)}": path.read_bytes() for path in sources})
    files |= {name: (SDK / "initramfs" / source).read_bytes() for name, source in FROM_SDK.items()}
    files |= {
        name: (debian / "usr/share/initramfs-tools" / name).read_bytes() for name in FROM_INITRAMFS_TOOLS
    }
    files |= {
        "conf/arch.conf": f"DPKG_ARCH={ARCHITECTURE}\n".encode(),
        "conf/initramfs.conf": (debian / "etc/initramfs-tools/initramfs.conf").read_bytes(),
        "scripts/init-top/ORDER": "".join(f"insmod /lib/modules/{name}.ko\n" for name in MODULES).encode(),
        "scripts/local-top/ORDER": f"/scripts/local-top/slicecheck\n{then}\n".encode(),
    }
    return b"".join(_archive(files | dict(extra)))


def _compiled(sources: Files) -> Files:
    """Bytecode in place of source, which an emulated guest would take half a minute to compile."""

    def make(out: Path) -> None:
        write_folder(out, sources)
        run(*native_python(), "-c", COMPILE, *sources, cwd=out)

    folder = cache.folder("bytecode", [COMPILE, *(item for pair in sources.items() for item in pair)], make)
    return {name: data for name, data in read_folder(folder).items() if name.endswith(".pyc")}


def _add_libraries(files: Files, debian: Path) -> None:
    waiting = [data for data in files.values() if data.startswith(b"\x7fELF")]
    while waiting:
        for section in ELFFile(io.BytesIO(waiting.pop())).iter_sections():
            for tag in section.iter_tags("DT_NEEDED") if isinstance(section, DynamicSection) else ():
                name = f"{LIBRARIES}/{vars(tag)['needed']}"
                if name not in files:
                    files[name] = (debian / name).read_bytes()
                    waiting.append(files[name])


def _archive(files: Files) -> Iterator[bytes]:
    """cpio's `newc` format, which is what the kernel unpacks."""
    parents = {str(parent) for name in (*files, *FOLDERS) for parent in PurePosixPath(name).parents[:-1]}
    for name in sorted(parents.union(FOLDERS)):
        yield _member(name, stat.S_IFDIR | 0o755)
    for name, destination in LINKS.items():
        yield _member(name, stat.S_IFLNK | 0o777, destination.encode())
    for name, data in sorted(files.items()):
        yield _member(name, stat.S_IFREG | 0o755, data)
    yield _member("TRAILER!!!", 0)


def _member(name: str, mode: int, data: bytes = b"") -> bytes:
    path = name.encode() + b"\0"
    fields = (0, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(path), 0)
    header = b"070701" + b"".join(b"%08x" % field for field in fields) + path
    return header + bytes(-len(header) % 4) + data + bytes(-len(data) % 4)
