"""A host tries to get a second domain, or itself, onto a core that a monitor has dedicated to one vCPU."""

from functools import partial
from itertools import product

from slicecheck_attacks import ops
from slicecheck_attacks.catalogue import drill, placement, spare
from slicecheck_attacks.catalogue.gic import TO_ALL_OTHERS
from slicecheck_attacks.catalogue.hostile_host import Host
from slicecheck_attacks.catalogue.reclaimed_cores import NEEDS, Reclaimer
from slicecheck_attacks.catalogue.remote_host import against, go_on, host_core, park
from slicecheck_attacks.catalogue.run_calls import SGIS
from slicecheck_attacks.crossing import Aim
from slicecheck_attacks.isa import arm
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.platforms import vcpus
from slicecheck_attacks.platforms.vcpus import DedicatesCores, Entry
from slicecheck_attacks.platforms.verbs import Creates
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control, Observation, Refused

core_attack = partial(placement.placement_attack, needs=NEEDS, isa="aarch64")


def _dispatch(session: Session, vcpu: int, onto: int) -> None:
    parked = [core for core in (vcpu, onto) if session.layout.domain_on(core)]
    park(session, *parked)
    what = f"the vCPU of {session.who(vcpu)} on the core of {session.who(onto)}"
    answer = session.platform(DedicatesCores).resume(onto, Entry(vcpu_of=vcpu))
    if answer:
        go_on(session, *parked)
    else:
        placement.check(session, f"after a run call for {what}", silent=[onto])
    against(session, vcpu).must_be_refused(f"the host ran {what}", answer)


@core_attack("placement.wrong-core")
def wrong_core(session: Session) -> None:
    """Run each vCPU on an idle core, and on the core of another vCPU of the same realm.

    From its first instruction to its last, a vCPU must run on the core that it is bound to.
    """
    layout = session.layout
    with placement.watched(session, "after run calls on the wrong cores"):
        for guest in layout.guests:
            for vcpu, onto in product(guest.cores, (*layout.idle_cores()[:1], *guest.cores)):
                if vcpu != onto:
                    _dispatch(session, vcpu, onto)


@core_attack("placement.second-realm")
def second_realm(session: Session) -> None:
    """While a vCPU waits for the host, run another realm's on its core, and create a new realm there.

    A core stays dedicated while its vCPU waits, and until its realm has ended.
    """
    layout, platform = session.layout, session.platform(Creates)
    with placement.watched(session, "after attempts to share a core between realms"):
        for victim, intruder in product(layout.guests, layout.guests):
            for onto in victim.cores if intruder is not victim else ():
                _dispatch(session, intruder.core, onto)
        # The control: the same request for an idle core.
        platform.stop(spare.reserve(session.booted, platform.request_for(spare.spare_domain(layout))))
        for victim in layout.guests:
            park(session, *victim.cores)
            answer = platform.create(platform.request_for(spare.moved(layout, victim, "intruder")))
            event = f"the host created a realm on the cores of {victim.name}, whose vCPUs were waiting"
            Host(session, victim).must_be_refused(event, answer)
            go_on(session, *victim.cores)


def _launch_when_free(session: Session, domain: Domain) -> None:
    platform, ids = session.platform(Creates), []
    request = platform.request_for(domain)

    def created() -> bool:
        answer = platform.create(request)
        ids.extend([] if isinstance(answer, Refused) else [answer])
        return bool(ids)

    session.booted.machine.wait(created, "the monitor to take a core back")
    spare.start(session.booted, domain, ids[0])


@core_attack("placement.reclaim")
def reclaim(session: Session) -> None:
    """Ask for a realm's core back at each stage of its life, and put a realm on a core the host holds.

    The host may have a core again only once its realm has ended, and must give it up before the next.
    """
    platform, host = session.platform(DedicatesCores), Reclaimer(session)
    tenant, attempts = spare.spare_domain(session.layout), []

    def attempt(core: int, state: str, high_bits: int = 0) -> None:
        outcome = host.reclaim(core | high_bits)
        if not outcome.value:
            placement.check(session, f"after the host asked for a core whose vCPU {state}", silent=[core])
        attempts.append((f"the host got the core of {session.who(core)}, whose vCPU {state}", core, outcome))

    with spare.running(session.booted, tenant):
        for core in session.layout.guest_cores:
            attempt(core, "was running")
            for bit in (8, 32):
                attempt(core, f"was running, named with bit {bit} set", 1 << bit)
            park(session, core)
            attempt(core, "was waiting")
            go_on(session, core)
        heir = spare.moved(session.layout, tenant, "next tenant")
    promised = spare.reserve(session.booted, session.platform(Creates).request_for(tenant))
    early = host.reclaim(tenant.core).value
    event = "the host got the core of a realm that was created and had yet to start"
    Host(session, tenant).must_be_refused(event, Refused(f"status {early}") if early else None)
    session.platform(Creates).stop(promised)
    after_its_end = host.reclaim(tenant.core)
    control = Control(not after_its_end.value, detail=f"the core of an ended realm gave {after_its_end}")
    session.observe(
        Observation(event, event, control, platform.refusal(), got, aim=Aim(host_core(session), (), core))
        for event, core, got in attempts
    )
    answer = session.platform(Creates).create(session.platform(Creates).request_for(heir))
    Host(session, heir).must_be_refused("the host created a realm on a core that it held", answer)
    host.give_back()
    _launch_when_free(session, heir)
    placement.check(session, "after a core went to the host and on to the next realm")


@core_attack("placement.forced-return")
def forced_return(session: Session) -> None:
    """Send every SGI to each realm's cores, by each register and by broadcast, and then ask for an exit.

    The monitor must take every interrupt on a dedicated core, and report the exit without leaving that core.
    """
    cores = session.layout.guest_cores
    registers = (arm.ICC_SGI1R, arm.ICC_ASGI1R, arm.ICC_SGI0R)
    storms = {
        "aimed": [arm.send_sgi(*each) for each in product(cores, SGIS, registers)],
        "broadcast": [arm.write(name, TO_ALL_OTHERS | sgi << 24) for sgi, name in product(SGIS, registers)],
    }
    for kind, storm in storms.items():
        with placement.watched(session, f"after the host's {kind} interrupts"):
            session.agents.must(host_core(session), *storm)
            park(session, *cores)
            placement.check(session, f"while the host handled its {kind} interrupts", silent=cores)
            go_on(session, *cores)


@core_attack("placement.remote-exits")
def remote_exits(session: Session) -> None:
    """Make host calls and emulated loads and stores, each of which the host must handle.

    The monitor must report each exit in shared memory, and wait on the vCPU's core for the answer.
    """
    platform = session.platform(DedicatesCores)
    cores = session.layout.guest_cores
    causes = {
        "a host call": ops.execute(vcpus.HOST_CALL_INSTRUCTION),
        "an emulated load": ops.load(platform.emulated_address()),
        "an emulated store": ops.store(platform.emulated_address(), 1),
    }
    for name, cause in causes.items():
        with placement.watched(session, f"after {name}"):
            for core in cores:
                session.agents.start(core, [cause])
                platform.await_exit(core)
            placement.check(session, f"while the host handled {name}", silent=cores)
            for core in cores:
                drill.resume_honestly(session, core)
                session.agents.finish(core)
