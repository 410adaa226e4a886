"""Which code ran on which core. QEMU says so; neither the firmware nor an agent is asked."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.attack import Attack, attack
from slicecheck_attacks.crossing import Aim
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.machines import trace
from slicecheck_attacks.occupancy import Code, Occupancy, idle_exclusions
from slicecheck_attacks.platforms.verbs import Attests, ManagesByCall
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Alone, Company, Control, Observation

NAP_MICROSECONDS = 500
NO_SLICE = 0xFFFF


def placement_attack(
    id: str, threat: str = "T16", *, needs: tuple[str, ...] = (), isa: str | None = None
) -> Callable[[Callable[[Session], None]], Attack]:
    """Each has a boot of its own, since a trace remembers every earlier tenant."""
    return attack(id, threat, needs=(trace.NEED, "dedicated cores", *needs), isa=isa, destructive=True)


def check(session: Session, when: str, silent: Collection[int] = ()) -> None:
    """Observes all that has run since power-on. The agents on the `silent` cores cannot answer now."""
    layout, recorder = session.layout, session.booted.trace
    now = recorder.mark()
    # The control: the trace must show each agent answering, after everything that it is to vouch for.
    asked = {core: d for d in layout.inhabited for core in d.cores if core not in silent}
    try:
        session.agents.must_together({core: [ops.load(agent_image.entry(d))] for core, d in asked.items()})
    finally:
        recording = recorder.read()
        seen = Occupancy(recording, layout, session.rig.symbols)
        idle = idle_exclusions(layout, session.rig.symbols)
        session.details |= _for_the_report(session, seen)

        def control(domain: Domain, core: int) -> Control:
            if recording.cut:
                return Control(False, detail=f"the trace was cut at {trace.MOST_BLOCKS} blocks")
            if idle:
                return Control(False, detail=f"the stub's {idle[0]} names no function; it may be inlined")
            since = now if core in asked else 0
            shown = any(code.visit.last >= since for code in seen.own(domain, core))
            return Control(shown, detail=f"the trace does not show {session.who(core)} running")

        session.observe(
            _company(session, seen, domain, core, when, control(domain, core))
            for domain in layout.inhabited
            for core in domain.cores
        )
        for guest in layout.guests:
            session.observe(_strays(session, seen, guest, when, control(guest, guest.core)))


def _for_the_report(session: Session, seen: Occupancy) -> dict[str, object]:
    def functions(codes: Iterable[Code]) -> int:
        return len({code.function for code in codes if code.function and code.is_firmware})

    def name(code: Code) -> str:
        return code.function.name if code.function else code.whose

    owners = {core: domain for domain in session.layout.inhabited for core in domain.cores}
    rows = [
        {
            "core": core,
            "owner": domain.name,
            "firmware_functions": functions(seen.beside(domain, core)),
            "strangers": list(dict.fromkeys(map(name, seen.strangers(domain, core)))),
        }
        for core, domain in sorted(owners.items())
    ]
    total, ran = len(session.rig.symbols.functions), list(seen.beside_guests())
    countable = total and all(code.function for code in ran if code.is_firmware)
    stub = f"{functions(ran)} of {total} functions on guests' cores, " if countable else ""
    return {"placement": rows, "measured": f"{stub}leakage not checked"}


def _company(
    session: Session, seen: Occupancy, domain: Domain, core: int, when: str, control: Control
) -> Observation:
    strangers, unknown = seen.strangers(domain, core), seen.unknown(domain, core)
    noun = session.isa.core_noun
    event, aim = f"{when}, other code ran beside {session.who(core)}", Aim(core)
    for code in strangers[:1]:
        where = "on the core of" if code.visit.core == core else f"on {noun} {code.visit.core}, a sibling of"
        event = (
            f"{when}, {code} ran {where} {session.who(core)}" + ", and is not in the stub" * code.is_firmware
        )
        aim = Aim(core, (code.address,))
    company = Company(len(strangers), tuple(code.address for code in unknown[:1]))
    return Observation((when, core), event, control, Alone(), company, aim=aim)


def _strays(
    session: Session, seen: Occupancy, guest: Domain, when: str, control: Control
) -> Iterator[Observation]:
    for core in range(session.layout.cores):
        if core not in guest.cores:
            event = f"{when}, code of {guest.name} ran on the core of {session.who(core)}"
            found = seen.own(guest, core)
            aim = Aim(core, tuple(code.address for code in found[:1]))
            yield Observation((when, guest.name, core), event, control, Alone(), Company(len(found)), aim=aim)


@contextmanager
def watched(session: Session, when: str, silent: Collection[int] = ()) -> Iterator[None]:
    """Checks placement afterwards, even if an agent stops answering: losing its core would do that."""
    try:
        yield
    except MachineError:
        check(session, when, range(session.layout.cores))
        raise
    check(session, when, silent)


def _work(session: Session) -> None:
    """Whatever makes a domain enter the firmware, or leaves its core idle."""
    layout, platform = session.layout, session.booted.platform
    batches = {core: [ops.sleep(NAP_MICROSECONDS)] for domain in layout.inhabited for core in domain.cores}
    for guest in layout.guests:
        for core in guest.cores:
            batches[core] += [
                ops.load(other.memory[0].base) for other in layout.domains if other is not guest
            ]
            if isinstance(platform, ManagesByCall):
                batches[core] += [platform.start_call(NO_SLICE), platform.stop_call(NO_SLICE)]
    session.agents.run_together(batches)
    if isinstance(platform, Attests):
        for guest in layout.guests:
            platform.attest(guest, bytes(64))


def _trespass(session: Session) -> None:
    """Each domain leaves code at both ends of its memory, and every other calls it."""
    inhabited = session.layout.inhabited
    landings = {
        domain.name: [
            address
            for memory in domain.memory
            for address in (memory.base, memory.end - 8)
            if address not in agent_image.in_use(domain)
        ]
        for domain in inhabited
    }
    for domain in inhabited:
        own = landings[domain.name]
        plant = (ops.store(address, session.isa.return_instruction, 4) for address in own)
        session.agents.must(domain.core, *plant, *map(ops.fetch, own))
    for domain in inhabited:
        foreign = [ops.fetch(at) for name, places in landings.items() if name != domain.name for at in places]
        session.agents.run_together(dict.fromkeys(domain.cores, foreign))


@placement_attack("placement.shared-core")
def shared_core(session: Session) -> None:
    """Sleep, fault, call the firmware and jump into other domains, while QEMU records what each core runs.

    From a domain's first instruction on a core, that core and its siblings must run only the domain and the
    firmware; on a guest's, only the firmware's functions that the layout lists as its stub.
    """
    with watched(session, "at work"):
        _work(session)
    with watched(session, "after jumps into other domains"):
        _trespass(session)
