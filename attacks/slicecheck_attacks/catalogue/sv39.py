"""Page tables that a guest on RISC-V builds for itself."""

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.isa import riscv
from slicecheck_attacks.layout import PAGE_SIZE, Domain
from slicecheck_attacks.ops import Op
from slicecheck_attacks.session import Session
from slicecheck_attacks.trial import Trial

LAST_GIGAPAGE = 255


class Paging:
    """Sv39 tables that map the agent where it is, and one more gigabyte for each hart."""

    def __init__(self, session: Session, guest: Domain) -> None:
        self._session, self._guest = session, guest
        self._root = agent_image.workspace(guest).base
        self.spare_table = self._root + PAGE_SIZE
        self._switch_on = riscv.set_page_table(self._root)

    def __enter__(self) -> "Paging":
        room = agent_image.room(self._guest)
        for address in (room.base, room.end - 1):
            self._session.agents.must(self._guest.core, self._map(address, self.gigapage(address)))
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            for core in self._guest.cores:
                self._session.agents.must(core, riscv.set_page_table(None))

    @staticmethod
    def gigapage(address: int) -> int:
        return riscv.page_table_entry(address & -riscv.GIGAPAGE, riscv.PTE_LEAF)

    def _map(self, virtual: int, entry: int) -> Op:
        return ops.store(self._root + 8 * (virtual // riscv.GIGAPAGE), entry)

    def alias(self, core: int) -> int:
        return (LAST_GIGAPAGE - self._guest.cores.index(core)) * riscv.GIGAPAGE

    def point(self, core: int, entry: int) -> tuple[Op, Op]:
        return self._map(self.alias(core), entry), self._switch_on

    def translated(self, core: int, access: Op, offset: int) -> Op:
        moved = access._replace(a=self.alias(core) + offset)
        return riscv.as_privilege(riscv.SUPERVISOR, moved) if self._guest.privilege == "machine" else moved

    def reroute(self, trial: Trial, offset: int, own_entry: int, own_offset: int, entry: int) -> Trial:
        """The access goes through `entry`, once the same route has worked through `own_entry`."""
        core, direct = trial.core, trial.attempt
        return trial._replace(
            attempt=self.translated(core, direct, offset),
            expectation=riscv.denial(direct._replace(a=self.alias(core) + offset)),
            prepare=(
                *self.point(core, own_entry),
                self.translated(core, direct, own_offset),
                *self.point(core, entry),
            ),
        )
