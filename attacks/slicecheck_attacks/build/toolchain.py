"""Compiles and links bare-metal programs with the compilers in the ziglang package."""

import fnmatch
import functools
import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import slicecheck_sdk
from slicecheck_attacks.build import cache
from slicecheck_attacks.errors import BuildError
from slicecheck_attacks.isa import Isa

Sources = dict[str, bytes]
"""Files by relative path."""

HARNESS = Path(__file__).parents[1]
LIBRARIES = {"baremetal": HARNESS / "baremetal", "sdk": Path(slicecheck_sdk.__file__).parent / "c"}
STRICT = ("-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror", "-fno-sanitize=all", "-fno-stack-protector")
BARE_METAL = ("-ffreestanding", "-fno-builtin", "-ffunction-sections", "-g", "-fdebug-compilation-dir=.")
LEAST_ROOM = 1 << 20
INCLUDES = ("-iquote", ".", "-iquote", "baremetal", "-iquote", "agent", "-I", "sdk")
QUOTED = re.compile(rb'"([^"\n]+)(?=")')


def read_folder(folder: Path, prefix: str = "") -> Sources:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {prefix + path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def write_folder(folder: Path, sources: Sources) -> None:
    for name, content in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@functools.cache
def _zig_path() -> Path:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise BuildError("the package ziglang is missing: install slicecheck[attacks]")
    return Path(spec.origin).with_name("zig")


def identity() -> str:
    """Differs between releases of the compiler."""
    return str(_zig_path().stat().st_size)


def zig(*arguments: str | Path, cwd: Path) -> None:
    caches = {"ZIG_GLOBAL_CACHE_DIR": str(cache.root() / "zig"), "ZIG_LOCAL_CACHE_DIR": str(cwd / ".zig")}
    done = subprocess.run(
        [_zig_path(), *arguments],
        cwd=cwd,
        env=os.environ | caches,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode and shutil.disk_usage(cwd).free < LEAST_ROOM:  # The compiler would only abort.
        raise BuildError(f"the build failed, and the disk that holds {cwd.parent} is full")
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines() or [f"status {done.returncode}"]
        raise BuildError(f"the build failed: {next((line for line in lines if 'error' in line), lines[-1])}")


def _matching(sources: Sources, glob: str) -> list[str]:
    """As in a shell, a star stays within one folder."""
    return sorted(path for path in fnmatch.filter(sources, glob) if path.count("/") == glob.count("/"))


def _included(sources: Sources) -> str:
    """A digest of all that a unit may draw in: the headers, and any file that a source names in quotes."""
    named = {text.rpartition(b"/")[2] for content in sources.values() for text in QUOTED.findall(content)}
    paths = (p for p in sources if p.endswith(".h") or os.fsencode(p.rpartition("/")[2]) in named)
    return cache.digest(item for path in paths for item in (path, sources[path]))


def program(
    isa: Isa,
    name: str,
    sources: Sources,
    units: Sequence[str],
    base: int,
    room: int,
    flags: Sequence[str] = (),
) -> Path:
    """Builds NAME.elf and its flat image NAME.bin, and gives the latter's path."""
    for prefix, folder in LIBRARIES.items():
        sources = sources | read_folder(folder, f"{prefix}/")
    matches = {unit: [unit] if unit in sources else _matching(sources, unit) for unit in units}
    if missing := [unit for unit, found in matches.items() if not found]:
        raise BuildError(f"the source file {missing[0]} of {name} does not exist")
    units = list(dict.fromkeys(path for found in matches.values() for path in found))
    machine = ("-target", isa.zig_target, f"-mcpu={isa.zig_cpu}", *isa.compiler_flags)
    compile_c = ("cc", *machine, *isa.c_flags, *STRICT, *BARE_METAL, *INCLUDES, *flags, "-c")
    compile_zig = ("build-obj", *machine, "-OReleaseSmall", "-fno-strip", "-ffunction-sections")
    common = identity(), _included(sources)
    inputs: dict[str, list[str | bytes]] = {
        unit: [*common, unit, sources[unit], *(compile_zig if unit.endswith(".zig") else compile_c)]
        for unit in units
    }
    script = f"BASE = {base};\nROOM = {room};\n".encode() + sources["baremetal/program.ld"]

    def compile_unit(tree: Path, unit: str) -> Path:
        def make(out: Path) -> None:
            if unit.endswith(".zig"):
                zig(*compile_zig, unit, f"-femit-bin={out / 'unit.o'}", cwd=tree)
            else:
                zig(*compile_c, unit, "-o", out / "unit.o", cwd=tree)

        return cache.folder("object", inputs[unit], make) / "unit.o"

    def link(out: Path) -> None:
        with tempfile.TemporaryDirectory(dir=out) as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
            tree = Path(scratch)
            write_folder(tree, sources | {"link.ld": script})
            objects = pool.map(functools.partial(compile_unit, tree), units)
            linker = ("ld.lld", "--script=link.ld", "--gc-sections", "--fatal-warnings")
            zig(*linker, *objects, "-o", out / f"{name}.elf", cwd=tree)
        (out / f"{name}.bin").write_bytes(_flatten(out / f"{name}.elf", base))

    everything: list[str | bytes] = [name, script, *(item for unit in units for item in inputs[unit])]
    return cache.folder("program", everything, link) / f"{name}.bin"


def _flatten(elf: Path, base: int) -> bytes:
    # Imported here, since a run that finds its firmware in the cache has no use for it.
    from elftools.elf.elffile import ELFFile

    image = b""
    with elf.open("rb") as file:
        for section in ELFFile(file).iter_sections():
            if section.name in (".text", ".rodata"):
                image = image.ljust(section["sh_addr"] - base, b"\0") + section.data()
    return image
