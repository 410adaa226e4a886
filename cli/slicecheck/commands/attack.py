"""`slicecheck attack`: run the catalogue on a target, or on its mutants."""

import shlex
from pathlib import Path

import click

from slicecheck.report.attacks import attack_result, campaign_results
from slicecheck.report.model import Report, report
from slicecheck.report.output import finish, progress, report_options, ticker
from slicecheck_attacks import catalogue, mutation, runner, user_attacks
from slicecheck_attacks import target as targets
from slicecheck_attacks.attack import Attack
from slicecheck_attacks.build import mutants
from slicecheck_attacks.machines import qemu
from slicecheck_attacks.rig import Rig
from slicecheck_attacks.serial_target import over_serial
from slicecheck_attacks.target import Target


def _attack(target: Target, attacks: list[Attack], mutant_name: str | None) -> Report:
    rig = Rig.build(target, mutants.find(target, mutant_name) if mutant_name else None)
    tick = ticker(len(attacks))
    results = runner.run(rig, attacks, lambda result: tick(result.attack.id))
    again = ["slicecheck", "attack", target.name, *(("--mutant", mutant_name) if mutant_name else ())]
    again += ["--transport", "serial"] if target.agents_uart else []
    again += [f"--attacks={file}" for file in click.get_current_context().params["attack_files"]]
    return report(
        "attack",
        [attack_result(target.name, r, shlex.join([*again, "--only", r.attack.id])) for r in results],
    )


def _try_mutants(target: Target, attacks: list[Attack], mutant_name: str | None) -> Report:
    chosen = [mutants.find(target, mutant_name)] if mutant_name else mutants.listed_by(target)
    if not chosen:
        progress(f"{target.name} lists no mutants; name a patch with --mutant")
    tick = ticker(len(chosen))
    campaign = mutation.run(target, attacks, chosen, lambda result: tick(result.mutant.name))
    unproven = [] if mutant_name else campaign.unproven
    if unproven:
        progress(f"unproven, since no mutant breaches them: {', '.join(unproven)}")
    return report("attack", campaign_results(target.name, campaign), {"unproven": unproven})


@click.command()
@click.argument("target_name", metavar="TARGET")
@click.option("--only", metavar="GLOB", multiple=True, help="Run these attacks, such as 'pmp.*'. Repeatable.")
@click.option("--mutant", metavar="NAME|PATCH", help="Weaken the firmware with this patch first.")
@click.option(
    "--mutants", "all_mutants", is_flag=True, help="Check that each of the target's mutants is caught."
)
@click.option(
    "--attacks",
    "attack_files",
    metavar="FILE",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Add the attacks in this Python file. Repeatable.",
)
@click.option("--transport", type=click.Choice(["serial"]), help="Reach the agents over the machine's UART.")
@report_options
def command(
    target_name: str,
    only: tuple[str, ...],
    mutant: str | None,
    all_mutants: bool,
    transport: str | None,
    attack_files: tuple[str, ...],
    output_format: str,
    output: Path | None,
) -> None:
    """Attack TARGET, a built-in name or a target file, from inside its domains.

    \b
    Example:
      slicecheck attack core-slicing --only 'pmp.*'
    """
    target = targets.load(target_name)
    attacks = catalogue.select(only, user_attacks.load(target, map(Path, attack_files)))
    if transport:
        target = over_serial(target)
    if not target.file.machine.board:
        qemu.program_of(target)
    finish((_try_mutants if all_mutants else _attack)(target, attacks, mutant), output_format, output)
