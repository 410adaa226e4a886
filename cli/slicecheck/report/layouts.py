"""A target's layout in the report model. Addresses are text: many JSON readers round above 2**53."""

from slicecheck_attacks.layout import Domain, Hardware, Layout
from slicecheck_attacks.target import Target
from slicecheck_sdk.layout import Range


def _span(span: Range) -> dict[str, str]:
    return {"base": hex(span.base), "size": hex(span.size)}


def _domain(layout: Layout, domain: Domain) -> dict[str, object]:
    free = layout.unassigned(layout.pool) if layout.pool and domain.keeps_free_memory else []
    return {
        "name": domain.name,
        "role": domain.role,
        "cores": sorted(domain.cores + domain.reserved_cores),
        "memory": [_span(span) for span in (*domain.memory, *free)],
        "devices": [*domain.devices, *domain.read_only],
    }


def _device(layout: Layout, device: Hardware) -> dict[str, str]:
    windows = 1 if device.per == "machine" else layout.cores
    return {"name": device.name, **_span(Range(device.base, device.size * windows))}


def plain_layout(layout: Layout) -> dict[str, object]:
    return {
        "cores": layout.cores,
        "ram": _span(layout.ram),
        "domains": [_domain(layout, domain) for domain in layout.domains],
        "devices": [_device(layout, device) for device in layout.devices],
    }


def layouts(target: Target) -> dict[str, object]:
    """The part of a report's details that lets a reader draw this target."""
    return {"layouts": {target.name: plain_layout(target.layout)}}
