"""Makes new slices from what a layout leaves free."""

from dataclasses import replace

from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.layout import Domain, Layout
from slicecheck_attacks.platforms.verbs import Creates, SliceRequest
from slicecheck_attacks.rig import Booted
from slicecheck_attacks.verdict import Refused
from slicecheck_sdk.layout import Range

SIZE = 0x40000
# Padding in the agent's header, so that a changed agent still runs.
CHANGED_BYTE = 63


def spare_domain(layout: Layout, name: str = "spare", cores: int = 1) -> Domain:
    """A guest on idle cores, with free memory on both sides of its own, and no device that is not for all."""
    idle = layout.idle_cores()
    gaps = [gap for gap in layout.unassigned(layout.pool or layout.ram) if gap.size >= 4 * SIZE]
    if len(idle) < cores or not gaps:
        raise MachineError(
            f"the layout must leave {cores} core(s) and 1 MiB of its pool free for a new slice"
        )
    model = layout.guests[0]
    common = [name for name, device in layout.hardware.items() if device.per != "machine" or device.shared]
    return Domain(
        name,
        (Range(gaps[-1].base + 2 * SIZE - 1 & -SIZE, SIZE),),
        cores=tuple(idle[:cores]),
        privilege=model.privilege,
        devices=tuple(name for name in model.devices if name in common),
        read_only=model.read_only,
    )


def reserve(booted: Booted, request: SliceRequest) -> int:
    answer = booted.platform_as(Creates).create(request)
    if isinstance(answer, Refused):
        raise MachineError(f"the platform would not create a slice: {answer.reason}")
    return answer


def start(booted: Booted, domain: Domain, slice_id: int) -> None:
    if refused := booted.platform_as(Creates).start(slice_id):
        raise MachineError(f"the platform would not start a slice: {refused.reason}")
    booted.agents.await_all(domain)
    booted.layout = booted.layout.with_domains([*booted.layout.domains, domain])


def launch(booted: Booted, domain: Domain, request: SliceRequest | None = None) -> int:
    """Creates and starts a slice, adds it to the layout, and gives its id."""
    slice_id = reserve(booted, request or booted.platform_as(Creates).request_for(domain))
    start(booted, domain, slice_id)
    return slice_id


def with_changed_image(request: SliceRequest) -> SliceRequest:
    agent, *others = request.images
    changed = agent.data[:CHANGED_BYTE] + b"\1" + agent.data[CHANGED_BYTE + 1 :]
    return replace(request, images=(agent._replace(data=changed), *others))
