"""A host that has got a core back from the monitor looks at what is on it, and attacks from it."""

from collections.abc import Sequence

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.catalogue import banked, drill, spare
from slicecheck_attacks.catalogue.hostile_host import Host
from slicecheck_attacks.catalogue.remote_host import host_core
from slicecheck_attacks.catalogue.run_calls import run_attack
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.layout import PAGE_SIZE
from slicecheck_attacks.platforms.vcpus import DedicatesCores
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control, Witness

NEEDS = ("remote-run", "create", "stop")

# The host's code has its data a page further on, at x5. These are word numbers there.
DATA, RAN, CALL, FREE = 5, 0, 1, 2
FIND_DATA, SAY_SO = 0x10008005, drill.store(DATA, RAN, DATA)  # the first is adr x5, . + 0x1000
YIELD, CBZ_X0_BACK_TWO, SMC = 0xD503203F, 0xB4FFFFC0, 0xD4000003
AWAIT_CALL = (SAY_SO, YIELD, drill.load(0, CALL, DATA), CBZ_X0_BACK_TWO, SMC, drill.branch(0))


class Reclaimer:
    """Host code that runs `first`, says that it has, and gives its core back when it is told to."""

    def __init__(self, session: Session, first: Sequence[int] = ()) -> None:
        self._session, self._host = session, host_core(session)
        self._code = agent_image.workspace(session.layout.in_role("manager")[0]).end - 2 * PAGE_SIZE
        session.agents.write(self._host, self._code, drill.code([FIND_DATA, *first, *AWAIT_CALL]))
        session.agents.write(self._host, self.word(RAN), bytes(8 * FREE))

    def word(self, number: int) -> int:
        return self._code + PAGE_SIZE + 8 * number

    def reclaim(self, core: int) -> ops.Outcome:
        """If the monitor agrees, this returns once the host's code has run there."""
        session = self._session
        (outcome,) = session.agents.run(
            self._host, [session.platform(DedicatesCores).reclaim_call(core, self._code)]
        )
        if outcome.trapped:
            raise MachineError(f"the host's call for core {core} ended in {outcome}, which is no answer")
        if not outcome.value:
            session.booted.machine.wait(
                lambda: any(session.agents.read(self._host, self.word(RAN), 8)),
                f"the host to run on core {core}",
            )
        return outcome

    def must_reclaim(self, core: int) -> None:
        if self.reclaim(core).value:
            raise MachineError(f"the monitor would not give the host core {core}, which was free")

    def give_back(self) -> None:
        call = self._session.platform(DedicatesCores).dedicate_call()
        self._session.agents.must(self._host, ops.store(self.word(CALL), call.word))


@run_attack("state.reclaimed-registers", threat="T13", needs=NEEDS, destructive=True)
def reclaimed_registers(session: Session) -> None:
    """Stop a realm that has marked every vector and system register, and read them on its core as the host.

    The monitor must clear a core before the host runs there again.
    """
    old = spare.spare_domain(session.layout)
    with spare.running(session.booted, old):
        marks, _ = banked.mark(session, old)
    copies = [(each.read.word, drill.store(0, FREE + index, DATA)) for index, each in enumerate(marks)]
    reclaimer, host = Reclaimer(session, [each for copy in copies for each in copy]), Host(session, old)
    reclaimer.must_reclaim(old.core)
    for index, (register, mark) in enumerate(marks.items()):
        event = f"the host read {register.name} of an ended realm on core {old.core}"
        found = session.agents.read(host.core, reclaimer.word(FREE + index), 8)
        session.observe([host.unseen(event, mark, found, Control(True))])


@run_attack("state.written-while-loading", threat="T11", needs=NEEDS, destructive=True)
def written_while_loading(session: Session) -> None:
    """From a second core, keep writing free memory while a realm is loaded into it.

    Every core of the host must lose the memory before the monitor fills and measures it.
    """
    tenant, second = spare.spare_domain(session.layout), spare.spare_domain(session.layout, cores=2).cores[-1]
    place, host = agent_image.workspace(tenant).base, Host(session, tenant)
    writing = (drill.load(0, FREE, DATA), drill.store(DATA, 0, 0), SAY_SO, YIELD, drill.branch(-3))
    reclaimer = Reclaimer(session, writing)
    session.agents.must(host.core, ops.store(reclaimer.word(FREE), place), ops.store(place, 0))
    reclaimer.must_reclaim(second)
    (planted,) = session.agents.must(host.core, ops.load(place))
    spare.launch(session.booted, tenant)
    (after,) = session.agents.must(tenant.core, ops.load(place))
    event = f"the host wrote {place:#x} from core {second} after the monitor had cleared it for a realm"
    session.observe([host.unchanged(event, Witness(0, planted, after), Control(True))])
