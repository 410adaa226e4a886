"""Rules about the machine and its firmware."""

from collections.abc import Iterator

from slicecheck_verifier.claims import SOFTWARE_ATTESTER, Claims, Component, Platform
from slicecheck_verifier.keys import PublicKey
from slicecheck_verifier.policy.model import ComponentPin, PlatformRules, Release, Revoked
from slicecheck_verifier.reason import Reason, mismatch


def check_revocations(revoked: Revoked, claims: Claims, device_key: PublicKey) -> Iterator[Reason]:
    def refusal(subject: str, value: bytes) -> Reason:
        return mismatch("revoked", "one that is not revoked", value, subject)

    for subject, key in (("device key", device_key), ("attestation key", claims.attestation_key)):
        if key in revoked.keys:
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
    if claims.guest.rim:
        yield "RIM", claims.guest.rim
    if owned := claims.guest.slice:
        yield from ((f"image {image.name}", image.digest) for image in owned.images)
        if owned.device_tree:
            yield "device tree", owned.device_tree.digest


def check_platform(rules: PlatformRules, platform: Platform) -> Iterator[Reason]:
    if platform.lifecycle not in rules.lifecycles:
        yield mismatch("lifecycle", " or ".join(rules.lifecycles), platform.lifecycle)
    least, version = rules.min_security_version, platform.security_version
    if least is not None and (version is None or version < least):
        yield mismatch("security-version", f"at least {least}", version)
    if not rules.allow_software_attester and any(c.name == SOFTWARE_ATTESTER for c in platform.firmware):
        yield mismatch("software-attester", "evidence from a machine", "a token made by the test attester")


def check_release(release: Release, claims: Claims) -> Iterator[Reason]:
    """The components must pair off exactly, in any order."""
    platform = claims.platform
    unclaimed = list(platform.firmware)
    missing = []
    # Pins with a signer choose first, since they fit fewer components.
    for pin in sorted(release.components, key=lambda pin: pin.signer is None):
        if match := next((component for component in unclaimed if _fits(pin, component)), None):
            unclaimed.remove(match)
        else:
            missing.append(pin)
    for pin in missing:
        if namesake := next((component for component in unclaimed if component.name == pin.name), None):
            unclaimed.remove(namesake)
            if pin.digest != namesake.digest:
                yield mismatch("firmware", pin.digest, namesake.digest, _label(pin))
            else:
                yield mismatch("firmware", pin.signer, namesake.signer, f"signer of {_label(pin)}")
        else:
            yield mismatch("firmware", pin.digest, "no such component", _label(pin))
    for component in unclaimed:
        yield mismatch("firmware", "no such component", component.digest, _label(component))
    for subject, expected, actual in (
        ("implementation id", release.implementation_id, platform.implementation_id),
        ("configuration", release.configuration, platform.configuration),
    ):
        if expected is not None and expected != actual:
            yield mismatch("firmware", expected, actual, subject)


def _fits(pin: ComponentPin, component: Component) -> bool:
    return (
        pin.digest == component.digest
        and pin.name == component.name
        and pin.signer in (None, component.signer)
    )


def _label(component: Component | ComponentPin) -> str:
    return f"component {component.name}" if component.name else "unnamed component"
