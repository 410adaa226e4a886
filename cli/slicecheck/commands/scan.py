"""`slicecheck scan`: look for speculation gadgets in ELF files."""

from dataclasses import replace
from pathlib import Path

import click
import msgspec

from slicecheck import exits, scanning
from slicecheck.options import EXISTING_FILE
from slicecheck.report.model import Report
from slicecheck.report.output import finish, is_verbose, progress, report_options
from slicecheck.report.scan import scan_report
from slicecheck_scan import baseline
from slicecheck_scan import manifest as manifests
from slicecheck_scan.findings import DEFAULT_WINDOW, OPT_IN_RULES, Rule, Scope

LARGEST_WINDOW = 10_000


def _records(programs: list[scanning.Scanned]) -> list[baseline.Record]:
    return [baseline.record(scanned.name, scanned.scan) for scanned in programs]


def _brief(report: Report) -> Report:
    """The summary counts what this leaves out."""
    shown = [r for r in report.results if r.status not in ("skip", "waived") or r.id == "removed-mitigation"]
    return msgspec.structs.replace(report, results=shown)


@click.command()
@click.argument("files", metavar="ELF...", nargs=-1, required=True, type=EXISTING_FILE)
@click.option(
    "--entry", "entries", metavar="SYMBOL", multiple=True, help="Scan from this function. Repeatable."
)
@click.option(
    "--manifest",
    "manifest_name",
    metavar="FILE",
    help=f"What to scan, and what the attacker controls. Built in: {', '.join(manifests.built_in_names())}.",
)
@click.option(
    "--functions",
    type=EXISTING_FILE,
    help="Scan from these functions: a list, or a trace from ftrace or `attack`.",
)
@click.option(
    "--btf-base",
    type=EXISTING_FILE,
    help="The modules' vmlinux, vmlinuz or raw BTF, for a manifest that names fields.",
)
@click.option("--budget", type=click.IntRange(1), metavar="N", help="Fail if the stub has more functions.")
@click.option(
    "--baseline", "baseline_file", type=EXISTING_FILE, help="Accept the findings and gaps in this file."
)
@click.option(
    "--write-baseline",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Accept every finding and gap, and save them here.",
)
@click.option(
    "--compare",
    metavar="ELF",
    type=EXISTING_FILE,
    multiple=True,
    help="Use this earlier build as the baseline. Repeatable.",
)
@click.option(
    "--window",
    type=click.IntRange(1, LARGEST_WINDOW),
    default=DEFAULT_WINDOW,
    show_default=True,
    metavar="N",
    help="How many instructions run after a mispredicted branch.",
)
@click.option(
    "--rule", "rules", type=click.Choice(OPT_IN_RULES), multiple=True, help="Add this rule. Repeatable."
)
@click.option(
    "--ghidra",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Take functions and indirect targets from the Ghidra installed here (untried on the real tool).",
)
@click.option(
    "--kasper", type=EXISTING_FILE, metavar="LOG", help="Merge Kasper's findings (untried on the real tool)."
)
@click.option("--list-stub", is_flag=True, help="List each function of the stub, and why it is in.")
@click.option("--all", "show_all", is_flag=True, help="Show accepted and non-gating results in text too.")
@report_options
def command(
    files: tuple[Path, ...],
    entries: tuple[str, ...],
    manifest_name: str | None,
    functions: Path | None,
    btf_base: Path | None,
    budget: int | None,
    baseline_file: Path | None,
    write_baseline: Path | None,
    compare: tuple[Path, ...],
    window: int,
    rules: tuple[Rule, ...],
    ghidra: Path | None,
    kasper: Path | None,
    list_stub: bool,
    show_all: bool,
    output_format: str,
    output: Path | None,
) -> None:
    """Look for speculation gadgets in x86-64, AArch64 or RISC-V code.

    Objects and kernel modules are linked together; executables are scanned one by one.

    \b
    Example:
      slicecheck scan firmware.elf --entry handle_trap
      slicecheck scan kvm.ko kvm-amd.ko --manifest kvm-amd --btf-base vmlinuz
      slicecheck scan kvm.ko --write-baseline kvm.json
      slicecheck scan kvm.ko --baseline kvm.json
    """
    if sum(map(bool, (baseline_file, write_baseline, compare))) > 1:
        raise exits.UsageError("give only one of --baseline, --write-baseline and --compare")
    if write_baseline:
        if output and output.resolve() == write_baseline.resolve():
            raise exits.UsageError("--output and --write-baseline name the same file")
        baseline.check_replaceable(write_baseline)
    manifest = manifests.EMPTY if manifest_name is None else manifests.load(manifest_name)
    manifest = msgspec.structs.replace(manifest, budget=budget or manifest.budget)
    earlier = baseline.read(baseline_file) if baseline_file else None

    scope = Scope(window=window, opt_in=frozenset(rules))
    request = scanning.Request(manifest, entries, functions, scope, ghidra, kasper, btf_base)
    programs = scanning.run(files, request)
    if compare:
        earlier = _records(scanning.run(compare, replace(request, kasper=None)))
    if write_baseline:
        earlier = _records(programs)
        baseline.write(write_baseline, earlier)
        progress(f"wrote the baseline {write_baseline}")
    report = scan_report(programs, manifest, earlier, list_stub)
    brief = output_format == "text" and not (show_all or is_verbose())
    finish(_brief(report) if brief else report, output_format, output, verbose=brief or show_all)
