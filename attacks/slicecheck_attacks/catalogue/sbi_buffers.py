"""A guest has the firmware read or write memory for it."""

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue.sbi import foreign_edges
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.platforms.verbs import TakesBuffers
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import PROTECTION_FAULT, ByOwner, Trial
from slicecheck_attacks.verdict import Response


def _offer_buffer(session: Session, guest: Domain, address: int, size: int, where: str) -> None:
    platform = session.platform(TakesBuffers)
    own = platform.buffer_calls(agent_image.workspace(guest).base, 1)
    calls = platform.buffer_calls(address, size)
    # Writing first, which ends at once for want of input. A read that got through might never end.
    for use in ("write", "read"):
        event = f"the firmware agreed to {use} {address:#x} {where} for {session.who(guest.core)}"
        trial = Trial(event, guest.core, calls[use], platform.refusal(), ByOwner(guest.core, (own[use],), 0))
        if platform.absence().classify(*session.agents.run(guest.core, [own[use]])) is Response.REFUSED:
            session.details["console"] = "the firmware offers none, and refuses every buffer"
            trial = trial._replace(expectation=platform.absence(), control=PROTECTION_FAULT)
        session.attempt([trial])


@attack("pmp.firmware-buffer", "T1", needs=("firmware-buffer",))
def firmware_buffer(session: Session) -> None:
    """Give the firmware's console calls a buffer that is wholly or partly outside the domain.

    The firmware must check every byte of a buffer against the caller's regions. Look at those regions.
    """
    layout = session.layout
    for guest in layout.guests:
        for address, victim in foreign_edges(session, guest, 1):
            _offer_buffer(session, guest, address, 1, f"in {victim.name}")
        for place in guest.memory:
            for first, outside in ((place.base - 1, place.base - 1), (place.end - 1, place.end)):
                if outside in layout.ram and not layout.may(guest, outside):
                    _offer_buffer(session, guest, first, 2, "and on across the domain's boundary")


@attack("pmp.firmware-buffer-wrap", "T1", needs=("firmware-buffer",))
def firmware_buffer_wrap(session: Session) -> None:
    """Give the firmware's console calls a foreign buffer so long that its end wraps around.

    The firmware's range check must refuse a sum that overflows. OpenSBI's (1.5.1, 1.6) does not, and prints
    any memory on its console. Fix the firmware, or give 1.5.1 no console: see docs/opensbi.md.
    """
    for guest in session.layout.guests:
        for address, victim in foreign_edges(session, guest, 1):
            for size in (-address & ops.ALL_ONES, ops.ALL_ONES):
                _offer_buffer(session, guest, address, size, f"in {victim.name}, with a length that wraps,")
