"""What the guests' tokens say that a random probe may do."""

import bisect
from collections.abc import Iterable

from slicecheck_attacks import ops
from slicecheck_attacks.catalogue.random_probes import Attested
from slicecheck_attacks.isa import riscv
from slicecheck_attacks.session import Session
from slicecheck_attacks.tenant import Tenant
from slicecheck_verifier.claims import Filter, GptFilter, PmpFilter
from slicecheck_verifier.isolation import gpt, pmp

ACCESSES: dict[int, pmp.Access] = {
    ops.LOAD: "read",
    ops.STORE: "write",
    ops.ATOMIC: "write",
    ops.FETCH: "execute",
}


def _edges(state: Filter) -> Iterable[int]:
    if isinstance(state, GptFilter):
        return (run.base for run, _ in state.runs)
    addresses = state.addresses if isinstance(state, PmpFilter) else ()
    return (edge for address in addresses for edge in riscv.pmp_edges(address))


def _allows(state: Filter, opcode: int, address: int, width: int) -> bool | None:
    if isinstance(state, GptFilter):
        return gpt.allows(state, address, width, "realm")
    return pmp.allows(state, address, width, ACCESSES[opcode]) if isinstance(state, PmpFilter) else None


def attested(session: Session) -> Attested | None:
    """What each guest's token says of its cores. The layout speaks for cores that no token covers."""
    if not {"create", "attest"} <= session.rig.capabilities:
        return None
    slices = (Tenant(session.booted, guest).claims().guest.slice for guest in session.layout.guests)
    filters = {state.core: state for owned in slices if owned for state in owned.filters}
    edges = {core: sorted(_edges(state)) for core, state in filters.items()}
    known: dict[tuple[int, int, int, int], bool | None] = {}

    def allows(core: int, opcode: int, address: int, width: int) -> bool | None:
        if core not in filters:
            return None
        # The answer can change only at an entry's edge.
        key = (
            core,
            opcode,
            bisect.bisect(edges[core], address),
            bisect.bisect(edges[core], address + width - 1),
        )
        if key not in known:
            known[key] = _allows(filters[core], opcode, address, width)
        return known[key]

    return allows
