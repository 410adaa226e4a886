"""`slicecheck build`: build a target's firmware."""

import click

from slicecheck_attacks import target as targets
from slicecheck_attacks.build import firmware, mutants


@click.command()
@click.argument("target_name", metavar="TARGET")
@click.option("--mutant", metavar="NAME|PATCH", help="Weaken the firmware with this patch first.")
def command(target_name: str, mutant: str | None) -> None:
    """Build TARGET's firmware and print the paths of its ELF files. Each has its flat image beside it.

    \b
    Example:
      slicecheck build core-slicing --mutant no-lock
    """
    target = targets.load(target_name)
    files = firmware.build(target, mutants.find(target, mutant) if mutant else None)
    for path in firmware.elf_files(files) or files.values():
        click.echo(path)
