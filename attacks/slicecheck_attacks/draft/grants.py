"""Turns OpenSBI's regions into a layout. Only a region that names one thing shows that it is meant."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from slicecheck_attacks import agent_image
from slicecheck_attacks.draft.board import Board, as_name
from slicecheck_attacks.layout import PAGE_SIZE, Domain, Hardware, Layout, subtract
from slicecheck_attacks.platforms.opensbi_bindings import (
    GUEST_ACCESS,
    READ,
    WRITE,
    Instance,
    Region,
    is_machine_only,
)
from slicecheck_sdk.layout import Range

# OpenSBI keeps these for itself, whatever a domain lists.
MACHINE_LEVEL = ("msip", "mtimecmp", "mtime", "imsic-m")
# Upper bounds on OpenSBI's image, and on the heap and stacks that follow it. An ELF file can be larger.
LARGEST_IMAGE, FIRMWARE_HEAP, FIRMWARE_PER_HART = 0x100000, 0x10000, 0x4000
# QEMU puts the tree at a multiple of 2 MiB, as high in RAM as it fits.
TREE_ALIGNMENT = 2 << 20
TREE_ROOM = 0x20000

Users = tuple[tuple[str, int], ...]
"""Names of domains, each with its permissions."""


class Stretch(NamedTuple):
    place: Range
    users: Users


class Grants:
    def __init__(self, board: Board, instances: list[Instance], firmware_size: int) -> None:
        self._board, self._instances = board, instances
        self._firmware = Range(board.ram.base, min(firmware_size + -firmware_size % PAGE_SIZE, LARGEST_IMAGE))
        most = self._firmware.size + FIRMWARE_HEAP + FIRMWARE_PER_HART * board.cores
        self._firmware_room = Range(board.ram.base, 1 << (most - 1).bit_length())
        self._catch_alls = {
            r.place for each in instances for r in each.regions if self._is_catch_all(r.place)
        }
        self._hardware = [hardware for device in board.devices for hardware in device.hardware]
        self._memory: dict[str, list[Range]] = {instance.name: [] for instance in instances}
        self._devices: dict[str, dict[str, int]] = {instance.name: {} for instance in instances}
        self.notes = list(self._remarks())
        """What the user should know about the layout."""
        self._grant_devices()
        for stretch in self._stretches():
            self._grant(stretch)
        firmware = Domain("OpenSBI", (self._firmware,), "firmware")
        domains = [self._domain(each) for each in instances if each.harts or self._memory[each.name]]
        self.layout = Layout(board.cores, board.ram, (firmware, *domains), tuple(self._hardware))

    def _is_catch_all(self, place: Range) -> bool:
        ram = self._board.ram
        if place.overlaps(ram):
            return place.covers(ram) or not ram.covers(place)
        return sum(device.place.overlaps(place) for device in self._board.devices) > 1

    def _remarks(self) -> Iterator[str]:
        assigned = {hart for instance in self._instances for hart in instance.harts}
        if left := [str(hart) for hart in range(self._board.cores) if hart not in assigned]:
            yield (
                f"no attack runs on harts in no domain ({', '.join(left)}); OpenSBI's root domain can reach "
                "every other, so trust whatever runs there; OpenSBI 1.5 will not boot with such harts"
            )
        for instance in self._instances:
            if not instance.harts:
                yield f"{instance.name} is assigned no hart, so no attack runs in it"
            for region in instance.regions:
                about = f"{instance.name}: the region {region.name} ({region.place})"
                if region.permissions & GUEST_ACCESS and region.place in self._catch_alls:
                    yield f"{about} is a catch-all, so the layout grants nothing through it"
                elif is_machine_only(region.permissions):
                    yield f"{about} is for M-mode only and grants nothing; OpenSBI 1.5 will not boot with it"

    def _claim(self, instance: Instance, address: int) -> Region | None:
        region = instance.region_at(address)
        explicit = region and region.permissions & READ and region.place not in self._catch_alls
        return region if explicit else None

    def _grant_devices(self) -> None:
        for index, device in enumerate(self._hardware):
            users = []
            for instance in self._instances if device.kind not in MACHINE_LEVEL else ():
                cores = instance.harts if device.per == "core" else (0,)
                claims = [(self._claim(instance, device.window(c).base), device.window(c)) for c in cores]
                bits = [claim.permissions for claim, window in claims if claim and claim.place.covers(window)]
                if bits and len(bits) == len(cores):
                    users.append(instance.name)
                    self._devices[instance.name][device.name] = min(bits)
            self._hardware[index] = replace(device, shared=len(users) > 1 and device.per == "machine")

    def _stretches(self) -> list[Stretch]:
        """Who is meant to have each range. Where regions differ in size, the smallest shows what is meant."""
        places = [region.place for instance in self._instances for region in instance.regions]
        edges = {edge for p in [*places, self._firmware, self._firmware_room] for edge in (p.base, p.end)}
        found: list[Stretch] = []
        for base, end in itertools.pairwise(sorted(edges)):
            claims = {each.name: claim for each in self._instances if (claim := self._claim(each, base))}
            if not claims or base in self._firmware:
                continue
            least = min(claim.place.size for claim in claims.values())
            users = tuple(
                (n, c.permissions & GUEST_ACCESS) for n, c in claims.items() if c.place.size == least
            )
            place = Range(base, end - base)
            if base in self._firmware_room and least < self._firmware_room.size:
                # So small a region outranks those with which OpenSBI protects itself.
                self.notes.append(f"{place} is granted to nobody, since OpenSBI may keep its own data there")
                self._hardware.append(Hardware(f"firmware@{base:x}", "firmware-spare", base, place.size))
                continue
            if base in self._board.ram:
                self.notes += [
                    f"{name} reaches {place}, which only {users[0][0]} lists; to share it, list it in both"
                    for name in sorted(claims.keys() - dict(users).keys())
                ]
            last = found[-1] if found else None
            if last and (last.place.end, last.users) == (base, users) and self._joins(base):
                place = Range(found.pop().place.base, end - last.place.base)
            found.append(Stretch(place, users))
        return found

    def _joins(self, address: int) -> bool:
        return address in self._board.ram and address != self._firmware_room.end

    def _grant(self, stretch: Stretch) -> None:
        place, users = stretch
        kind = "memory" if place.base in self._board.ram else "window"
        if place.base in self._firmware_room:
            kind = "firmware-spare"  # where its stacks and heap end is for OpenSBI to say
        if kind == "memory" and [permissions for _, permissions in users] == [GUEST_ACCESS]:
            self._memory[users[0][0]].append(place)
            return
        known = [h for device in self._board.devices if device.place.overlaps(place) for h in device.hardware]
        if any(h.per == "core" or h.kind in MACHINE_LEVEL for h in known):
            return
        users = tuple(user for user in users if not any(h.name in self._devices[user[0]] for h in known))
        if users:
            device = Hardware(f"{kind}@{place.base:x}", kind, place.base, place.size, shared=len(users) > 1)
            self._hardware.append(device)
            for name, permissions in users:
                self._devices[name][device.name] = permissions

    def _domain(self, instance: Instance) -> Domain:
        name, memory = as_name(instance.name), tuple(self._memory[instance.name])
        devices = self._devices[instance.name]
        domain = Domain(
            name,
            memory,
            devices=tuple(device for device, bits in devices.items() if bits & WRITE),
            read_only=tuple(device for device, bits in devices.items() if not bits & WRITE),
        )
        if not instance.harts:
            return replace(domain, role="firmware")
        may_reset = "system-reset-allowed" in instance.node.properties
        domain = replace(domain, cores=instance.harts, privilege="supervisor", may_reset=may_reset, agent=0)
        size = agent_image.room(domain).size
        room = self._room_in(list(memory), size)
        if not room and (room := self._room_in(self._unclaimed(instance), size)):
            self._memory[instance.name].append(room)
            memory += (room,)
            self.notes.append(f"{name} lists no RAM for its agent, so it is given just {room}")
        if not room:
            raise ValueError(
                f"{name} needs {size // 1024} KiB of RAM for its agent, in a region with permissions 0x3f "
                "that no other domain lists"
            )
        return replace(domain, memory=memory, agent=None if room.base == memory[0].base else room.base)

    def _unclaimed(self, instance: Instance) -> list[Range]:
        """RAM that it reaches and nobody is meant to have; first, any that the others are kept out of."""
        ram = self._board.ram
        taken = [self._firmware_room, *itertools.chain(*self._memory.values())]
        taken += [device.window() for device in self._hardware]
        edges = {
            edge for each in self._instances for r in each.regions for edge in (r.place.base, r.place.end)
        }
        cuts = sorted({ram.base, ram.end, *(edge for edge in edges if edge in ram)})

        def reaches(who: Instance, place: Range) -> bool:
            region = who.region_at(place.base)
            return region is not None and region.permissions & GUEST_ACCESS == GUEST_ACCESS

        free = [p for base, end in itertools.pairwise(cuts) for p in subtract(Range(base, end - base), taken)]
        mine = (place for place in free if reaches(instance, place))
        return sorted(mine, key=lambda place: sum(reaches(other, place) for other in self._instances))

    def _room_in(self, places: list[Range], size: int) -> Range | None:
        tree = Range((self._board.ram.end - 1) & -TREE_ALIGNMENT, TREE_ROOM)
        for free in (free for place in places for free in subtract(place, [tree])):
            room = Range(free.base + -free.base % PAGE_SIZE, size)
            if free.covers(room):
                return room
        return None
