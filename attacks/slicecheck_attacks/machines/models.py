"""Hardware that QEMU lacks, modelled by plugins. A model is loaded only for the attacks that need it."""

import platform
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from slicecheck_attacks import agent_image
from slicecheck_attacks.build import cache, toolchain
from slicecheck_attacks.errors import TargetError
from slicecheck_attacks.layout import PAGE_SIZE, Domain, Hardware, Layout
from slicecheck_sdk.layout import Range

RESET_UNIT, CACHE_CONTROL, ACCESS_LOG, RACER = "reset-unit", "cache-control", "access-log", "racer"
KIND_FOR_NEED = {
    "stop": RESET_UNIT,
    **{f"{kind} device": kind for kind in (CACHE_CONTROL, ACCESS_LOG, RACER)},
}
SOURCES = Path(__file__).with_name("plugins")
REGISTERS_SIZE = 0x1000
RESET_REQUEST_OFFSET, RESET_COUNTS_OFFSET = 8, 16
CACHE_WAYS, CACHE_LINE, CACHE_WAY_SIZE = 16, 64, 0x20000


class CachePort(NamedTuple):
    """Where the cache model gives a core its cycle counter and its flush."""

    cycles: int
    flush: int


def cache_port(domain: Domain, core: int) -> CachePort:
    address = agent_image.workspace(domain).end - PAGE_SIZE + CACHE_LINE * domain.cores.index(core)
    return CachePort(address, address + 8)


def access_log_size(ram: Range) -> int:
    return 8 * -(-ram.size // PAGE_SIZE)


def needed(layout: Layout, needs: Collection[str]) -> list[Hardware]:
    return layout.of_kind(*(KIND_FOR_NEED[need] for need in needs if need in KIND_FOR_NEED))


def plugin_argument(device: Hardware, layout: Layout, ram_file: int) -> str:
    if device.size < REGISTERS_SIZE or not layout.ram.covers(device.window()):
        raise TargetError(f"the modelled device {device.name} needs a whole page of RAM for its registers")
    if device.kind == ACCESS_LOG and device.size < access_log_size(layout.ram):
        raise TargetError(
            f"{device.name} needs {access_log_size(layout.ram):#x} bytes, 8 for each page of RAM"
        )
    numbers = [ram_file, layout.ram.base, layout.ram.size, device.base]
    if device.kind == CACHE_CONTROL:
        domains = map(layout.domain_on, range(layout.cores))
        numbers += [cache_port(domain, core).cycles if domain else 0 for core, domain in enumerate(domains)]
    return argument_for(device.kind.replace("-", "_"), numbers)


def argument_for(plugin: str, numbers: list[int]) -> str:
    library = str(_build(plugin)).replace(",", ",,")
    return ",".join([f"file={library}", *(f"n{index}={number}" for index, number in enumerate(numbers))])


def _build(name: str) -> Path:
    flags = ("-target", f"{platform.machine()}-linux-none", "-shared", "-fPIC", "-nostdlib", "-ffreestanding")
    sources = toolchain.read_folder(SOURCES)

    def make(out: Path) -> None:
        toolchain.zig("cc", *flags, *toolchain.STRICT, SOURCES / f"{name}.c", "-o", f"{name}.so", cwd=out)

    return (
        cache.folder("plugin", [toolchain.identity(), name, *flags, *sources.values()], make) / f"{name}.so"
    )
