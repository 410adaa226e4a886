"""The scanner's accuracy and speed, with the default settings. Only gating findings count.

Arguments name the parts to run (litmus, masks, noise, speed, coverage); without any, all do.
"""

import functools
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from pathlib import Path

from _masks import Masks
from _real_inputs import package_of, real_inputs
from _scan_cost import cost

from slicecheck_scan.findings import Finding, Scan, Scope
from slicecheck_scan.load import Loaded, load
from slicecheck_scan.scan import scan

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import litmus

# Model-labelled: those of kvm.ko's functions with a mask whose index a guest chooses. Most are the
# subjects of KVM's own Spectre-v1 fixes. Every mask in them is a site.
GUEST_REACHABLE = (
    "__pv_send_ipi",
    "fixed_msr_to_range_index",
    "ioapic_mmio_read",
    "ioapic_write_indirect",
    "kvm_get_dr",
    "kvm_get_msr_common",
    "kvm_hv_get_msr_common",
    "kvm_hv_set_msr_common",
    "kvm_lapic_reg_write",
    "kvm_sched_yield",
    "kvm_set_dr",
    "kvm_set_msr_common",
    "x86_decode_insn",
)
RECALL_GOAL, NOISE_GOAL, LIFT_RATIO_GOAL, MEGABYTES_GOAL = 0.9, 5, 5, 1000
# Measured once, on 100 of Xen's functions, and not in this run.
PITCHFORK_SECONDS_PER_FUNCTION, PITCHFORK_RATIO_GOAL = 0.9, 100


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def gating(result: Scan) -> list[Finding]:
    return [finding for finding in result.findings if finding.gating]


@functools.cache
def scanned(name: str) -> tuple[Loaded, Scan]:
    loaded = load([real_inputs()[name]])
    return loaded, scan(loaded.program, Scope())


def place(loaded: Loaded, address: int) -> str:
    location = loaded.locate(address)
    return f"{location.section}:{location.address:#x}"


def litmus_part() -> None:
    print("Model-labelled cases. Goal: every one that keeps its branch is found, and no protected one is.")
    wrong, totals = defaultdict(list), Counter()
    with ThreadPoolExecutor() as pool:
        builds = dict(zip(litmus.BUILDS, pool.map(litmus.compiled, litmus.BUILDS), strict=True))
    for build, cases in builds.items():
        flagged = litmus.flagged(cases)
        missed, noise = cases.vulnerable - flagged.keys(), cases.protected & flagged.keys()
        for name in missed:
            wrong[f"MISSED {name}"].append(str(build))
        for name in noise:
            wrong[f"FLAGGED {name}"].append(f"{build} ({flagged[name][0]})")
        for name in cases.branchless | cases.broken:
            wrong[f"not counted, as the compiler removed its branch or protection: {name}"].append(str(build))
        counts = Counter(
            found=len(cases.vulnerable - missed),
            vulnerable=len(cases.vulnerable),
            flagged=len(noise),
            protected=len(cases.protected),
        )
        totals.update(counts)
        print(f"{build!s:18}", "found {found}/{vulnerable}, flagged {flagged}/{protected}".format_map(counts))
    for case, where in sorted(wrong.items()):
        print(f"  {case}: {'every build' if where == list(map(str, builds)) else ', '.join(where)}")
    met = totals["found"] == totals["vulnerable"] and not totals["flagged"]
    print(
        "In all: found {found}/{vulnerable}, flagged {flagged}/{protected}:".format_map(totals), verdict(met)
    )


def masked_sites(name: str) -> Masks:
    loaded, result = scanned(name)
    masks, flagged = Masks(loaded), 0
    for site in masks.sites:
        findings = [finding for finding in gating(result) if finding.address in site.accesses]
        flagged += bool(findings)
        for finding in findings:
            access = f"{finding.rule} at {place(loaded, finding.address)}"
            print(f"  FLAGGED {site.function}, mask at {place(loaded, site.address)}: {access}")
    judged = sum(bool(site.accesses) for site in masks.sites)
    print(
        f"{name}: {flagged} of {judged} masked sites flagged (goal 0): {verdict(judged > 0 and not flagged)};"
        f" {len(masks.sites) - judged} more lead to no access by registers, and are not judged"
    )
    return masks


