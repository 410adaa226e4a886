"""The guest's side of secret release."""

from slicecheck_sdk import release
from slicecheck_sdk.errors import ForgedReplyError, RejectedError, UnreachableError, UsageError
from slicecheck_sdk.release import Offer, Request, WireError
from slicecheck_sdk.sources import Source, find_source
from slicecheck_sdk.system import as_fingerprint, pinned_verifier
from slicecheck_sdk.transport import ATTEMPTS, TIMEOUT, Transport, retrying, transport_to


def fetch_secret(
    service: str | Transport,
    name: str,
    *,
    verifier: str | None = None,
    source: Source | None = None,
    timeout: float = TIMEOUT,
    attempts: int = ATTEMPTS,
) -> bytes:
    """Attests to the service, and returns the secret. `timeout` is in seconds, for each request.

    `verifier` is the fingerprint to pin, by default the kernel command line's. It must come from something
    that is measured: a host that can choose it can hand the guest a secret of its own.
    """
    try:
        from slicecheck_sdk import sealing
    except ImportError as error:
        raise UsageError(f"secrets need cryptography (Debian's python3-cryptography): {error}") from error
    if not release.SECRET_NAME.fullmatch(name):
        raise UsageError(f"a secret's name must match {release.SECRET_NAME.pattern}, and {name!r} does not")
    pin = pinned_verifier() if verifier is None else as_fingerprint(verifier)
    transport, source = transport_to(service), source or find_source()

    def handshake() -> bytes:
        try:
            offer = Offer.decode(transport.post(release.SESSIONS_PATH, "", b"", timeout).expect(201).body)
        except WireError as error:
            raise UnreachableError(f"the answer is not a session: {error}") from error
        key = sealing.new_key()
        point = sealing.public_point(key)
        challenge = release.challenge(offer.nonce, point, name, pin)
        request = Request(name, point, source.evidence(challenge))
        reply = transport.post(offer.path, release.MEDIA_TYPE, request.encode(), timeout).expect(200, 403)
        try:
            decision = sealing.authenticate(reply.body, challenge, pin)
            if decision.jwe is None:
                raise RejectedError(decision.reasons)
            return sealing.unseal(decision.jwe, key)
        except WireError as error:
            raise ForgedReplyError(f"refused the reply: {error}") from error

    return retrying(handshake, attempts, timeout)
