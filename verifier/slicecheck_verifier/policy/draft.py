"""A first policy, made from evidence that the tenant has reason to believe."""

import msgspec

from slicecheck_sdk.layout import Device
from slicecheck_verifier.chain import authenticate
from slicecheck_verifier.claims import BindingFilter, Claims, GptFilter, Guest, PrototypeReport
from slicecheck_verifier.errors import MalformedError
from slicecheck_verifier.formats import read_evidence
from slicecheck_verifier.formats.evidence import Evidence
from slicecheck_verifier.isolation.gpt import protected_bits
from slicecheck_verifier.isolation.tree import command_line
from slicecheck_verifier.keys import PublicKey
from slicecheck_verifier.policy import model
from slicecheck_verifier.policy.model import Digest, Hex, Policy
from slicecheck_verifier.reason import Reason


def draft_policy(token: bytes, key: PublicKey) -> Policy | list[Reason]:
    """A policy that pins what this token shows to be running, or why its signatures do not hold.

    A debug or unconfined machine still fails under the draft. It takes the token's word for what the
    machine has: its RAM, its devices and the width of its addresses.
    """
    try:
        evidence = read_evidence(token)
    except MalformedError as error:
        return [Reason("format", str(error))]
    if report := evidence.claims.guest.prototype:
        return _prototype_policy(evidence, report, key)
    instance_id = None if evidence.names_its_key else model.InstanceId(evidence.claims.platform.instance_id)
    anchor = authenticate(evidence, [model.TrustAnchor("machine", key, instance_id)])
    if isinstance(anchor, list):
        return anchor
    claims = evidence.claims
    try:
        return Policy(
            1, (anchor,), model.Revoked(), _platform(claims), (_release(claims),), (_workload(claims.guest),)
        )
    except ValueError as error:
        return [Reason("format", f"no policy can describe this evidence: {error}")]


def _prototype_policy(evidence: Evidence, report: PrototypeReport, key: PublicKey) -> Policy | list[Reason]:
    """Pins all that this format has. A key that the signature discloses is revoked, as anyone can use it."""
    anchor = model.TrustAnchor("machine", key)
    faults = authenticate(evidence, [anchor])
    if isinstance(faults, list) and any(reason.rule != "weak-signature" for reason in faults):
        return faults
    revoked = model.Revoked(frozenset([key] if isinstance(faults, list) else []))
    guest = model.Workload(
        "guest", kernel=Digest(report.kernel), min_cores=report.cores, min_memory=report.memory
    )
    return Policy(1, (anchor,), revoked, model.PlatformRules(lifecycles=("unknown",)), (), (guest,))


def window_of(device: Device) -> model.DeviceWindow:
    """The policy entry that admits this device, and the same device of any other core."""
    size, per_core = device.window.size, device.core is not None
    base = device.window.base - (device.core or 0) * size
    return model.DeviceWindow(
        device.name, base, size, per_core, device.read_only, shared=device.read_only and not per_core
    )


def _platform(claims: Claims) -> model.PlatformRules:
    host, owned = claims.platform.host, claims.guest.slice
    widths = [protected_bits(f) for f in owned.filters if isinstance(f, GptFilter)] if owned else []
    return model.PlatformRules(
        address_bits=max(filter(None, widths), default=model.DEFAULT_ADDRESS_BITS),
        bound_vcpus=any(isinstance(f, BindingFilter) for f in owned.filters) if owned else False,
        min_security_version=claims.platform.security_version,
        memory=tuple(model.Region(span.base, span.size) for span in host.pool) if host else (),
        devices=tuple(dict.fromkeys(map(window_of, owned.resources.devices))) if owned else (),
    )


def _digest(value: bytes | None) -> Digest | None:
    return None if value is None else Digest(value)


def _hex(value: bytes | None) -> Hex | None:
    return None if value is None else Hex(value)


def _release(claims: Claims) -> model.Release:
    platform = claims.platform
    pins = tuple(
        model.ComponentPin(
            name=component.name, digest=Digest(component.digest), signer=_digest(component.signer)
        )
        for component in platform.firmware
    )
    return model.Release("firmware", pins, _digest(platform.implementation_id), _hex(platform.configuration))


def _workload(guest: Guest) -> model.Workload:
    if owned := guest.slice:
        resources = owned.resources
        if any(owned.offset(address) < 0 for address in (owned.entry, *(i.place.base for i in owned.images))):
            raise ValueError("an image or the entry lies below the slice's first range")
        workload = model.Workload(
            "guest",
            tuple(model.ImagePin(i.name, owned.offset(i.place.base), Digest(i.digest)) for i in owned.images),
            entry_offset=owned.offset(owned.entry),
            command_line=command_line(owned),
            devices=tuple(dict.fromkeys(device.name for device in resources.devices)),
            min_cores=len(resources.cores),
            min_memory=sum(span.size for span in resources.memory),
            min_private_cache_ways=resources.cache_ways.bit_count(),
        )
    else:
        workload = model.Workload(
            "guest",
            rim=_digest(guest.rim),
            personalisation=model.Personalisation(guest.personalisation) if guest.personalisation else None,
        )
    registers = {str(index): Digest(value) for index, value in enumerate(guest.registers)}
    return msgspec.structs.replace(workload, registers=registers)