def masks_part() -> None:
    print("A site is cmp, sbb r,r and an and. It is flagged if an access through the masked value is.")
    masked_sites("kvm-amd.ko")
    masks = masked_sites("kvm.ko")
    loaded, result = scanned("kvm.ko")
    print(
        f"Removed: each mask in {len(GUEST_REACHABLE)} functions that are model-labelled as guest-reachable."
        "\nA NOP replaces the sbb, one a function at a time. Found means a finding that the intact file"
        "\nlacks, in that function or at an access through the masked value."
    )
    before = {finding.address for finding in gating(result)}
    by_function = {
        name: [site for site in masks.sites if site.function.split(".")[0] == name]
        for name in GUEST_REACHABLE
    }
    outcomes = [False for sites in by_function.values() if not sites]
    for name in (name for name, sites in by_function.items() if not sites):
        print(f"  MISSED {name}: it has no mask in this build")
    for turn in zip_longest(*by_function.values()):
        sites = [site for site in turn if site]
        with tempfile.TemporaryDirectory() as scratch:
            masks.remove(sites, mutant := Path(scratch, "kvm.ko"))
            new = {finding.address for finding in gating(scan(load([mutant]).program, Scope()))} - before
        for site in sites:
            outcomes.append(any(at in site.accesses or masks.function_at(at) == site.function for at in new))
            if not outcomes[-1]:
                accesses = ", ".join(place(loaded, at) for at in sorted(site.accesses)[:3]) or "unknown"
                print(f"  MISSED {site.function}, mask at {place(loaded, site.address)}, access {accesses}")
    recall = sum(outcomes) / len(outcomes)
    print(
        f"kvm.ko: {sum(outcomes)} of {len(outcomes)} removed masks found, {recall:.0%}"
        f" (goal {RECALL_GOAL:.0%}): {verdict(recall >= RECALL_GOAL)}"
    )


def noise_part() -> None:
    for name in ("kvm.ko", "kvm-amd.ko", "kvm-intel.ko", "xen-syms"):
        result = scanned(name)[1]
        findings = gating(result)
        rate = 100 * len(findings) / result.functions
        print(
            f"{name:13}{len(findings):5} findings in {result.functions:5} functions, {rate:.1f} per 100"
            f" (goal {NOISE_GOAL}): {verdict(rate <= NOISE_GOAL)}  [{package_of(name)}]"
        )
        for key in ("rule", "function"):
            commonest = Counter(getattr(finding, key) for finding in findings).most_common(6)
            print(f"  by {key}:", ", ".join(f"{value} {count}" for value, count in commonest))


def speed_part() -> None:
    print("Loading and scanning on every core, against lifting each instruction and touching its operands.")
    for name in ("kvm-amd.ko", "kvm.ko", "xen-syms"):
        lift, full = (cost(job, real_inputs()[name]) for job in ("lift", "scan"))
        ratio = full.seconds / lift.seconds
        goal = (
            "" if name == "kvm-amd.ko" else f" (goal {LIFT_RATIO_GOAL}x): {verdict(ratio <= LIFT_RATIO_GOAL)}"
        )
        print(
            f"{name:11}lift {lift.seconds:5.2f} s, scan {full.seconds:5.2f} s, {ratio:.1f}x{goal}\n"
            f"  CPU {full.cpu_seconds:.2f} s, {full.cpu_seconds / lift.cpu_seconds:.1f}x;"
            f" {full.cpu_seconds / lift.count * 1e6:.0f} us for each of {lift.count} instructions;"
            f" peak {full.megabytes:.0f} MB"
        )
    faster = PITCHFORK_SECONDS_PER_FUNCTION * full.count / full.cpu_seconds
    small = 0 < full.megabytes < MEGABYTES_GOAL
    print(
        f"Xen: {full.megabytes:.0f} MB (goal {MEGABYTES_GOAL}): {verdict(small)};"
        f" {faster:.0f} times Pitchfork's recorded speed per function (goal about {PITCHFORK_RATIO_GOAL})"
    )


def coverage_part() -> None:
    for name in ("fw_jump.elf", "uboot.elf"):
        result = scanned(name)[1]
        gaps = ", ".join(
            f"{kind} {count}" for kind, count in Counter(gap.kind for gap in result.gaps).items()
        )
        print(
            f"{name:12}{result.decoded_bytes / result.code_bytes:.1%} of {result.code_bytes} bytes of code"
            f" decoded, {result.functions} functions, {len(gating(result))} findings  [{package_of(name)}]"
            f"\n  gaps: {gaps or 'none'}"
        )


PARTS = {
    "litmus": litmus_part,
    "masks": masks_part,
    "noise": noise_part,
    "speed": speed_part,
    "coverage": coverage_part,
}


def main() -> None:
    names = sys.argv[1:] or list(PARTS)
    if not PARTS.keys() >= set(names):
        sys.exit(f"no such part; there are: {', '.join(PARTS)}")
    sys.stdout.reconfigure(line_buffering=True)
    for name in names:
        print(f"\n== {name} ==")
        PARTS[name]()


if __name__ == "__main__":
    main()
