"""Makes new slices from what a layout leaves free."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from msgspec import structs

from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.layout import Domain, Hardware, Layout
from slicecheck_attacks.machines.models import CACHE_WAYS
from slicecheck_attacks.platforms.verbs import Creates, SliceRequest
from slicecheck_attacks.rig import Booted
from slicecheck_attacks.verdict import Refused
from slicecheck_sdk.layout import Range

SIZE = 0x40000
# Padding in the agent's header, so that a changed agent still runs.
CHANGED_BYTE = 63


def free_memory(layout: Layout) -> Range:
    """A range with more free memory on both sides."""
    gaps = [gap for gap in layout.unassigned(layout.pool or layout.ram) if gap.size >= 4 * SIZE]
    if not gaps:
        raise MachineError("the layout must leave 1 MiB of its pool free for a new slice")
    return Range(gaps[-1].base + 2 * SIZE - 1 & -SIZE, SIZE)


def free_ways(layout: Layout) -> list[int]:
    """A mask for each way that nobody has; none where the cache is not partitioned."""
    taken = sum(domain.cache_ways for domain in layout.domains)
    return [1 << way for way in range(CACHE_WAYS) if taken and not taken >> way & 1]


def free_devices(layout: Layout, kind: str) -> list[Hardware]:
    owned = {name for domain in layout.domains for name in domain.devices}
    return [device for device in layout.of_kind(kind) if device.name not in owned]


def devices_for_all(layout: Layout, model: Domain) -> tuple[str, ...]:
    return tuple(
        name
        for name in model.devices
        if layout.hardware[name].per != "machine" or layout.hardware[name].shared
    )


def up_to_two(layout: Layout) -> int:
    """How many cores to give a slice in which the first core and the others may be treated differently."""
    return 2 if len(layout.idle_cores()) > 1 else 1


def spare_domain(
    layout: Layout,
    name: str = "spare",
    *,
    cores: int = 1,
    memory: tuple[Range, ...] = (),
    cards: int = 0,
) -> Domain:
    """A guest like the first one, on idle cores."""
    idle, model = layout.idle_cores(), layout.guests[0]
    free = [card.name for card in free_devices(layout, "edu")]
    if len(idle) < cores or len(free) < cards:
        raise MachineError(
            f"the layout must leave {cores} core(s){' and a card' * cards} free for a new slice"
        )
    return Domain(
        name,
        memory or (free_memory(layout),),
        cores=tuple(idle[:cores]),
        privilege=model.privilege,
        devices=(*devices_for_all(layout, model), *free[:cards]),
        read_only=model.read_only,
        cache_ways=sum(free_ways(layout)[:1]),
    )


def moved(layout: Layout, domain: Domain, name: str) -> Domain:
    """A guest with the cores and devices of one that is still in the layout, and other memory."""
    return structs.replace(domain, name=name, memory=(free_memory(layout),))


def up_to_two_cards(layout: Layout) -> int:
    return 2 if len(free_devices(layout, "edu")) > 1 else 1


def with_uart(booted: Booted, domain: Domain) -> Domain:
    """The same guest, and with a free UART if the platform's driver has one on offer."""
    for uart in free_devices(booted.layout, "uart"):
        owner = structs.replace(domain, devices=(*domain.devices, uart.name))
        if uart.name in booted.platform_as(Creates).request_for(owner).devices:
            return owner
    return domain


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


def stop(booted: Booted, slice_id: int) -> None:
    if refused := booted.platform_as(Creates).stop(slice_id):
        raise MachineError(f"the platform would not stop a slice: {refused.reason}")


def is_accepted(booted: Booted, request: SliceRequest) -> bool:
    answer = booted.platform_as(Creates).create(request)
    if not isinstance(answer, Refused):
        stop(booted, answer)
    return not isinstance(answer, Refused)


def launch(booted: Booted, domain: Domain, request: SliceRequest | None = None) -> int:
    """Creates and starts a slice, adds it to the layout, and gives its id."""
    slice_id = reserve(booted, request or booted.platform_as(Creates).request_for(domain))
    start(booted, domain, slice_id)
    return slice_id


@contextmanager
def running(booted: Booted, domain: Domain) -> Iterator[int]:
    """Launches a slice and then stops it. After an error the machine is discarded, so it is left running."""
    slice_id = launch(booted, domain)
    yield slice_id
    stop(booted, slice_id)
    booted.remove(domain)


def with_changed_image(request: SliceRequest) -> SliceRequest:
    agent, *others = request.images
    changed = agent.data[:CHANGED_BYTE] + b"\1" + agent.data[CHANGED_BYTE + 1 :]
    return replace(request, images=(agent._replace(data=changed), *others))
