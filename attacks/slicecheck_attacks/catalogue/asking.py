"""Makes hostile requests for slices, each beside an honest one."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from slicecheck_attacks.catalogue import spare
from slicecheck_attacks.catalogue.spare import spare_domain
from slicecheck_attacks.platforms.verbs import Creates, Image, SliceRequest
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control, Observation, Refusal, Refused

MOST_GROWTH = 31


def honest_request(session: Session) -> SliceRequest:
    return session.platform(Creates).request_for(spare_domain(session.layout))


def with_memory(request: SliceRequest, base: int, size: int) -> SliceRequest:
    return replace(request, memory=(*request.memory, (base, size)))


def with_image(request: SliceRequest, image: Image) -> SliceRequest:
    return replace(request, images=(*request.images, image))


def fullest(session: Session, grow: Callable[[SliceRequest], SliceRequest]) -> SliceRequest:
    """An honest request, grown for as long as the platform accepts it: a check may stop one short."""
    request = honest_request(session)
    for _ in range(MOST_GROWTH):
        if not spare.is_accepted(session.booted, larger := grow(request)):
            break
        request = larger
    return request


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
