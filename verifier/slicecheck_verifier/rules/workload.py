"""Rules about what runs. None of them depends on which cores or addresses the host chose."""

from collections.abc import Iterable, Iterator

from slicecheck_verifier.claims import Claims, Slice
from slicecheck_verifier.isolation.tree import command_line
from slicecheck_verifier.policy.model import Workload
from slicecheck_verifier.reason import Reason, mismatch


def check_workload(workload: Workload, claims: Claims) -> Iterator[Reason]:
    guest, owned = claims.guest, claims.guest.slice
    for rule, expected, actual in (
        ("kernel", workload.kernel, guest.prototype and guest.prototype.kernel),
        ("rim", workload.rim, guest.rim),
        ("personalisation", workload.personalisation, guest.personalisation),
    ):
        if expected is not None and expected != actual:
            yield mismatch(rule, expected, actual)
    for index, expected in workload.registers.items():
        actual = guest.registers[int(index)] if guest.registers else None
        if expected != actual:
            yield mismatch("registers", expected, actual, f"register {index}")
    if owned:
        yield from _check_images(workload, owned)
        yield from _check_start(workload, owned)
    else:
        yield from _needs_a_slice(workload)
    yield from _check_amounts(workload, claims)


def _needs_a_slice(workload: Workload) -> Iterator[Reason]:
    for pin in workload.images:
        yield mismatch("image", pin.digest, None, pin.name)
    if workload.command_line is not None:
        yield mismatch("command-line", repr(workload.command_line), None)
    if workload.devices is not None:
        yield mismatch("devices", _listed(workload.devices), None)


def _check_images(workload: Workload, owned: Slice) -> Iterator[Reason]:
    pins = {pin.name: pin for pin in workload.images}
    for image in owned.images:
        pin = pins.pop(image.name, None)
        if pin is None:
            yield mismatch("image", "no such image", image.digest, image.name)
            continue
        if pin.digest != image.digest:
            yield mismatch("image", pin.digest, image.digest, image.name)
        if pin.offset != (offset := owned.offset(image.place.base)):
            yield mismatch("image", hex(pin.offset), hex(offset), f"offset of {image.name}")
    for pin in pins.values():
        yield mismatch("image", pin.digest, "no such image", pin.name)


def _check_start(workload: Workload, owned: Slice) -> Iterator[Reason]:
    """What a slice's workload leaves out is expected to be empty, since the host would choose it."""
    if (entry := workload.entry_offset or 0) != owned.offset(owned.entry):
        yield mismatch("entry", f"offset {entry:#x}", f"offset {owned.offset(owned.entry):#x}")
    expected, actual = workload.command_line or "", command_line(owned)
    if expected != (actual or ""):
        yield mismatch("command-line", repr(expected), None if actual is None else repr(actual))
    names = {device.name for device in owned.resources.devices}
    if names != set(workload.devices or ()):
        yield mismatch("devices", _listed(workload.devices or ()), _listed(names))


def _check_amounts(workload: Workload, claims: Claims) -> Iterator[Reason]:
    owned, host = claims.guest.slice, claims.platform.host
    cores = memory = ways = None
    if report := claims.guest.prototype:
        cores, memory = report.cores, report.memory
    if owned and host:
        cores = len(set(owned.resources.cores))
        memory = sum(span.size for span in owned.resources.memory)
        # Management that is not held to some ways can fill any of them.
        kept = host.management.cache_ways
        ways = (owned.resources.cache_ways & ~kept).bit_count() if kept else 0
    for rule, least, actual, unit in (
        ("cores", workload.min_cores, cores, "cores"),
        ("memory", workload.min_memory, memory, "bytes"),
        ("cache-ways", workload.min_private_cache_ways, ways, "private ways"),
    ):
        if least and (actual or 0) < least:
            yield mismatch(rule, f"at least {least} {unit}", actual)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names)) or "none"
