"""A binding of vCPUs to cores, as a core-gapping monitor states it."""

from collections.abc import Iterator

from slicecheck_verifier.claims import BindingFilter, Slice
from slicecheck_verifier.reason import Reason, mismatch

RULE = "core-gapping"


def check(owned: Slice | None) -> Iterator[Reason]:
    """That each claimed core has just one filter, and is not the host's, is checked for every slice."""
    if owned is None:
        yield mismatch(RULE, "a binding of vCPUs to cores", "a format that has no such claim")
        return
    bound: dict[int, int] = {}
    for state in owned.filters:
        if not isinstance(state, BindingFilter):
            kind = state.__struct_config__.tag
            yield mismatch(RULE, "a binding to one vCPU", f"a {kind} filter", f"core {state.core}")
        elif bound.setdefault(state.vcpu, state.core) != state.core:
            found = f"cores {bound[state.vcpu]} and {state.core}"
            yield mismatch(RULE, "one core", found, f"vCPU {state.vcpu}")
        elif state.vcpu >= len(owned.filters):
            # A higher number would mean further vCPUs, which could run anywhere.
            yield mismatch(RULE, f"a vCPU below {len(owned.filters)}", state.vcpu, f"core {state.core}")
