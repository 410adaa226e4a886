"""Whether a slice may own what it claims. The policy, not the token, says what is RAM or a device."""

from collections import Counter
from collections.abc import Iterator

from slicecheck_sdk.layout import Device, Resources
from slicecheck_verifier.claims import Host, Slice
from slicecheck_verifier.isolation.spans import Spans, collisions
from slicecheck_verifier.policy.model import DeviceWindow, PlatformRules
from slicecheck_verifier.reason import Reason, mismatch


def check_layout(owned: Slice) -> Iterator[Reason]:
    """The claims must agree with each other."""
    rule, resources = "isolation.layout", owned.resources
    for core, count in Counter(resources.cores).items():
        if count > 1:
            yield mismatch(rule, "one claim", count, f"core {core}")
    for name, ids in (("live slices", owned.live), ("slices live at creation", owned.live_at_creation)):
        if owned.id not in ids:
            yield mismatch(rule, f"a list that holds slice {owned.id}", list(ids), name)
    loaded = [image.place for image in owned.images] + (
        [owned.device_tree.place] if owned.device_tree else []
    )
    claimed = [*resources.memory, *(device.window for device in resources.devices)]
    for subject, ranges in (("claimed ranges", claimed), ("loaded images", loaded)):
        for one, other in collisions(ranges):
            yield mismatch(rule, "no overlap", f"{one} and {other}", subject)
    memory = Spans(resources.memory)
    for place in loaded:
        if memory.first_outside(place.base, place.end) is not None:
            yield mismatch(rule, "a place in the slice's memory", place, "loaded image")
    if not any(owned.entry in image.place for image in owned.images):
        yield mismatch(rule, "an address in a measured image", hex(owned.entry), "entry")


def check_memory(rules: PlatformRules, host: Host, resources: Resources) -> Iterator[Reason]:
    for source, ranges in (("the attested pool", host.pool), ("the policy's platform.memory", rules.ram())):
        allowed = Spans(ranges)
        for span in resources.memory:
            if (address := allowed.first_outside(span.base, span.end)) is not None:
                yield mismatch(
                    "isolation.memory", f"memory in {source}", f"{address:#x} outside it", str(span)
                )


def check_management(rules: PlatformRules, kept: Resources, resources: Resources) -> Iterator[Reason]:
    def taken(what: str) -> Reason:
        return mismatch("isolation.management", "nothing that management keeps", what)

    for core in sorted(set(kept.cores) & set(resources.cores)):
        yield taken(f"core {core}")
    if ways := kept.cache_ways & resources.cache_ways:
        yield taken(f"cache ways {ways:#x}")
    memory = Spans(kept.memory)
    everything = Spans([*kept.memory, *(device.window for device in kept.devices)])
    claims = [("memory", span, everything) for span in resources.memory]
    for device in resources.devices:
        shared = any(window.shared and window.admits(device) for window in rules.devices)
        claims.append((f"device {device.name}", device.window, memory if shared else everything))
    for name, span, forbidden in claims:
        if (address := forbidden.first_inside(span.base, span.end)) is not None:
            yield taken(f"{address:#x} in {name}")
    reach = Spans(span for device in kept.devices for span in device.dma)
    for span in resources.memory:
        if (address := reach.first_inside(span.base, span.end)) is not None:
            yield taken(f"{address:#x}, which a management device reaches by DMA")


def check_devices(
    rules: PlatformRules, host: Host, resources: Resources, writable: Spans
) -> Iterator[Reason]:
    rule = "isolation.device"
    ram = Spans([*host.pool, *rules.ram()])
    for device in resources.devices:
        namesakes = [window for window in rules.devices if window.name == device.name]
        window = next((window for window in namesakes if window.admits(device)), None)
        if window is None:
            expected = " or ".join(map(str, namesakes)) or "a device in the policy's platform.devices"
            yield mismatch(rule, expected, _described(device), device.name)
        elif device.core is not None and device.core not in resources.cores:
            yield mismatch(rule, "the window of one of the slice's cores", _described(device), device.name)
        elif neighbour := _overrun(window, device, rules):
            yield mismatch(rule, f"a window below {neighbour.name}", _described(device), device.name)
        if (address := ram.first_inside(device.window.base, device.window.end)) is not None:
            yield mismatch(rule, "a window outside the slices' RAM", hex(address), device.name)
        for span in device.dma:
            if (address := writable.first_outside(span.base, span.end)) is not None:
                yield mismatch(
                    "isolation.dma", "DMA only into the slice", f"DMA to {address:#x}", device.name
                )


def _overrun(window: DeviceWindow, device: Device, rules: PlatformRules) -> DeviceWindow | None:
    """A large enough core number would carry a per-core window into the next device."""
    if not window.per_core:
        return None
    return next((other for other in rules.devices if window.base < other.base < device.window.end), None)


def _described(device: Device) -> str:
    owner = "" if device.core is None else f" for core {device.core}"
    return f"{device.window}{owner}, {'read-only' if device.read_only else 'writable'}"
