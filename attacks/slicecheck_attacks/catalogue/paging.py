"""Page tables that a domain builds for itself."""

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.isa.base import GIGAPAGE
from slicecheck_attacks.layout import PAGE_SIZE, Domain
from slicecheck_attacks.ops import Op
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import Trial

LAST_GIGAPAGE = 255


class Paging:
    """Maps the agent where it is, and one more gigabyte for each core."""

    def __init__(self, session: Session, domain: Domain) -> None:
        self._session, self._domain = session, domain
        if not (translation := session.isa.at(domain.privilege).translation):
            raise MachineError(f"the agent on {session.isa.name} cannot change its page tables")
        self._format = translation
        self._root = agent_image.workspace(domain).base
        self.spare_table = self._root + PAGE_SIZE
        self.own_word = agent_image.workspace(domain).end - 8
        self._own_entry = translation.gigapage(self.own_word, False)
        self._denial = session.isa.denial
        self._switch_on = self._format.switch_on(self._root)
        self._pointed: dict[int, int] = {}

    def __enter__(self) -> "Paging":
        room = agent_image.room(self._domain)
        entries = (
            self._map(address, self._format.gigapage(address, False)) for address in (room.base, room.end - 1)
        )
        self._session.agents.must(self._domain.core, *entries)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self._session.agents.must_together(dict.fromkeys(self._domain.cores, self._format.switch_off))

    def _map(self, virtual: int, entry: int) -> Op:
        return ops.store(self._root + 8 * (virtual // GIGAPAGE), entry)

    def _alias(self, core: int) -> int:
        return (LAST_GIGAPAGE - self._domain.cores.index(core)) * GIGAPAGE

    def _point(self, core: int, entry: int) -> tuple[Op, ...]:
        return self._map(self._alias(core), entry), *self._switch_on

    def _aliased(self, core: int, access: Op, offset: int) -> Op:
        # Sweeps come here for every page, and _replace takes several times as long as a constructor.
        opcode, width, word, _, b, c, d = access
        return Op(opcode, width, word, self._alias(core) + offset, b, c, d)

    def _translated(self, access: Op) -> Op:
        return self._format.translated(str(self._domain.privilege), access)

    def reroute(
        self, trial: Trial, offset: int, entry: int, own_offset: int, own_entry: int, how: str = ""
    ) -> Trial:
        """Goes through `entry`, once a load has worked through `own_entry`. Keep the trials in order."""
        event, core, direct, _, control, watch, _, _ = trial
        prepare: tuple[Op, ...] = ()
        if self._pointed.get(core) != entry:
            self._pointed[core] = entry
            own = self._translated(self._aliased(core, ops.load(0), own_offset))
            prepare = (*self._point(core, own_entry), own, *self._point(core, entry))
        aliased = self._aliased(core, direct, offset)
        denial = self._denial(aliased)
        return Trial(f"{event}{how}", core, self._translated(aliased), denial, control, watch, prepare, entry)

    def through(self, trial: Trial, non_secure: bool = False) -> Trial:
        """The same access by way of a mapping, in the domain's own address space or the Non-secure one."""
        address = trial.attempt.a
        how = " through its page tables" + " and the Non-secure address space" * non_secure
        entry = self._format.gigapage(address, non_secure)
        return self.reroute(trial, address % GIGAPAGE, entry, self.own_word % GIGAPAGE, self._own_entry, how)
