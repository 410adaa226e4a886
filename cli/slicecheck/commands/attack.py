"""`slicecheck attack`: run the catalogue on a target, or on its mutants."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from slicecheck import tracing
from slicecheck.exits import UsageError
from slicecheck.report.attacks import attack_result, campaign_results, naming_mutant
from slicecheck.report.layouts import layouts
from slicecheck.report.model import Report, report
from slicecheck.report.output import finish, progress, report_options, throttled, ticker
from slicecheck_attacks import catalogue, mutation, replay, runner, user_attacks
from slicecheck_attacks import target as targets
from slicecheck_attacks.attack import Attack
from slicecheck_attacks.build import mutants
from slicecheck_attacks.machines import fvp, qemu
from slicecheck_attacks.rig import Rig, Settings
from slicecheck_attacks.runner import AttackResult
from slicecheck_attacks.serial_target import over_serial
from slicecheck_attacks.target import Target

MOST_PROBES = 10_000_000


def _attack(rig: Rig, attacks: list[Attack], save: Callable[[AttackResult], Path]) -> Report:
    def replay_command(result: AttackResult) -> str | None:
        try:
            return shlex.join(["slicecheck", "replay", str(save(result))]) if result.tally.breaches else None
        except OSError as error:
            progress(f"could not save a replay file for {result.attack.id}: {error}")
            return None

    tick = ticker(len(attacks))
    results = runner.run(rig, attacks, lambda result: tick(result.attack.id))
    reported = [attack_result(rig.target.name, result, replay_command(result)) for result in results]
    return report("attack", reported, layouts(rig.target))


def _try_mutants(
    target: Target, attacks: list[Attack], own: list[Attack], names: tuple[str, ...], settings: Settings
) -> Report:
    chosen = [mutants.find(target, name) for name in names] or mutants.listed_by(target)
    if not chosen:
        progress(f"{target.name} lists no mutants; name a patch with --mutant")
    mutation.check_aims(chosen, catalogue.select((), own))
    tick = ticker(len(chosen))
    campaign = mutation.run(target, attacks, chosen, settings, lambda result: tick(result.mutant.name))
    unproven = [] if names else campaign.unproven
    return report("attack", campaign_results(target.name, campaign), {"unproven": unproven} | layouts(target))


@click.command()
@click.argument("target_name", metavar="TARGET")
@click.option("--only", metavar="GLOB", multiple=True, help="Run these attacks, such as 'pmp.*'. Repeatable.")
@click.option(
    "--mutant",
    "mutant_names",
    metavar="NAME|PATCH",
    multiple=True,
    help="Weaken the firmware with this patch first. With --mutants, try only these, one by one.",
)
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
@click.option(
    "--random",
    "probes",
    type=click.IntRange(1, MOST_PROBES),
    metavar="N",
    help="Run a campaign of N random probes, and any --only attacks.",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**63 - 1),
    default=0,
    show_default=True,
    metavar="S",
    help="For every random choice.",
)
@click.option(
    "--replays",
    type=click.Path(file_okay=False, path_type=Path),
    default="slicecheck-replays",
    show_default=True,
    metavar="DIR",
    help="Where each breach is saved.",
)
@click.option("--transport", type=click.Choice(["serial"]), help="Reach the agents over the machine's UART.")
@click.option(
    "--trace",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="List the firmware's functions that ran on guests' cores, for `scan --functions`.",
)
@report_options
def command(
    target_name: str,
    only: tuple[str, ...],
    mutant_names: tuple[str, ...],
    all_mutants: bool,
    probes: int | None,
    seed: int,
    replays: Path,
    transport: str | None,
    attack_files: tuple[str, ...],
    trace: Path | None,
    output_format: str,
    output: Path | None,
) -> None:
    """Attack TARGET, a built-in name or a target file, from inside its domains.

    \b
    Example:
      slicecheck attack core-slicing --only 'pmp.*'
      slicecheck attack core-slicing --random 100000 --seed 7
    """
    if len(mutant_names) > 1 and not all_mutants:
        raise UsageError("give --mutant once, or add --mutants to try each in turn")
    if trace and all_mutants:
        raise UsageError("--trace is of one firmware: leave out --mutants, or name one with --mutant")
    target = targets.load(target_name)
    if trace:
        tracing.check(trace, target, output)
    own = user_attacks.load(target, map(Path, attack_files))
    attacks = catalogue.select([*only, "random"] if probes else only, own)
    if transport:
        target = over_serial(target)
    if target.file.machine.is_qemu:
        qemu.program_of(target)
    elif target.file.machine.model == "fvp":
        fvp.program_of(target)
    settings = Settings(seed, probes or Settings.random_probes)
    if all_mutants:
        finish(_try_mutants(target, attacks, own, mutant_names, settings), output_format, output)
    patch = mutants.find(target, mutant_names[0]) if mutant_names else None
    rig = replace(Rig.build(target, patch), settings=settings, report_progress=throttled())
    save = partial(replay.save, replays, rig, patch, list(map(Path, attack_files)))
    rig = tracing.traced(rig) if trace else rig
    whole = _attack(rig, attacks, save)
    if trace and rig.stub_trace:
        whole = tracing.save(rig.stub_trace, trace, whole)
    finish(naming_mutant(whole, patch), output_format, output)
