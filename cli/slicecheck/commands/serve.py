"""`slicecheck serve`: run the verifier as a service."""

import logging
import re
from pathlib import Path

import click

from slicecheck.options import EXISTING_FILE, state_options
from slicecheck_verifier.service.settings import Limits, Settings
from slicecheck_verifier.service.supervisor import Node
from slicecheck_verifier.service.telemetry import JsonLines, logger

SECONDS = click.IntRange(1, 24 * 3600)
DEFAULTS = Limits()
LAST_PORT = 65535


def _address(_context: click.Context, _option: click.Parameter, text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})", text)
    if not found or int(found[3]) > LAST_PORT:
        raise click.BadParameter(f"expected HOST:PORT, such as 127.0.0.1:8080 or [::1]:8080, found {text}")
    return found[1] or found[2], int(found[3])


@click.command(context_settings={"show_default": True})
@click.option(
    "--policy", required=True, type=EXISTING_FILE, help="Read again when it changes, and on SIGHUP."
)
@state_options
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default="127.0.0.1:8080",
    callback=_address,
    help="Port 0 takes a free one.",
)
@click.option("--workers", type=click.IntRange(1, 256), default=1, help="Processes.")
@click.option("--tls-cert", type=EXISTING_FILE, help="The certificate chain, as PEM.")
@click.option("--tls-key", type=EXISTING_FILE, help="Its private key, as PEM.")
@click.option(
    "--behind-tls-proxy", is_flag=True, help="State that a proxy provides TLS, to listen without it."
)
@click.option("--session-seconds", type=SECONDS, default=DEFAULTS.session_seconds, help="A nonce's lifetime.")
@click.option(
    "--request-seconds", type=SECONDS, default=DEFAULTS.request_seconds, help="The time for a request."
)
@click.option(
    "--max-sessions",
    type=click.IntRange(1, 1 << 62),
    default=DEFAULTS.open_sessions,
    help="How many may wait for evidence.",
)
@click.option(
    "--max-anonymous",
    type=click.IntRange(1, 1 << 62),
    default=DEFAULTS.anonymous_refusals,
    help="How many refusals of junk and replays the audit log keeps.",
)
def command(
    policy: Path,
    state: Path,
    database: str | None,
    listen: tuple[str, int],
    workers: int,
    tls_cert: Path | None,
    tls_key: Path | None,
    behind_tls_proxy: bool,
    session_seconds: int,
    request_seconds: int,
    max_sessions: int,
    max_anonymous: int,
) -> None:
    """Appraise evidence and release secrets over HTTP, until SIGTERM or Ctrl-C.

    Logs go to standard error, one JSON object a line. The first gives the address and the identity.

    \b
    Example:
      slicecheck serve --policy policy.toml --state state
    """
    limits = Limits(session_seconds, request_seconds, max_sessions, max_anonymous)
    node = Node(
        Settings(policy, state, *listen, workers, database, tls_cert, tls_key, behind_tls_proxy, limits)
    )
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.getLogger().addHandler(handler)
    logger.setLevel(logging.INFO)
    node.run()
