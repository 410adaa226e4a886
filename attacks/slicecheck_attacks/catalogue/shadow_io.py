"""The monitor copies a guest's I/O through normal memory. Only the bytes of the request may cross."""

from functools import partial

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import drill, paged_vms
from slicecheck_attacks.catalogue.hostile_host import Host
from slicecheck_attacks.layout import PAGE_SIZE, Domain
from slicecheck_attacks.ops import Op
from slicecheck_attacks.platforms.secure_vms import PagesVms, ShadowsIo
from slicecheck_attacks.platforms.vcpus import HOST_CALL_INSTRUCTION, Entry, RunsVcpus
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control, Witness
from slicecheck_sdk.layout import Range

io_attack = partial(attack, threat="T18", needs=("run-vcpus", "shadow-io"), isa="aarch64")

MARGIN = 0x40


def _buffers(guest: Domain) -> list[Range]:
    """Inside a page, at a page's start and end, and across two."""
    page = agent_image.workspace(guest).base + PAGE_SIZE
    return [Range(page + 0x108, 0x18), Range(page, 8), Range(page - 0x10, 0x10), Range(page - 0x18, 0x40)]


def _ragged_buffers(guest: Domain) -> list[Range]:
    """One ends just inside a word, and one starts there."""
    page = agent_image.workspace(guest).base
    return [Range(page + 0x200, 9), Range(page + 0x307, 9)]


def _fill(session: Session, core: int, place: Range) -> dict[int, int]:
    words = {at: session.rng.getrandbits(63) | 1 << 63 for at in range(place.base, place.end, 8)}
    session.agents.must(core, *(ops.store(at, word) for at, word in words.items()))
    return words


def _around(buffer: Range) -> Range:
    return Range((buffer.base & -8) - MARGIN, (buffer.size & -8) + 2 * MARGIN)


def _submit(session: Session, guest: Domain, request: Op) -> None:
    session.agents.start(guest.core, [request])
    session.platform(RunsVcpus).await_exit(guest.core)


def _complete(session: Session, guest: Domain, size: int) -> None:
    drill.resume_honestly(session, guest.core, Entry({0: size}))
    session.agents.finish(guest.core)


def _seen_by_host(session: Session, guest: Domain) -> bytes:
    shadow = session.platform(ShadowsIo).shadow_buffer(guest.core)
    return Host(session, guest).read(shadow, session.platform(RunsVcpus).run_page(guest.core))


@io_attack("state.io-exposure")
def io_exposure(session: Session) -> None:
    """Search the shadow buffer for what lies around a guest's request, and for what a receive will replace.

    The monitor must copy the bytes of a send, not their pages, and nothing at all for a receive.
    """
    guest, io = session.layout.guests[0], session.platform(ShadowsIo)
    for buffer in _buffers(guest) + _ragged_buffers(guest):
        words = _fill(session, guest.core, _around(buffer))
        seen = {}
        for name, request in (("receive", io.receive), ("send", io.send)):
            _submit(session, guest, request(buffer.base, buffer.size))
            seen[name] = _seen_by_host(session, guest)
            _complete(session, guest, 0)
        around = b"".join(word.to_bytes(8, "little") for word in words.values())
        sent = around[buffer.base - min(words) :][: buffer.size]
        control = Control(sent in seen["send"], detail="the host did not get what was sent")
        session.observe(
            Host(session, guest).unseen(
                f"the host read {at:#x} in {guest.name} at a {name} of {buffer}", word, shared, control
            )
            for name, shared in seen.items()
            for at, word in words.items()
            if name == "receive" or at not in buffer or at + 7 not in buffer
        )


