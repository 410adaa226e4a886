"""`slicecheck audit`: list the service's decisions."""

from datetime import datetime
from pathlib import Path

import click

from slicecheck.options import moment, state_options
from slicecheck.report.escaping import json_text, printable
from slicecheck.report.output import show
from slicecheck_verifier.service import audit
from slicecheck_verifier.service.state import open_state


def _line(entry: audit.Entry) -> str:
    named = {
        "workload": entry.workload,
        "secret": entry.secret,
        "client": entry.client,
        "session": entry.session,
    }
    facts = [f"{name}={value}" for name, value in named.items() if value]
    head = " ".join([audit.timestamp(entry.time), entry.verdict, entry.kind, *facts])
    return printable("; ".join([head, *entry.reasons]))


@click.command()
@state_options
@click.option("--verdict", type=click.Choice(["pass", "fail"]))
@click.option("--kind", type=click.Choice(["attest", "release"]))
@click.option("--workload", metavar="NAME")
@click.option("--secret", metavar="NAME")
@click.option("--trust-anchor", metavar="NAME")
@click.option("--session", metavar="ID")
@click.option("--since", metavar="TIME", type=moment, help="ISO 8601; UTC unless it has a zone.")
@click.option("--until", metavar="TIME", type=moment, help="Likewise, and not included.")
@click.option("--last", metavar="N", type=click.IntRange(1, 1 << 62), help="Only the newest that match.")
@click.option("--format", "output_format", type=click.Choice(["text", "json"]), default="text")
def command(
    state: Path,
    database: str | None,
    since: datetime | None,
    until: datetime | None,
    last: int | None,
    output_format: str,
    **fields: str | None,
) -> None:
    """List the service's decisions, oldest first and one a line.

    \b
    Example:
      slicecheck audit --state state --verdict fail --last 20
    """
    equal = {name: value for name, value in fields.items() if value is not None}
    store = open_state(state, database, create=False).database
    start, end = (each.timestamp() if each else None for each in (since, until))
    entries = audit.entries(store, equal, since=start, until=end, last=last)
    show(json_text(entry.readable()) if output_format == "json" else _line(entry) for entry in entries)
