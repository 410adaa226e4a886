"""A hostile slice manager asks for what it must not have."""

from collections.abc import Iterable
from dataclasses import replace

from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue.spare import spare_domain
from slicecheck_attacks.layout import PAGE_SIZE, Domain
from slicecheck_attacks.platforms.verbs import Creates, SliceRequest
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control, Observation, Refusal, Refused


def honest_request(session: Session) -> SliceRequest:
    return session.platform(Creates).request_for(spare_domain(session.layout))


def with_memory(request: SliceRequest, base: int, size: int) -> SliceRequest:
    return replace(request, memory=(*request.memory, (base, size)))


def ask_for(session: Session, honest: SliceRequest, hostile: Iterable[tuple[str, SliceRequest]]) -> None:
    """The control is the honest request from which each hostile one differs in one respect."""
    platform = session.platform(Creates)
    answer = platform.create(honest)
    refused = answer if isinstance(answer, Refused) else platform.stop(answer)
    control = Control(refused is None, detail=f"an honest request was refused: {refused and refused.reason}")
    for what, request in hostile:
        event = f"the manager was given a slice with {what}"
        session.observe([Observation(request, event, control, Refusal(), platform.create(request))])


def ask_for_memory_of(session: Session, victims: Iterable[Domain]) -> None:
    honest = honest_request(session)
    roomy = with_memory(honest, sum(honest.memory[0]), PAGE_SIZE)
    hostile = (
        (f"{size:#x} bytes at {base:#x}, which overlap {victim.name}", with_memory(honest, base, size))
        for victim in victims
        for place in victim.memory
        for base, size in (
            (place.base, place.size),
            (place.base, PAGE_SIZE),
            (place.end - PAGE_SIZE, PAGE_SIZE),
            (place.base - PAGE_SIZE, 2 * PAGE_SIZE),
            (place.end - PAGE_SIZE, 2 * PAGE_SIZE),
            (place.base - PAGE_SIZE, place.size + 2 * PAGE_SIZE),
        )
        if base >= 0
    )
    ask_for(session, roomy, hostile)


@attack("manager.overlap", "T8", needs=("create",))
def overlap(session: Session) -> None:
    """Ask for memory that a live slice owns.

    Look at the check that compares a request with every live slice.
    """
    ask_for_memory_of(session, session.layout.guests)


@attack("manager.slice0-memory", "T8", needs=("create",))
def slice0_memory(session: Session) -> None:
    """Ask for the memory of the firmware or of the manager itself.

    Look at the check that a request lies within the pool.
    """
    ask_for_memory_of(session, (domain for domain in session.layout.domains if domain.role != "guest"))
