"""`slicecheck demo`: the whole product in one run."""

from pathlib import Path

import click

from slicecheck import demo
from slicecheck.report import html
from slicecheck.report.output import finish, progress, report_options
from slicecheck_attacks.build import cache
from slicecheck_sdk.whole_files import write_whole


@click.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Leave report.html, token.cbor, nonce.hex and policy.toml here.",
)
@report_options
def command(out: Path | None, output_format: str, output: Path | None) -> None:
    """Attest a slice, verify it, attack it on QEMU, and scan its firmware.

    \b
    Example:
      slicecheck demo --out demo
      slicecheck verify demo/token.cbor --policy demo/policy.toml --nonce "$(cat demo/nonce.hex)"
    """
    if out:
        out.mkdir(parents=True, exist_ok=True)
    report = demo.run(out)
    page = (out or cache.root()) / "report.html"
    write_whole(page, "\n".join(html.lines(report)) + "\n")
    if out:
        progress(f"left token.cbor, nonce.hex and policy.toml in {out}")
    progress(f"to see the whole run, open {page.resolve().as_uri()}")
    finish(report, output_format, output)
