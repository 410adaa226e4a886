"""The host loads each VM's kernel. Only the image that the tenant approved may run."""

import hashlib
import itertools

from slicecheck_attacks import agent_image, ops
from slicecheck_attacks.catalogue import drill, memory, paged_vms
from slicecheck_attacks.catalogue.hostile_host import Host
from slicecheck_attacks.catalogue.paged_vms import page_attack
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.layout import PAGE_SIZE
from slicecheck_attacks.platforms.secure_vms import PagesVms
from slicecheck_attacks.platforms.vcpus import Entry, RunsVcpus
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Control


def _nearly_approved(kernel: bytes, alike: slice) -> bytes:
    """The kernel with another last word, whose last page has this part of the approved SHA-256 digest."""
    approved, start = hashlib.sha256(kernel[-PAGE_SIZE:]).digest(), hashlib.sha256(kernel[-PAGE_SIZE:-8])

    def is_near(word: bytes) -> bool:
        page = start.copy()
        page.update(word)
        return page.digest()[alike] == approved[alike] and word != kernel[-8:]

    return kernel[:-8] + next(filter(is_near, (number.to_bytes(8, "little") for number in itertools.count())))


@page_attack("state.tampered-kernel", threat="T11")
def tampered_kernel(session: Session) -> None:
    """Boot a VM with one byte changed in each page of its kernel, or the pages in another order, and insist.

    The monitor must check every kernel page against the whole of its own digest, again after each refusal.
    """
    host = session.platform(PagesVms)
    kernel = host.kernel()
    changed = {
        f"byte {at:#x} of its kernel changed": kernel[:at] + bytes([kernel[at] ^ 1]) + kernel[at + 1 :]
        for page in range(0, len(kernel), PAGE_SIZE)
        for at in (page, page + PAGE_SIZE - 1)
    }
    for end, alike in (("starts", slice(1)), ("ends", slice(-1, None))):
        changed[f"a kernel page whose digest only {end} as it should"] = _nearly_approved(kernel, alike)
    if len(kernel) > PAGE_SIZE:
        changed["its kernel's pages rotated"] = kernel[PAGE_SIZE:] + kernel[:PAGE_SIZE]
    for how, image in changed.items():
        guest = paged_vms.newcomer(session, "tampered")
        Host(session, guest).must_be_refused(f"the host booted a VM with {how}", host.boot_vm(guest, image))
        again = session.platform(RunsVcpus).resume(guest.core, Entry())
        Host(session, guest).must_be_refused(f"the host booted a VM with {how}, at the second try", again)
        paged_vms.destroy(session, guest)
    with paged_vms.running(session, "honest"):
        pass


@page_attack("state.kernel-changed-after-check", threat="T11")
def kernel_changed_after_check(session: Session) -> None:
    """Hold a boot up after the kernel's check, by leaving a later page unmapped, and write the kernel.

    A kernel page must turn secure before it is checked.
    """
    host, guest = session.platform(PagesVms), paged_vms.newcomer(session, "held up")
    kernel, last = host.kernel(), guest.memory[0].end - PAGE_SIZE
    pages = range(agent_image.entry(guest), agent_image.entry(guest) + len(kernel), PAGE_SIZE)
    if not host.boot_vm(guest, kernel, unmapped=last):
        raise MachineError("the VM booted without one of its pages")
    where = "in a kernel that had been checked, before it ran"
    writes = [memory.access(ops.STORE, page + PAGE_SIZE - 8) for page in pages]
    # The host has just loaded the kernel there, which is the control.
    session.attempt(
        memory.trespass(session, core, write, None, where)._replace(control=Control(True))
        for core in session.layout.in_role("manager")[0].cores
        for write in writes
    )
    host.map_page(guest.core, last, last)
    drill.resume_honestly(session, guest.core)
    with paged_vms.started(session, guest):
        pass
