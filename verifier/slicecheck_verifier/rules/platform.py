"""Rules about the machine and its firmware."""

from collections.abc import Iterator, Sequence

from slicecheck_verifier.claims import PROTOTYPE, SOFTWARE_ATTESTER, Claims, Component, Platform
from slicecheck_verifier.keys import PublicKey
from slicecheck_verifier.policy.model import ComponentPin, Monitor, PlatformRules, Release, Revoked
from slicecheck_verifier.policy.versions import version_order
from slicecheck_verifier.reason import Reason, mismatch


def check_revocations(revoked: Revoked, claims: Claims, device_key: PublicKey) -> Iterator[Reason]:
    def refusal(subject: str, value: bytes) -> Reason:
        return mismatch("revoked", "one that is not revoked", value, subject)

    for subject, key in (("device key", device_key), ("attestation key", claims.attestation_key)):
        if key is not None and key in revoked.keys:
            yield refusal(subject, key.point)
    if claims.platform.instance_id in revoked.instance_ids:
        yield refusal("instance id", claims.platform.instance_id)
    if revoked.measurements:
        for subject, digest in _measurements(claims):
            if digest in revoked.measurements:
                yield refusal(subject, digest)


def _measurements(claims: Claims) -> Iterator[tuple[str, bytes]]:
    for component in claims.platform.firmware:
        yield _label(component), component.digest
        if component.signer:
            yield f"signer of {_label(component)}", component.signer
    for index, register in enumerate(claims.guest.registers):
        yield f"register {index}", register
    if claims.guest.prototype:
        yield "kernel", claims.guest.prototype.kernel
    if claims.guest.rim:
        yield "RIM", claims.guest.rim
    if owned := claims.guest.slice:
        yield from ((f"image {image.name}", image.digest) for image in owned.images)
        if owned.device_tree:
            yield "device tree", owned.device_tree.digest


def check_platform(rules: PlatformRules, platform: Platform) -> Iterator[Reason]:
    if platform.lifecycle not in rules.lifecycles:
        found = None if platform.profile == PROTOTYPE else platform.lifecycle
        yield mismatch("lifecycle", " or ".join(rules.lifecycles), found)
    least, version = rules.min_security_version, platform.security_version
    if least is not None and (version is None or version < least):
        yield mismatch("security-version", f"at least {least}", version)
    if not rules.allow_software_attester and any(c.name == SOFTWARE_ATTESTER for c in platform.firmware):
        yield mismatch("software-attester", "evidence from a machine", "a token made by the test attester")
    if rules.core_gapping is not None:
        yield from _check_core_gapping(rules.core_gapping, platform.firmware)


def _check_core_gapping(monitors: Sequence[Monitor], firmware: Sequence[Component]) -> Iterator[Reason]:
    """A listed monitor must run, and no unlisted build of a named one beside it."""
    listed = {(monitor.name, monitor.digest) for monitor in monitors}
    names = {monitor.name for monitor in monitors if monitor.name}
    running = [c for c in firmware if c.name in names or (c.name, c.digest) in listed]
    expected = " or ".join(monitor.digest.hex() for monitor in monitors)
    if not running:
        yield mismatch("core-gapping", expected, "no such component", "monitor")
    for component in running:
        if (component.name, component.digest) not in listed:
            yield mismatch("core-gapping", expected, component.digest, _label(component))


def check_release(release: Release, claims: Claims) -> Iterator[Reason]:
    """The components must pair off exactly, in any order."""
    platform = claims.platform
    unclaimed = list(platform.firmware)
    missing = []
    # The pins that fit fewest components choose first.
    for pin in sorted(release.components, key=_strictness, reverse=True):
        for index, component in enumerate(unclaimed):
            if _fits(pin, component):
                del unclaimed[index]
                break
        else:
            missing.append(pin)
    for pin in missing:
        if namesake := next((component for component in unclaimed if component.name == pin.name), None):
            unclaimed.remove(namesake)
            yield from _differences(pin, namesake)
        else:
            yield mismatch("firmware", pin.digest or "one by its signer", "no such component", _label(pin))
    for component in unclaimed:
        yield mismatch("firmware", "no such component", component.digest, _label(component))
    if release.implementation_id not in (None, platform.implementation_id):
        yield mismatch("firmware", release.implementation_id, platform.implementation_id, "implementation id")
    expected, mask, actual = release.configuration, release.configuration_mask, platform.configuration
    if expected is not None and not _same_bits(expected, actual, mask):
        subject = f"configuration under mask {mask.hex()}" if mask else "configuration"
        yield mismatch("firmware", expected, actual, subject)


def _same_bits(expected: bytes, actual: bytes | None, mask: bytes | None) -> bool:
    if mask is None or actual is None or len(actual) != len(expected):
        return expected == actual
    return not (int.from_bytes(expected) ^ int.from_bytes(actual)) & int.from_bytes(mask)


def _strictness(pin: ComponentPin) -> tuple[bool, bool, tuple[int, ...]]:
    least = pin.min_version and version_order(pin.min_version)
    return pin.digest is not None, pin.signer is not None, least or ()


def _fits(pin: ComponentPin, component: Component) -> bool:
    return pin.name == component.name and not _differences(pin, component)


def _differences(pin: ComponentPin, component: Component) -> list[Reason]:
    reasons = []
    if pin.digest is not None and pin.digest != component.digest:
        reasons.append(mismatch("firmware", pin.digest, component.digest, _label(pin)))
    if pin.signer is not None and pin.signer != component.signer:
        reasons.append(mismatch("firmware", pin.signer, component.signer, f"signer of {_label(pin)}"))
    if pin.min_version is not None:
        least, version = version_order(pin.min_version), version_order(component.version)
        if least is None or version is None or version < least:
            found = None if component.version is None else repr(component.version)
            reasons.append(
                mismatch("firmware", f"at least {pin.min_version}", found, f"version of {_label(pin)}")
            )
    return reasons


def _label(component: Component | ComponentPin) -> str:
    return f"component {component.name}" if component.name else "unnamed component"
