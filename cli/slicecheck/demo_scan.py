"""The demo's last step: the reference firmware scans clean, and does not without its index mask."""

from collections.abc import Iterator
from datetime import date
from pathlib import Path

from msgspec import structs

import slicecheck_fixtures
from slicecheck import scanning
from slicecheck.gate.file import Waiver
from slicecheck.gate.waivers import Waivers
from slicecheck.report.attacks import underlying
from slicecheck.report.model import Report, Result
from slicecheck.report.scan import scan_report
from slicecheck_attacks.build import firmware, mutants
from slicecheck_attacks.target import Target
from slicecheck_scan import manifest as manifests

GADGETS = Path(slicecheck_fixtures.__file__).with_name("gadgets")


def _scan(files: dict[str, Path]) -> Report:
    manifest = manifests.load(str(GADGETS / "core-slicing.toml"))
    return scan_report(scanning.run(firmware.elf_files(files), scanning.Request(manifest)), manifest)


def _waived(gadget: Result) -> Result:
    """As a gate would accept it."""
    gadget = structs.replace(gadget, subject=Path(gadget.subject).name)
    today, reason = date.today(), "the demo removed the index mask on purpose"
    waiver = Waiver(
        subject=gadget.subject, id=gadget.id, failures=(gadget.message,), reason=reason, expires=today
    )
    return Waivers([waiver], today).apply(gadget)


def run(target: Target) -> Iterator[Result]:
    clean = _scan(firmware.build(target))
    reasons = [result.message for result in clean.results if result.status in ("fail", "inconclusive")]
    outcome = "scan clean of speculation gadgets" if clean.status == "pass" else "do NOT scan clean"
    yield Result(
        "scan", target.name, clean.status, f"the loader and the bus handlers {outcome}", {"reasons": reasons}
    )

    patched = _scan(firmware.build(target, mutants.find(target, str(GADGETS / "unmasked-index.patch"))))
    found = [r for r in patched.results if r.status == "fail" and r.message not in reasons]
    what = "firmware without its index mask is"
    if found:
        witness = {"reasons": found[0].details.get("reasons", [])} | underlying([_waived(found[0])])
        yield Result(
            "gadget", target.name, "pass", f"{what} caught: {found[0].id} in {found[0].message}", witness
        )
    else:
        yield Result("gadget", target.name, "fail", f"{what} MISSED")
