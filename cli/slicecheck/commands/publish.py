"""`slicecheck publish`: device keys and firmware measurements as a signed CoRIM."""

from datetime import UTC, datetime
from pathlib import Path

import click

from slicecheck.exits import UsageError
from slicecheck.options import FILE, moment
from slicecheck.report.output import progress
from slicecheck_sdk.whole_files import write_whole
from slicecheck_verifier.corim.publish import Fleet, publish
from slicecheck_verifier.policy.files import MAX_FILE_SIZE, load_tables, read_limited

SIGNED_CORIM_START = b"\xd2\x84"


@click.command()
@click.argument("fleet", type=FILE)
@click.option("--signing-key", required=True, type=FILE, help="Your P-256 or P-384 private key, in PEM.")
@click.option("--issuer", required=True, metavar="NAME", help="Who you are, for the CoRIM's header.")
@click.option("--not-after", required=True, type=moment, metavar="TIME", help="When it expires (UTC).")
@click.option("--not-before", type=moment, metavar="TIME", help="When it starts to hold (UTC).")
@click.option("--output", required=True, type=FILE, help="The CoRIM to write, or to replace.")
def command(
    fleet: Path,
    signing_key: Path,
    issuer: str,
    not_after: datetime,
    not_before: datetime | None,
    output: Path,
) -> None:
    """Sign device keys and firmware measurements as a CoRIM, for tenants' policies.

    FLEET is TOML: `version = 1`, then [[trust_anchors]] and [[firmware]] tables as in a policy.

    \b
    Example:
      slicecheck publish fleet.toml --signing-key operator.key --issuer Example \\
        --not-after 2031-06-30T00:00:00Z --output fleet.corim
    """
    if not issuer or not issuer.isprintable():
        raise UsageError("--issuer takes a printable name")
    if not_after <= datetime.now(UTC):
        raise UsageError(f"--not-after {not_after.isoformat()} has passed")
    if output.is_file() and output.stat().st_size and not read_limited(output).startswith(SIGNED_CORIM_START):
        raise UsageError(f"{output} exists and is not a signed CoRIM, so it is not replaced")
    tables = load_tables(fleet, Fleet)
    corim = publish(
        tables, read_limited(signing_key), issuer=issuer, not_after=not_after, not_before=not_before
    )
    if len(corim) > MAX_FILE_SIZE:
        raise UsageError(f"a policy reads at most {MAX_FILE_SIZE >> 20} MiB of CoRIM: split {fleet}")
    write_whole(output, corim)
    counts = f"device keys: {len(tables.trust_anchors)}, releases: {len(tables.firmware)}"
    progress(f"wrote {output} ({counts}), valid until {not_after.isoformat()}")
