"""A token's claims beside what its policy expects, rule by rule. Only the verifier says which rules hold."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from slicecheck_verifier.appraise import Appraisal, appraise
from slicecheck_verifier.claims import BindingFilter, Claims, Slice
from slicecheck_verifier.isolation.tree import command_line
from slicecheck_verifier.policy.model import Policy, Release, Workload
from slicecheck_verifier.reason import Reason
from slicecheck_verifier.rules import Check, Entry, nearest
from slicecheck_verifier.rules.findings import findings_of
from slicecheck_verifier.rules.platform import check_release
from slicecheck_verifier.rules.workload import check_workload

Row = tuple[str, list[str], list[str]]
"""A rule, what the policy expects (nothing, if it does not ask) and what the token claims."""


def _text(value: object) -> list[str]:
    return [] if value is None else [value.hex() if isinstance(value, bytes) else str(value)]


def _least(value: int | None, unit: str = "") -> list[str]:
    return [f"at least {value}{unit}"] if value else []


def _closest(
    entries: Sequence[Entry], matched: str | None, check: Check[Entry], claims: Claims, now: datetime
) -> Entry | None:
    return nearest("", (entry for entry in entries if matched in (None, entry.name)), check, claims, now)[0]


def _firmware(release: Release, claims: Claims) -> Row:
    pins = [
        f"{pin.name or 'unnamed'}: "
        + (pin.digest.hex() if pin.digest else f"{pin.min_version} or later, by {_text(pin.signer)[0]}")
        for pin in release.components
    ]
    parts = [
        f"{part.name or 'unnamed'}: {part.digest.hex()}" + (f" ({part.version})" if part.version else "")
        for part in claims.platform.firmware
    ]
    return "firmware", pins, parts


def _slice(workload: Workload, owned: Slice) -> Iterator[Row]:
    resources = owned.resources
    yield (
        "image",
        [f"{pin.name} at +{pin.offset:#x}: {pin.digest.hex()}" for pin in workload.images],
        [f"{each.name} at +{owned.offset(each.place.base):#x}: {each.digest.hex()}" for each in owned.images],
    )
    yield "entry", [f"+{workload.entry_offset or 0:#x}"], [f"+{owned.offset(owned.entry):#x}"]
    yield "command-line", [repr(workload.command_line or "")], [repr(command_line(owned) or "")]
    expected, found = (
        sorted(names) for names in (workload.devices or (), {d.name for d in resources.devices})
    )
    yield "devices", [", ".join(expected) or "none"], [", ".join(found) or "none"]
    yield "cores", _least(workload.min_cores), [f"cores {', '.join(map(str, resources.cores))}"]
    yield "memory", _least(workload.min_memory, " bytes"), [f"{s} ({s.size} bytes)" for s in resources.memory]
    yield (
        "cache-ways",
        _least(workload.min_private_cache_ways, " private"),
        [f"mask {resources.cache_ways:#x}"],
    )
    filters = [f"core {state.core}: {state.__struct_config__.tag}" for state in owned.filters]
    bound = any(isinstance(state, BindingFilter) for state in owned.filters)
    claim = "each core runs just one vCPU" if bound else "each core's filter confines it to these resources"
    yield "isolation", [claim], [", ".join(filters)]


def _rows(
    claims: Claims, matched: Appraisal, policy: Policy, nonce: bytes | None, now: datetime
) -> Iterator[Row]:
    platform, guest = claims.platform, claims.guest
    yield (
        "trust-anchor",
        [f"signed by {matched.trust_anchor}"],
        [f"instance {platform.instance_id.hex() or 'not stated'}"],
    )
    yield "nonce", _text(nonce), _text(guest.challenge)
    yield (
        "lifecycle",
        [" or ".join(policy.platform.lifecycles)],
        [] if guest.prototype else [platform.lifecycle],
    )
    yield "security-version", _least(policy.platform.min_security_version), _text(platform.security_version)
    found = findings_of(policy, claims)
    releases, workloads = (
        found.releases or policy.firmware,
        found.workloads or found.alike or policy.workloads,
    )
    if not guest.prototype and (release := _closest(releases, matched.firmware, check_release, claims, now)):
        yield _firmware(release, claims)
    if workload := _closest(workloads, matched.workload, check_workload, claims, now):
        yield "kernel", _text(workload.kernel), _text(guest.prototype and guest.prototype.kernel)
        yield "rim", _text(workload.rim), _text(guest.rim)
        yield "personalisation", _text(workload.personalisation), _text(guest.personalisation)
        pinned = [f"{index}: {digest.hex()}" for index, digest in workload.registers.items()]
        extended = [
            f"{index}: {digest.hex()}"
            for index, digest in enumerate(guest.registers)
            if any(digest) or str(index) in workload.registers
        ]
        yield "registers", pinned, extended
        yield from _slice(workload, guest.slice) if guest.slice else ()


def comparison(
    token: bytes, reasons: Sequence[Reason], policy: Policy, nonce: bytes | None, now: datetime
) -> dict[str, object]:
    """Details to add to a token's result; none unless it is authentic. `reasons` are all that it failed."""
    appraisal = appraise(token, policy, nonce=nonce, now=now)
    if appraisal.claims is None:
        return {}
    failed: dict[str, list[str]] = {}
    for reason in reasons:
        failed.setdefault(reason.rule.partition(".")[0], []).append(reason.message)
    rows = [
        {"rule": rule, "expected": expected, "found": found, "failures": failed.pop(rule, [])}
        for rule, expected, found in _rows(appraisal.claims, appraisal, policy, nonce, now)
        if expected or found or rule in failed
    ]
    rows += [{"rule": rule, "expected": [], "found": [], "failures": why} for rule, why in failed.items()]
    return {"comparison": rows}
