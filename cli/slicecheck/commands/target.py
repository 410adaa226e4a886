"""`slicecheck target`: write a target file."""

from pathlib import Path

import click

from slicecheck import exits
from slicecheck.options import FILE
from slicecheck.report.output import progress
from slicecheck_attacks import default_opensbi
from slicecheck_attacks.draft import target_file
from slicecheck_sdk.whole_files import write_whole


@click.group()
def command() -> None:
    """Write a target file.

    \b
    Example:
      slicecheck target init board.dtb --output board.toml
    """


@command.command()
@click.argument("dtb", type=FILE)
@click.option(
    "--firmware",
    type=FILE,
    default=default_opensbi.path,
    help=f"Your OpenSBI fw_dynamic.bin, if not the one in ${default_opensbi.VARIABLE} or else Debian's.",
)
@click.option("--machine", help="QEMU's -machine argument, if the tree is not for its virt board.")
@click.option("--cpu", default="rv64", show_default=True, help="QEMU's -cpu argument.")
@click.option("--output", type=FILE, help="Write this new file in place of standard output.")
def init(dtb: Path, firmware: Path, machine: str | None, cpu: str, output: Path | None) -> None:
    """Print a target file for DTB, a compiled device tree with OpenSBI domains.

    Nothing is granted through a catch-all region, so what such a region lets through is a breach.

    \b
    Example:
      slicecheck target init board.dtb --output board.toml
      slicecheck attack board.toml
    """
    if output and output.exists():
        raise exits.UsageError(f"{output} exists, and may hold your edits: remove it or name another file")
    draft = target_file.from_tree(dtb, firmware, machine, cpu, output.parent if output else None)
    if output:
        write_whole(output, draft.text)
    else:
        click.echo(draft.text.encode(), nl=False)
    for note in draft.notes:
        progress(f"slicecheck: note: {note}")
