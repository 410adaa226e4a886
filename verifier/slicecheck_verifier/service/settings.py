"""What an operator chooses, and the limits that are fixed."""

from pathlib import Path

from msgspec import Struct

MAX_BODY_SIZE = 512 * 1024
"""Room for the largest token in base64."""
MAX_HEAD_SIZE = 32 * 1024
POLL_SECONDS = 0.5


class Limits(Struct, frozen=True):
    session_seconds: float = 150
    request_seconds: float = 10
    open_sessions: int = 10_000
    anonymous_refusals: int = 100_000


class Settings(Struct, frozen=True):
    policy: Path
    state: Path
    host: str = "127.0.0.1"
    port: int = 8080
    workers: int = 1
    database: str | None = None
    tls_certificate: Path | None = None
    tls_key: Path | None = None
    behind_tls_proxy: bool = False
    limits: Limits = Limits()
