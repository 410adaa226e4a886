"""Where Linux's static calls go, as far as the given files tell."""

import re
from collections.abc import Iterator

from slicecheck_scan.load.image import Image
from slicecheck_scan.load.link import Linker
from slicecheck_scan.program import Stub

_TRAMPOLINE, _KEY = "__SCT__", "__SCK__"
# KVM copies a vendor module's table of operations into its own, and points a static call at each entry.
_VENDOR_TABLES = {
    "kvm_x86_ops": ("svm_x86_ops", "vmx_x86_ops", "vt_x86_ops"),
    "kvm_pmu_ops": ("amd_pmu_ops", "intel_pmu_ops"),
}
# Two arguments of __static_call_update: mov entry(%rip), %rdx, and soon after it mov $trampoline, %rsi.
_UPDATE = re.compile(rb"\x48\x8b\x15(....)(?:(?!\x48\x8b\x15).){0,24}?\x48\xc7\xc6(....)", re.DOTALL)


def static_calls(image: Image, linker: Linker) -> dict[int, Stub]:
    trampolines = {address: name for name, address in image.addresses.items() if name.startswith(_TRAMPOLINE)}
    slots = {
        at: image.addresses.get(_KEY + name.removeprefix(_TRAMPOLINE), 0) for at, name in trampolines.items()
    }
    slots |= dict(_vendor_slots(image, linker))
    stubs = {}
    for address, name in trampolines.items():
        target = linker.memory.pointer_at(slots[address])
        known = linker.memory.is_code(target)
        stubs[address] = Stub("alias", name, target=target) if known else Stub("import", name)
    if region := image.named(".static_call.text"):
        region.executable = False
    return stubs


def _vendor_slots(image: Image, linker: Linker) -> Iterator[tuple[int, int]]:
    """Each trampoline, and the entry of the vendor's table that it is set from."""
    for table, symbol in (pair for pair in image.defined if pair[1].name in _VENDOR_TABLES):
        vendors = [
            (address, other.name)
            for module in linker.images
            for address, other in module.defined
            if other.name in _VENDOR_TABLES[symbol.name] and other.size == symbol.size
        ]
        if len(vendors) > 1:
            names = " and ".join(name for _, name in vendors)
            linker.notes.append(f"Calls through {symbol.name} are not followed: {names} could both fill it.")
        if len(vendors) != 1:
            continue
        for region in (region for region in image.regions.values() if region.executable):
            for match in _UPDATE.finditer(region.data):
                entry = region.address + match.end(1) + int.from_bytes(match[1], "little", signed=True)
                if table <= entry < table + symbol.size:
                    trampoline = int.from_bytes(match[2], "little", signed=True) % (1 << 64)
                    yield trampoline, vendors[0][0] + entry - table
