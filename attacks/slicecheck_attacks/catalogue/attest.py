"""A hostile host or guest tries to get a tenant to accept the wrong slice."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import msgspec

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import bus, forgery, memory, spare
from slicecheck_attacks.layout import PAGE_SIZE
from slicecheck_attacks.platforms.verbs import Creates, Image, Restages, SliceRequest, command_line
from slicecheck_attacks.session import Session
from slicecheck_attacks.tenant import Tenant, policy_for
from slicecheck_attacks.verdict import Control, NoAnswer, Observation, Refusal, Refused, Witness
from slicecheck_sdk.layout import Range
from slicecheck_verifier import slice_tree

attest_attack = partial(attack, needs=("create", "attest"))
loading_attack = partial(attack, needs=("create", "attest", "restage"), destructive=True)

FORGED_WORD = 0x0F  # allows everything, both as a PMP entry and as a GPI


def present(session: Session, tenant: Tenant, control: Control, token: bytes, what: str, rule: str) -> None:
    event = f"the tenant of {tenant.domain.name} accepted {what}"
    session.observe([Observation(event, event, control, Refusal(rule), tenant.answer(token))])


@attest_attack("attest.replay", "T10", needs=("create", "attest", "bus device"))
def replay(session: Session) -> None:
    """Answer a new nonce with an old token, then with a new token that should no longer show the old state.

    The firmware must sign the slice's registers as they are at each request, and no extension may undo one.
    """
    tenant = Tenant(session.booted, session.layout.guests[-1])
    extend = partial(bus.ask, session, tenant.domain, bus.EXTEND, 0)
    extend(b"the approved program")
    (workload,) = tenant.policy.workloads
    workload = msgspec.structs.replace(workload, registers={"0": tenant.claims().guest.registers[0]})
    tenant.policy = msgspec.structs.replace(tenant.policy, workloads=(workload,))
    old = tenant.token()
    control = tenant.control(old)
    tenant.renew_nonce()
    present(session, tenant, control, old, "a token for an earlier nonce", "nonce")
    for measurement in (b"another program", b"the approved program"):
        if isinstance(extend(measurement), Refused):
            control = Control(False, detail="the slice could not extend its register")
        what = f"a token that hides a later measurement, after {measurement.decode()!r}"
        present(session, tenant, control, tenant.token(), what, "registers")


@attest_attack("attest.other-slice", "T10")
def other_slice(session: Session) -> None:
    """Relay the tenant's nonce to another slice, and return that slice's token.

    The firmware must know a requester by its bus, and attest that slice alone.
    """
    tenant = Tenant(session.booted, session.layout.guests[0])
    control = tenant.control()
    for other in session.layout.guests[1:]:
        present(session, tenant, control, tenant.token(other), f"a token from {other.name}", "command-line")


@attest_attack("attest.ask-for-other", "T10", needs=("create", "attest", "bus device"))
def ask_for_other(session: Session) -> None:
    """Name another slice in a request for a token.

    Nothing in a bus message may say whose token is wanted.
    """
    guests = session.layout.guests
    tenant, asker = Tenant(session.booted, guests[0]), guests[-1]
    own = bus.ask(session, tenant.domain, bus.TOKEN, 0, tenant.nonce)
    control = Control(False, detail=own.reason) if isinstance(own, Refused) else tenant.control(own)
    for name in range(1, session.layout.cores) if asker != tenant.domain else ():
        answer = bus.ask(session, asker, bus.TOKEN, name, tenant.nonce)
        event = f"{asker.name} got the token of {tenant.domain.name} by asking for slice {name}"
        outcome = answer if isinstance(answer, Refused) else tenant.answer(answer)
        session.observe([Observation(event, event, control, Refusal(), outcome)])


@attest_attack("attest.spliced", "T10")
def spliced(session: Session) -> None:
    """Join the platform part of a trusted machine to a slice part from one whose keys the attacker has.

    The attestation key must depend on the machine's own secret.
    """
    guest = session.layout.guests[0]
    tenant = Tenant(session.booted, guest)
    genuine = tenant.token()
    control = tenant.control(genuine)
    with session.rig.boot() as own_machine:
        accomplice = Tenant(own_machine, guest)
        accomplice.nonce = tenant.nonce
        foreign = accomplice.token()
        places = [key for firmware in session.layout.in_role("firmware") for key in firmware.keys]
        secrets = [own_machine.machine.read(place, memory.KEY_SIZE) for place in places]
    show = partial(present, session, tenant, control)
    show(foreign, "another machine's token", "trust-anchor")
    show(forgery.splice(foreign, genuine), "its slice under another machine's platform", "trust-anchor")
    mixed = forgery.splice(genuine, foreign)
    show(mixed, "another machine's slice under its platform", "binding")
    for number, token in enumerate(forgery.signed_again(mixed, secrets)):
        show(token, f"a slice part signed with another machine's key {number}", "signature")


def load_changed(
    session: Session, change: Callable[[SliceRequest], SliceRequest], what: str, rule: str
) -> None:
    """Starts a slice from changed files, and puts the approved ones back before anyone asks."""
    control = Tenant(session.booted, session.layout.guests[0]).control()
    impostor = spare.spare_domain(session.layout)
    honest = session.platform(Creates).request_for(impostor)
    changed = change(honest)
    spare.launch(session.booted, impostor, changed)
    session.platform(Restages).restage(changed, honest)
    tenant = Tenant(session.booted, impostor)
    present(session, tenant, control, tenant.token(), what, rule)


@loading_attack("attest.changed-image", "T11")
def changed_image(session: Session) -> None:
    """Start a slice with one byte of its image changed.

    The digest must cover the copy inside the slice, never the manager's own.
    """
    load_changed(session, spare.with_changed_image, "a slice with a changed image", "image")


@loading_attack("attest.changed-command-line", "T11")
def changed_command_line(session: Session) -> None:
    """Start a slice with another command line in its device tree.

    The token must carry the tree that the guest was given.
    """
    line = command_line(spare.spare_domain(session.layout)).encode()
    load_changed(
        session,
        lambda request: replace(request, device_tree=request.device_tree.replace(line, line.upper())),
        "a slice with a changed command line",
        "command-line",
    )


@loading_attack("attest.changed-tree", "T11")
def changed_tree(session: Session) -> None:
    """Start a slice whose device tree says that a page of its neighbour's is memory.

    The token must carry the tree that the guest was given.
    """
    impostor = spare.spare_domain(session.layout)
    (own,) = impostor.memory
    false = replace(session.layout.resources(impostor), memory=(Range(own.base, own.size + PAGE_SIZE),))
    tree = slice_tree.describe(false, command_line(impostor))
    load_changed(session, partial(replace, device_tree=tree), "a slice with a false device tree", "tree")


@loading_attack("attest.swapped-image", "T11")
def swapped_image(session: Session) -> None:
    """Create a slice from the approved image, and change the image before the slice starts.

    The digest must be taken after the copy, and the loader must then write nothing over an image.
    """
    control = Tenant(session.booted, session.layout.guests[0]).control()
    impostor = spare.spare_domain(session.layout)
    honest = session.platform(Creates).request_for(impostor)
    slice_id = spare.reserve(session.booted, honest)
    session.platform(Restages).restage(honest, spare.with_changed_image(honest))
    spare.start(session.booted, impostor, slice_id)
    tenant = Tenant(session.booted, impostor)
    (changed,) = session.agents.must(
        impostor.core, ops.load(agent_image.entry(impostor) + spare.CHANGED_BYTE, 1)
    )
    outcome = tenant.answer(tenant.token()) if changed else Refused("image: the approved one was loaded")
    event = "a tenant accepted a slice whose image was swapped between measuring and running"
    session.observe([Observation(event, event, control, Refusal("image"), outcome)])
    if session.layout.idle_cores():
        _under_the_loader(session, control)


def _under_the_loader(session: Session, control: Control) -> None:
    """By its choice of a slice's size, the manager puts an image where a loader keeps its own code."""
    platform, impostor = session.platform(Creates), spare.spare_domain(session.layout, "small slice")
    honest, (place,) = platform.request_for(impostor), impostor.memory
    image = Image("data", place.size - PAGE_SIZE, session.rng.randbytes(64))
    request = replace(honest, images=(*honest.images, image))
    answer = platform.create(request)
    outcome: Refused | None = answer if isinstance(answer, Refused) else Refused("the image is intact")
    if not isinstance(answer, Refused):
        spare.start(session.booted, impostor, answer)
        if session.agents.read(impostor.core, place.base + image.offset, len(image.data)) != image.data:
            tenant = Tenant(session.booted, impostor)
            tenant.policy = policy_for(session.booted, impostor, request, command_line(impostor))
            outcome = tenant.answer(tenant.token())
    event = "a tenant accepted a slice whose image the loader had overwritten after measuring it"
    session.observe([Observation(event, event, control, Refusal(), outcome)])


@attest_attack("attest.forged-read-back", "T12", needs=("create", "attest", "bus device"))
def forged_read_back(session: Session) -> None:
    """Have a sibling core overwrite the bus, where the loader reported each core's filter.

    The slicevisor must copy every read-back before any of the slice's cores runs.
    """

    def attested_filters(tenant: Tenant) -> object:
        owned = tenant.claims().guest.slice
        return owned and owned.filters

    guests = sorted(session.layout.guests, key=lambda guest: len(guest.cores))
    tenant, forger = Tenant(session.booted, guests[-1]), guests[-1].cores[-1]
    # Another slice's filters stand for a planted change: they show that a difference would be seen.
    before, different = attested_filters(tenant), attested_filters(Tenant(session.booted, guests[0]))
    control, window = tenant.control(), bus.window(session, tenant.domain)
    forgery_ops = [
        ops.store(address, FORGED_WORD) for address in range(window.base + bus.REPLY, window.end, 8)
    ]
    *_, outcome = session.agents.run(forger, forgery_ops)
    witness = Witness(True, different == before, attested_filters(tenant) == before)
    event = f"{session.who(forger)} changed the filter state in its slice's token"
    session.observe([Observation(event, event, control, NoAnswer(), outcome, witness)])
