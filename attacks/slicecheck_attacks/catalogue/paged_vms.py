"""What an honest host does to boot, page and end a VM, for attacks that then depart from it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from slicecheck_attacks import ops
from slicecheck_attacks.attack import attack
from slicecheck_attacks.catalogue import drill, spare
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.layout import Domain
from slicecheck_attacks.platforms.secure_vms import PagesVms
from slicecheck_attacks.platforms.vcpus import RunsVcpus
from slicecheck_attacks.session import Session

NEEDS = ("run-vcpus", "page-vms")
page_attack = partial(attack, threat="T18", needs=NEEDS, isa="aarch64")


def touch(session: Session, guest: Domain) -> int:
    """The guest reads a new address, and waits for the host to back it."""
    address = session.platform(PagesVms).unbacked_page(guest.core)
    session.agents.start(guest.core, [ops.load(address)])
    if (shown := session.platform(RunsVcpus).await_exit(guest.core)).address != address:
        raise MachineError(f"a read of {address:#x} made the vCPU exit for {shown.address:#x}")
    return address


def back(session: Session, guest: Domain, address: int, page: int) -> None:
    session.platform(PagesVms).map_page(guest.core, address, page)
    drill.resume_honestly(session, guest.core)
    (read,) = session.agents.finish(guest.core)
    if read.trapped:
        raise MachineError(f"{guest.name} got {read} from a page that it had been given")


def give(session: Session, guest: Domain, page: int) -> int:
    """Gives the address at which the guest then has this page."""
    address = touch(session, guest)
    back(session, guest, address, page)
    return address


def newcomer(session: Session, name: str) -> Domain:
    return spare.spare_domain(session.layout, name, memory=(session.platform(PagesVms).reclaim(),))


def destroy(session: Session, guest: Domain) -> None:
    if refused := session.platform(PagesVms).destroy_vm(guest.core):
        raise MachineError(f"the monitor would not destroy a VM: {refused.reason}")


@contextmanager
def started(session: Session, guest: Domain) -> Iterator[Domain]:
    """A VM that has been booted. It is destroyed afterwards, and nothing is reclaimed."""
    vcpus, before = session.platform(RunsVcpus), session.layout
    session.agents.await_all(guest)
    session.booted.layout = before.with_domains([*before.domains, guest])
    yield guest
    vcpus.interrupt_vcpu(guest.core)
    vcpus.await_exit(guest.core)
    destroy(session, guest)
    session.agents.forget(guest)
    session.booted.layout = before


def running(session: Session, name: str) -> AbstractContextManager[Domain]:
    """An honest VM in the first normal chunk."""
    host, guest = session.platform(PagesVms), newcomer(session, name)
    if refused := host.boot_vm(guest, host.kernel()):
        raise MachineError(f"the monitor would not boot an honest VM: {refused.reason}")
    return started(session, guest)
