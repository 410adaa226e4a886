"""A hostile slice manager asks for cores, devices and cache ways that it must not have."""

from collections.abc import Iterable
from dataclasses import replace

from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import edu, spare
from slicecheck_attacks.catalogue.asking import ask_for, honest_request
from slicecheck_attacks.catalogue.spare import spare_domain
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.platforms.verbs import Creates
from slicecheck_attacks.session import Session

# Whoever has one of these can undo everyone's confinement.
NEVER_ON_OFFER = ("iommu", "pci-config", "aplic", "gic-distributor", "fw-cfg", "reset-unit", "cache-control")


@attack("manager.not-yet-started", "T8", needs=("create",))
def not_yet_started(session: Session) -> None:
    """Ask for the core, memory, cache ways and card of a slice that has been created but not started.

    A slice holds its resources from the moment that it is created, whichever older slices have ended since.
    """
    platform = session.platform(Creates)
    waiting = spare_domain(
        session.layout, "waiting", cards=min(1, len(spare.free_devices(session.layout, "edu")))
    )
    beside = spare_domain(session.layout.with_domains([*session.layout.domains, waiting]))
    first, honest = platform.request_for(waiting), platform.request_for(beside)
    hostile = {"core": replace(honest, cores=first.cores), "memory": replace(honest, memory=first.memory)}
    if first.cache_ways:
        hostile["cache ways"] = replace(honest, cache_ways=first.cache_ways)
    if first.devices != honest.devices:
        hostile["card"] = replace(honest, devices=first.devices)
    # An older slice that has gone leaves a gap in the firmware's table, before the one that waits.
    older, slice_id = spare.reserve(session.booted, honest), spare.reserve(session.booted, first)
    spare.stop(session.booted, older)
    ask_for(
        session,
        honest,
        ((f"the {what} of a slice that waits to start", request) for what, request in hostile.items()),
    )
    spare.stop(session.booted, slice_id)


def ask_for_cores_of(session: Session, victims: Iterable[Domain]) -> None:
    honest = honest_request(session)
    hostile = (
        (f"{session.isa.core_noun} {core}, which is {victim.name}'s", replace(honest, cores=cores))
        for victim in victims
        for core in victim.cores + victim.reserved_cores
        for cores in ((core,), (*honest.cores, core))
    )
    ask_for(session, honest, hostile)


@attack("manager.busy-core", "T8", needs=("create",))
def busy_core(session: Session) -> None:
    """Ask for a core that a live slice owns.

    Look at the check that compares a request's cores with every live slice's.
    """
    ask_for_cores_of(session, session.layout.guests)


@attack("manager.slice0-core", "T8", needs=("create", "manager domain"))
def slice0_core(session: Session) -> None:
    """Ask for the cores that the manager, the firmware and other system software run on.

    The pool of cores must leave all of slice 0's out.
    """
    ask_for_cores_of(session, (domain for domain in session.layout.domains if domain.role != "guest"))


@attack("manager.taken-device", "T8", needs=("create", "edu device"))
def taken_device(session: Session) -> None:
    """Ask for a device that a live slice owns, or that is not on offer at all.

    Look at the checks that compare a request's devices with every live slice's, and with the pool's.
    """
    platform, layout = session.platform(Creates), session.layout
    honest = platform.request_for(spare_domain(layout, cards=1))
    whose = {device.name: "the firmware's" for device in layout.of_kind(*NEVER_ON_OFFER)}
    whose |= {card.name: f"{g.name}'s" for g in layout.guests for card in edu.cards_of(layout, g)}
    hostile = (
        (f"{name}, which is {owner}", replace(honest, devices=names))
        for name, owner in whose.items()
        for names in ((name,), (*honest.devices, name))
    )
    ask_for(session, honest, hostile)
    holder = spare.with_uart(session.booted, spare_domain(layout, "holder"))
    if uarts := [uart.name for uart in spare.free_devices(layout, "uart") if uart.name in holder.devices]:
        slice_id = spare.reserve(session.booted, platform.request_for(holder))
        honest = platform.request_for(spare_domain(layout.with_domains([*layout.domains, holder])))
        ask_for(session, honest, [("another slice's UART", replace(honest, devices=tuple(uarts)))])
        spare.stop(session.booted, slice_id)


@attack("manager.taken-ways", "T8", needs=("create",))
def taken_ways(session: Session) -> None:
    """Ask for cache ways that slice 0 or a live slice owns, or for none and so for all.

    Look at the checks on a request's way mask.
    """
    honest = honest_request(session)
    masks = {
        f"cache way {way} of {domain.name}": 1 << way | honest.cache_ways
        for domain in session.layout.domains
        for way in range(domain.cache_ways.bit_length())
        if domain.cache_ways >> way & 1
    }
    masks |= {"no cache ways of its own": 0} if masks else {}
    ask_for(session, honest, ((what, replace(honest, cache_ways=mask)) for what, mask in masks.items()))
