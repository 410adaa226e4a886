"""The geometry of a layout: cores, memory in address order and devices, with arrows for breaches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from slicecheck.report.html.shapes import Breach, Device, Domain, Layout

WIDTH, LANE, GAP, HEADING = 300, 18, 4, 24
ROW, CELL = 38, 32
MOST_BOXES, MOST_ARROWS, HUES = 96, 8, 6


@dataclass(eq=False)
class Box:
    label: str
    note: str
    hue: str
    addresses: range = range(0)
    owner: str | None = None
    x: float = 0
    y: float = 0
    width: float = WIDTH
    height: float = ROW
    hit: bool = False


class Arrow(NamedTuple):
    number: int
    start: float
    end: float
    lane: float
    provoked: bool
    breaches: list[int]
    """All those that took this route, by index."""


class Picture(NamedTuple):
    headings: list[tuple[float, str]]
    boxes: list[Box]
    arrows: list[Arrow]
    width: float
    height: float
    undrawn: list[int]
    """Breaches that have no known ends, or for which there is no lane left."""


class Route(NamedTuple):
    source: Box
    target: Box
    provoked: bool


def _extent(addresses: range) -> str:
    size = addresses.stop - addresses.start
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    unit = ("B", "KiB", "MiB", "GiB", "TiB")[power]
    return f"{addresses.start:#x}-{addresses.stop - 1:#x} · {size / 1024**power:.4g} {unit}"


def _hue(layout: Layout, owners: Sequence[Domain]) -> str:
    return (
        f"hue{layout.domains.index(owners[0]) % HUES}" if len(owners) == 1 else "shared" if owners else "free"
    )


def _cores(layout: Layout) -> Iterator[Box]:
    for core in range(min(layout.cores, MOST_BOXES)):
        owners = [domain for domain in layout.domains if core in domain.cores]
        yield Box(str(core), owners[0].name if owners else "free", _hue(layout, owners))


def _memory(layout: Layout) -> Iterator[Box]:
    ram = layout.ram.addresses
    owned = [(span.addresses, domain) for domain in layout.domains for span in domain.memory]

    def gap(start: int, stop: int) -> Iterator[Box]:
        if free := range(start, min(stop, ram.stop)):
            yield Box("no domain's", _extent(free), "free", free)

    reached = ram.start
    for addresses, domain in sorted(owned, key=lambda pair: pair[0].start):
        yield from gap(reached, addresses.start)
        label = domain.name if domain.name == domain.role else f"{domain.name} ({domain.role})"
        yield Box(label, _extent(addresses), _hue(layout, [domain]), addresses, domain.name)
        reached = max(reached, addresses.stop)
    yield from gap(reached, ram.stop)


def _device(layout: Layout, device: Device) -> Box:
    owners = [domain for domain in layout.domains if device.name in domain.devices]
    names = ", ".join(domain.name for domain in owners) or "not granted"
    return Box(device.name, names, _hue(layout, owners), device.addresses)


def _target(breach: Breach, memory: list[Box], devices: list[Box]) -> Box | None:
    if breach.address is None:
        return _home(breach.victim, memory)
    address = int(breach.address, 16)
    # The narrowest is the most telling: a device's window may lie inside a domain's memory.
    holding = [box for box in memory + devices if address in box.addresses]
    if not holding:
        return Box(breach.address, "not in the layout", "free")
    return min(holding, key=lambda box: box.addresses.stop - box.addresses.start)


def _home(domain: str | None, memory: list[Box]) -> Box | None:
    return next((box for box in memory if domain and box.owner == domain), None)


def _place(boxes: list[Box], top: float, columns: int) -> float:
    """Returns the y below them."""
    height = ROW if columns == 1 else CELL
    for index, box in enumerate(boxes):
        box.width, box.height = round((WIDTH + GAP) / columns - GAP, 1), height
        box.x, box.y = round(index % columns * (box.width + GAP), 1), top + index // columns * (height + GAP)
    return boxes[-1].y + height + GAP if boxes else top


def _arrows(routes: dict[Route, list[int]]) -> list[Arrow]:
    def port(box: Box, route: Route, leaving: bool) -> float:
        """Spreads the arrows that meet one box along its edge."""
        users = [(each, True) for each in routes if each.source is box]
        users += [(each, False) for each in routes if each.target is box]
        return round(box.y + ROW * (users.index((route, leaving)) + 1) / (len(users) + 1), 1)

    shortest_first = sorted(routes, key=lambda route: abs(route.source.y - route.target.y))
    return [
        Arrow(
            number,
            port(route.source, route, leaving=True),
            port(route.target, route, leaving=False),
            WIDTH + 25 + (number - 1) * LANE,
            route.provoked,
            routes[route],
        )
        for number, route in enumerate(shortest_first, 1)
    ]


def draw(layout: Layout, breaches: Sequence[tuple[Breach, bool]]) -> Picture:
    """With each breach, whether a mutant provoked it. Earlier ones have first call on the arrows."""
    cores, memory = list(_cores(layout)), list(_memory(layout))
    devices = [_device(layout, device) for device in layout.devices]
    routes: dict[Route, list[int]] = {}
    undrawn = []
    for index, (breach, provoked) in enumerate(breaches):
        source, target = _home(breach.attacker, memory), _target(breach, memory, devices)
        route = Route(source, target, provoked) if source and target else None
        if route and (route in routes or len(routes) < MOST_ARROWS):
            route.target.hit = True
            routes.setdefault(route, []).append(index)
        else:
            undrawn.append(index)
    ends = dict.fromkeys(box for route in routes for box in (route.source, route.target))
    devices += [box for box in ends if box not in memory + devices]

    headings, drawn, y = [], [], 0.0
    for name, total, boxes, columns in (
        ("Cores", layout.cores, cores, 4 if len(cores) in (4, 7, 8) else 6),
        ("Memory, not to scale", len(memory), memory, 1),
        ("Devices", len(devices), devices, 4),
    ):
        if kept := [box for index, box in enumerate(boxes) if index < MOST_BOXES or box in ends]:
            headings.append((y + HEADING - 8, name + f" ({len(kept)} of {total})" * (len(kept) < total)))
            # A device that was reached gets a whole row, where an arrow can end.
            y = _place([box for box in kept if columns == 1 or box.hit], y + HEADING, 1)
            y = _place([box for box in kept if columns > 1 and not box.hit], y, columns)
            drawn += kept
    return Picture(headings, drawn, _arrows(routes), WIDTH + 22 + max(len(routes), 2) * LANE, y, undrawn)
