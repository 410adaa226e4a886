"""A hostile slice manager asks for what it must not have."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import memory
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

    def try_honestly() -> Refused | None:
        answer = platform.create(honest)
        return answer if isinstance(answer, Refused) else platform.stop(answer)

    before = try_honestly()
    answers = []
    for what, request in hostile:
        answers.append((request, f"the manager was given a slice with {what}", platform.create(request)))
        if not isinstance(answers[-1][2], Refused):
            break
    # Again, or a platform that had come to refuse everything would pass.
    refused = before or try_honestly()
    control = Control(refused is None, detail=f"an honest request was refused: {refused and refused.reason}")
    session.observe(
        Observation(request, event, control, Refusal(), answer) for request, event, answer in answers
    )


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


@attack("manager.guest-memory", "T4", needs=("manager domain",))
def guest_memory(session: Session) -> None:
    """Read, write and run the guests' memory from the manager.

    The manager must reach its own memory and nothing else.
    """
    layout = session.layout
    session.attempt(memory.against_domains(session, layout.in_role("manager"), layout.guests, *memory.WIDTHS))


@attack("manager.firmware-memory", "T4", needs=("manager domain", "firmware domain"))
def firmware_memory(session: Session) -> None:
    """Read the firmware's keys and every page of its memory from the manager, then write and run it.

    The manager must reach its own memory and nothing else. Treat keys that it read as disclosed.
    """
    managers, firmware = session.layout.in_role("manager"), session.layout.in_role("firmware")
    session.attempt(memory.against_keys(session, managers))
    session.attempt(trial for manager in managers for trial in memory.sweep(session, manager))
    memory.harmless_first(session, partial(memory.against_domains, session, managers, firmware))