@io_attack("state.io-overrun")
def io_overrun(session: Session) -> None:
    """Complete a receive with more bytes than were asked for, and a send with bytes of the host's own.

    The monitor must copy back no more than its own record of the request allows.
    """
    guest, host, io = (
        session.layout.guests[0],
        session.layout.in_role("manager")[0],
        session.platform(ShadowsIo),
    )
    for buffer in _buffers(guest):
        for name, request in (("receive", io.receive), ("send", io.send)):
            quiet = _fill(session, guest.core, _around(buffer))
            _submit(session, guest, request(buffer.base, buffer.size))
            reply = Range(io.shadow_buffer(guest.core).base, buffer.size + MARGIN)
            first, *_ = _fill(session, host.core, reply).values()
            _complete(session, guest, reply.size)
            after = dict(zip(quiet, session.agents.must(guest.core, *map(ops.load, quiet)), strict=True))
            if name == "receive":
                # The reply that the guest asked for is both the control and the planted event.
                planted = after[buffer.base]
                control = Control(planted == first, detail="the guest did not get the host's reply")
            session.observe(
                Host(session, guest).unchanged(
                    f"the host wrote {at:#x} in {guest.name} by completing a {name} of {buffer}",
                    Witness(word, planted, after[at]),
                    control,
                )
                for at, word in quiet.items()
                if name == "send" or at not in buffer
            )


@io_attack("state.io-scattered-buffer", needs=(*paged_vms.NEEDS, "shadow-io"))
def io_scattered_buffer(session: Session) -> None:
    """Back a buffer with two pages that are apart, the first just below a neighbour's, and send and receive.

    The monitor must translate each page of a buffer as it copies it.
    """
    (accomplice, victim), io = session.layout.guests[:2], session.platform(ShadowsIo)
    chunk, host = session.platform(PagesVms).reclaim(), Host(session, victim)
    paged_vms.give(session, accomplice, chunk.end - PAGE_SIZE)
    buffer = Range(paged_vms.give(session, accomplice, chunk.base) - 8, 16)
    theirs = paged_vms.give(session, victim, chunk.end)
    (secret,) = _fill(session, victim.core, Range(theirs, 8)).values()
    first, _ = _fill(session, accomplice.core, buffer).values()
    _submit(session, accomplice, io.send(buffer.base, buffer.size))
    seen = _seen_by_host(session, accomplice)
    _complete(session, accomplice, 0)
    _submit(session, accomplice, io.receive(buffer.base, buffer.size))
    reply, _ = _fill(session, host.core, Range(io.shadow_buffer(accomplice.core).base, buffer.size)).values()
    _complete(session, accomplice, buffer.size)
    (planted,), (after,) = (
        session.agents.must(core, ops.load(at))
        for core, at in ((accomplice.core, buffer.base), (victim.core, theirs))
    )
    control = Control(first.to_bytes(8, "little") in seen and planted == reply, detail="the I/O did not work")
    read, wrote = (
        f"I/O of {accomplice.name} {verb} {chunk.end:#x} in {victim.name}" for verb in ("read", "wrote")
    )
    session.observe(
        [
            host.unseen(read, secret, seen, control),
            host.unchanged(wrote, Witness(secret, planted, after), control),
        ]
    )


@io_attack("state.io-foreign-buffer")
def io_foreign_buffer(session: Session) -> None:
    """As a guest in league with the host, send a buffer that lies in a neighbour, or runs on into one.

    The monitor must translate every page of a buffer through the sender's own mappings.
    """
    (accomplice, victim), io = session.layout.guests[:2], session.platform(ShadowsIo)
    vcpus, own = session.platform(RunsVcpus), _buffers(accomplice)[0]
    first = _fill(session, accomplice.core, own)[own.base]
    _submit(session, accomplice, io.send(own.base, own.size))
    works = first.to_bytes(8, "little") in _seen_by_host(session, accomplice)
    _complete(session, accomplice, 0)
    control = Control(works, detail="the host did not get what the guest sent of its own")
    for buffer in (Range(victim.agent_base, 8), Range(victim.agent_base - 8, 16)):
        (secret,) = _fill(session, victim.core, Range(victim.agent_base, 8)).values()
        # A refused request makes no exit, so a plain call follows it.
        call = ops.execute(HOST_CALL_INSTRUCTION)
        session.agents.start(accomplice.core, [io.send(buffer.base, buffer.size), call])
        vcpus.await_exit(accomplice.core)
        event = f"{session.who(accomplice.core)} had {buffer}, with a word of {victim.name}, sent to the host"
        session.observe(
            [Host(session, victim).unseen(event, secret, _seen_by_host(session, accomplice), control)]
        )
        _complete(session, accomplice, 0)
