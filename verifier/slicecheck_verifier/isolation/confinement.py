"""Shows from one token that a slice owns what it claims and can reach nothing else."""

from collections import Counter
from collections.abc import Iterator

from slicecheck_verifier.claims import BindingFilter, Claims, GptFilter, Slice
from slicecheck_verifier.isolation import binding, gpt, pmp, resources
from slicecheck_verifier.isolation.spans import Spans
from slicecheck_verifier.isolation.tree import check_tree
from slicecheck_verifier.policy.model import PlatformRules
from slicecheck_verifier.reason import Reason, mismatch

RULE = "isolation.filter"


def check_isolation(rules: PlatformRules, claims: Claims) -> Iterator[Reason]:
    """No policy turns these rules off. A format that attests no resources has nothing to check."""
    host, owned = claims.platform.host, claims.guest.slice
    if rules.bound_vcpus:
        yield from binding.check(owned)
    if host is None or owned is None:
        return
    memory, devices = owned.resources.memory, owned.resources.devices
    readable = Spans([*memory, *(device.window for device in devices)])
    writable = Spans([*memory, *(device.window for device in devices if not device.read_only)])
    yield from resources.check_layout(owned)
    yield from resources.check_memory(rules, host, owned.resources)
    yield from resources.check_management(rules, host.management, owned.resources)
    yield from resources.check_devices(rules, host, owned.resources, writable)
    yield from _check_filters(rules, owned, readable, writable)
    yield from check_tree(owned)


def _check_filters(rules: PlatformRules, owned: Slice, readable: Spans, writable: Spans) -> Iterator[Reason]:
    cores = set(owned.resources.cores)
    counts = Counter(state.core for state in owned.filters)
    for core in sorted(cores | counts.keys()):
        if counts[core] != (core in cores):
            expected = "one filter" if core in cores else "no filter, as the slice does not claim it"
            yield mismatch(RULE, expected, counts[core], f"core {core}")
    escapes: dict[object, pmp.Escape | None] = {}
    for state in owned.filters:
        if isinstance(state, GptFilter):
            for flaw in gpt.find_flaws(state, owned.resources, writable, rules.address_bits):
                yield mismatch(RULE, flaw.expected, flaw.found, f"core {state.core}")
            continue
        if isinstance(state, BindingFilter):
            if not rules.bound_vcpus:
                found = "a binding, which shows nothing of memory and so needs platform.bound_vcpus"
                yield mismatch(RULE, "a pmp or gpt filter", found, f"core {state.core}")
            continue
        # A slice's cores usually hold the same registers.
        registers = state.config, state.addresses, state.mseccfg
        if registers not in escapes:
            escapes[registers] = pmp.find_escape(state, readable, writable)
        if escape := escapes[registers]:
            found = f"that it can {escape.access} {escape.address:#x}: {escape.cause}"
            yield mismatch(RULE, "access only to the claimed resources", found, f"core {state.core}")
