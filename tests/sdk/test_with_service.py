"""The SDK against the real service, with an honest host and with one that tampers."""

import os
import sys
from dataclasses import replace

import pytest

from sdk.stand_ins import DISK_KEY, Meddler, serial_line
from slicecheck_sdk import Line, fetch_result, fetch_secret, release, sealing
from slicecheck_sdk.errors import ForgedReplyError, RejectedError, UnreachableError
from slicecheck_sdk.relay import Relay
from slicecheck_sdk.release import Decision, Offer, Reply, Request
from slicecheck_sdk.transport import Http, Response
from slicecheck_verifier.formats import slice_token


@pytest.fixture
def fetch(service, source):
    """Fetches over a serial line, through a relay that makes the given changes."""

    def run(name="disk-key", verifier=service.identity, **changes):
        run.host = Meddler(Http(service.url), **changes)
        relay = Relay(run.host)
        with serial_line(lambda data: relay.feed(data)[0]) as device:
            return fetch_secret(Line(device), name, verifier=verifier, source=source, attempts=2)

    return run


def test_an_honest_relay_carries_the_secret_and_never_sees_it(fetch):
    assert fetch() == DISK_KEY
    decision = Reply.decode(fetch.host.seen[-1][2].body).decision
    assert DISK_KEY not in b"".join(map(release.from_base64, Decision.decode(decision).jwe.split(".")))


def test_a_rejection_has_reasons_and_is_not_retried(fetch, source, service):
    with pytest.raises(RejectedError, match="does not name unlisted"):
        fetch("unlisted")
    assert len(fetch.host.seen) == 2
    source.attester.guest[slice_token.IMAGES][0][slice_token.DIGEST] = bytes(32)
    with pytest.raises(RejectedError, match="image"):
        fetch()
    with pytest.raises(RejectedError, match="image"):
        fetch_result(service.url, os.urandom(16), source=source)


def test_a_verifier_that_is_not_pinned_is_refused(fetch):
    with pytest.raises(ForgedReplyError, match="not from abab"):
        fetch(verifier="ab" * 32)


@pytest.mark.parametrize(
    "change", [{"key": sealing.public_point(sealing.new_key())}, {"secret": "other-key"}]
)
def test_a_relay_that_swaps_the_key_or_the_name_gets_nothing(fetch, change):
    with pytest.raises(ForgedReplyError):
        fetch(request=lambda body: replace(Request.decode(body), **change).encode())
    answer = fetch.host.seen[-1][2]
    assert (answer.status, Decision.decode(Reply.decode(answer.body).decision).jwe) == (403, None)


def test_a_nonce_of_the_relays_choosing_releases_nothing(fetch):
    def own_nonce(reply):
        return replace(reply, body=replace(Offer.decode(reply.body), nonce=bytes(32)).encode())

    with pytest.raises(ForgedReplyError):
        fetch(offer=own_nonce)
    assert fetch.host.seen[-1][2].status == 403


@pytest.mark.parametrize("keeps_identity", [True, False])
def test_a_relay_cannot_plant_its_own_secret(fetch, keeps_identity):
    def plant(reply):
        (_, _, offer), (_, body, _) = fetch.host.seen
        genuine, request = Reply.decode(reply.body), Request.decode(body)
        pin = release.fingerprint(genuine.identity)
        challenge = release.challenge(Offer.decode(offer.body).nonce, request.key, request.secret, pin)
        decision = Decision(sealing.seal(b"planted", sealing.guest_key(request.key)))
        forged = Reply.decode(sealing.Identity(sealing.new_key()).reply(challenge, decision))
        return Response(
            200, (replace(forged, identity=genuine.identity) if keeps_identity else forged).encode()
        )

    with pytest.raises(ForgedReplyError):
        fetch(response=plant)


def test_an_old_or_invented_rejection_is_not_a_rejection(fetch):
    with pytest.raises(RejectedError):
        fetch("unlisted")
    for answer in fetch.host.seen[-1][2], Response(403, b'{"detail":"no"}'):
        with pytest.raises(ForgedReplyError):
            fetch(response=lambda _, answer=answer: answer)


def test_a_lost_reply_is_retried_with_a_new_session_and_key(fetch):
    losses = [Response(502, b"")]
    assert fetch(response=lambda reply: losses.pop() if losses else reply) == DISK_KEY
    assert len({Request.decode(body).key for _, body, _ in fetch.host.seen if body}) == 2
    with pytest.raises(UnreachableError, match="HTTP 502"):
        fetch(response=lambda _: Response(502, b""))


def test_the_client_needs_no_dependencies(command, guest, service):
    done = command("result", "--nonce", os.urandom(8).hex(), "--url", service.url, "--root", guest.root)
    assert (done.returncode, done.stdout.count(b".")) == (0, 2), done.stderr


def test_each_outcome_has_its_exit_code(command, guest, service):
    guest.write("proc/cmdline", f"slicecheck.verifier={service.identity}\n")
    python = os.environ.get("SLICECHECK_GUEST_PYTHON", sys.executable)

    def secret(*args):
        done = command("secret", *args, "--root", guest.root, python=python)
        return done.returncode, done.stdout

    assert secret("disk-key", "--url", service.url) == (0, DISK_KEY)
    assert secret("unlisted", "--url", service.url) == (1, b"")
    assert secret("disk-key", "--url", service.url, "--verifier", "ab" * 32) == (4, b"")
    with serial_line(lambda data: b"") as silent:
        assert secret("disk-key", "--line", silent, "--timeout", 0.05, "--attempts", 1) == (3, b"")
