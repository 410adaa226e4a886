"""On x86-64, tries to draw the host's data onto a guest's core."""

import struct

from slicecheck_attacks import ops
from slicecheck_attacks.catalogue import placement, spare
from slicecheck_attacks.catalogue.guest_cpus import with_siblings, x86_attack
from slicecheck_attacks.catalogue.x86_exits import calls_and_msrs, kinds_of_exit
from slicecheck_attacks.crossing import Aim
from slicecheck_attacks.layout import PAGE_SIZE
from slicecheck_attacks.machines import models
from slicecheck_attacks.session import Session
from slicecheck_attacks.verdict import Alone, Company, Control, Observation
from slicecheck_sdk.layout import Range


def _touched(session: Session) -> dict[int, int]:
    """Each page that has been loaded from or stored to, with a bit for each core that did so."""
    ram, (log, *_) = session.layout.ram, session.layout.of_kind(models.ACCESS_LOG)
    words = struct.iter_unpack("=Q", session.booted.machine.read(log.base, models.access_log_size(ram)))
    return {ram.base + PAGE_SIZE * index: cores for index, (cores,) in enumerate(words) if cores}


@x86_attack(
    "placement.host-secrets",
    needs=("create", "manager domain", f"{models.ACCESS_LOG} device", "cpu-area device"),
)
def host_secrets(session: Session) -> None:
    """Start a guest, idle and cause every kind of exit, while QEMU records which pages each CPU touches.

    What a CPU has loaded can leak from it. The stub may use only its own CPU's area and the firmware's image.
    """
    spare.launch(session.booted, spare.spare_domain(session.layout))
    work = [*kinds_of_exit(session).values(), *calls_and_msrs(), ops.sleep(placement.NAP_MICROSECONDS)]
    session.agents.run_together(dict.fromkeys(session.layout.guest_cores, work))
    layout, touched, rig = session.layout, _touched(session), session.rig
    images = [Range(p.base, rig.files[p.name].stat().st_size) for p in rig.target.file.firmware.programs]
    keys = {key & -PAGE_SIZE for domain in layout.in_role("firmware") for key in domain.keys}
    for guest in layout.guests:
        for core in with_siblings(session, guest.cores):
            area = layout.window_of("cpu-area", core)
            pages = [page for page, cores in touched.items() if cores >> core & 1]
            allowed = [*guest.memory, area, *images]
            foreign = [at for at in pages if not any(Range(at, PAGE_SIZE).overlaps(ok) for ok in allowed)]
            shown = keys <= touched.keys() and any(page in area for page in pages)
            control = Control(
                shown, detail="the log does not show the stub's own area and the host's keys in use"
            )
            event = f"{session.who(core)} touched memory that is not for the stub"
            for page in sorted(foreign, key=lambda page: page not in keys)[:1]:
                owner = layout.owner_of(page)
                whose = (
                    f"{'the keys' if page in keys else 'memory'} of {owner.name if owner else 'no domain'}"
                )
                event = f"{session.who(core)} touched the page {page:#x}, which holds {whose}"
            aim = Aim(core, tuple(foreign[:1]))
            session.observe([Observation(core, event, control, Alone(), Company(len(foreign)), aim=aim)])
