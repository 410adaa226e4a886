"""`slicecheck agent`: export the agent for a boot image."""

import json
from pathlib import Path
from urllib.parse import quote

import click

from slicecheck.report.escaping import printable
from slicecheck_attacks import agent_export
from slicecheck_attacks import target as targets
from slicecheck_sdk.whole_files import write_whole


@click.command()
@click.argument("target_name", metavar="TARGET")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    metavar="DIR",
    help="Write DOMAIN.bin here for each domain.",
)
@click.option("--format", "output_format", type=click.Choice(["text", "json"]), default="text")
def command(target_name: str, out: Path, output_format: str) -> None:
    """Write the agent's flat image for each domain of TARGET, and say where to load and enter it.

    Each core enters in its domain's privilege mode, with its id in the first argument register (a0).
    On x86-64 it enters in 32-bit protected mode, with its id in edi and the entry's address in esi.

    \b
    Example:
      slicecheck agent target.toml --out agents
    """
    exports = agent_export.export(targets.load(target_name))
    out.mkdir(parents=True, exist_ok=True)
    records = []
    for domain, image, address, memory in exports:
        path = out / f"{quote(domain.name, safe='@,+')}.bin"
        write_whole(path, image)
        records.append(
            {
                "domain": domain.name,
                "file": str(path),
                "load": address,
                "entry": address,
                "cores": domain.cores,
                "privilege": domain.privilege,
                "zeroed": {"base": address + len(image), "size": memory.size - len(image)},
            }
        )
        if output_format == "text":
            cores = ", ".join(map(str, domain.cores))
            how = f"in {domain.privilege} mode on core{'s' * (len(domain.cores) > 1)} {cores}"
            click.echo(
                printable(f"{path}: load and enter at {address:#x} {how}; zeros up to {memory.end:#x}")
            )
    if output_format == "json":
        click.echo(json.dumps({"schema": 1, "command": "agent", "agents": records}, indent=2))
