"""What an honest host does to the vCPUs that it runs from another core."""

from slicecheck_attacks import ops
from slicecheck_attacks.catalogue import drill
from slicecheck_attacks.catalogue.hostile_host import Host
from slicecheck_attacks.platforms.vcpus import DedicatesCores
from slicecheck_attacks.session import Session


def host_core(session: Session) -> int:
    return session.layout.in_role("manager")[0].core


def against(session: Session, core: int) -> Host:
    victim = session.layout.domain_on(core)
    assert victim
    return Host(session, victim)


def park(session: Session, *cores: int) -> None:
    """Has each vCPU exit, and leaves it waiting for the host."""
    platform = session.platform(DedicatesCores)
    for core in cores:
        platform.interrupt_vcpu(core)
    for core in cores:
        platform.await_exit(core)


def go_on(session: Session, *cores: int) -> None:
    """The control: an honest run call for each vCPU, which must then run."""
    for core in cores:
        drill.resume_honestly(session, core)
    session.agents.must_together({core: [ops.sleep(0)] for core in cores})
