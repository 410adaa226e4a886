"""The signature chain: from a trust anchor to every byte of the claims."""

from collections.abc import Iterator, Sequence

from slicecheck_verifier.formats.evidence import Evidence, Signed
from slicecheck_verifier.formats.platform_cache import PlatformCache
from slicecheck_verifier.keys import PublicKey
from slicecheck_verifier.policy.model import TrustAnchor
from slicecheck_verifier.reason import Reason, mismatch


def authenticate(
    evidence: Evidence, anchors: Sequence[TrustAnchor], cache: PlatformCache | None = None
) -> TrustAnchor | list[Reason]:
    """The anchor that vouches for all of the evidence, or why none does."""
    instance = evidence.claims.platform.instance_id
    candidates = [
        anchor
        for anchor in anchors
        if anchor.instance_id in (None, instance)
        and (not evidence.names_its_key or anchor.key.instance_id == instance)
    ]
    if not candidates:
        found = f"instance id {instance.hex()}" if instance else None
        return [mismatch("trust-anchor", "a machine whose key is trusted", found)]
    part = evidence.platform_part
    signer = cache.signer(part) if cache and part else None
    # In the policy's order even for a known part, since more than one key can fit an ECDSA signature.
    for anchor in candidates:
        if (known := anchor.key == signer) or _holds(anchor.key, evidence.root):
            break
    else:
        return [_bad_signature(evidence.root, "a trust anchor")]
    if broken := list(_broken_links(evidence)):
        return broken
    if cache is not None and part and not known:
        cache.add(part, anchor.key)
    return anchor


def _holds(key: PublicKey, signed: Signed) -> bool:
    return key.curve == signed.curve and key.verifies(signed.message, signed.signature)


def _bad_signature(signed: Signed, signer: str) -> Reason:
    return mismatch("signature", f"a signature by {signer}", "another key's, or changed bytes", signed.name)


def _broken_links(evidence: Evidence) -> Iterator[Reason]:
    for key, signed in evidence.delegated:
        if not _holds(key, signed):
            yield _bad_signature(signed, "the attestation key")
    for signed in (evidence.root, *[signed for _, signed in evidence.delegated]):
        if signed.signature.startswith(signed.curve.generator_x):
            found = "the generator's x as r: a nonce of one, which discloses the private key"
            yield mismatch("weak-signature", "a secret signing nonce", found, signed.name)
    for binding in evidence.bindings:
        if binding.signed != binding.computed:
            yield mismatch("binding", binding.signed, binding.computed, f"digest of the {binding.subject}")
