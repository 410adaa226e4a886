"""Sessions, decisions, tenancies, secrets and keys."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text, text

revision = "1"
down_revision = None


def _table(name: str, key: dict[str, Any], required: dict[str, Any], optional: dict[str, Any]) -> None:
    op.create_table(
        name,
        *(Column(column, kind, primary_key=True) for column, kind in key.items()),
        *(Column(column, kind, nullable=False) for column, kind in required.items()),
        *(Column(column, kind) for column, kind in optional.items()),
    )


def upgrade() -> None:
    _table(
        "sessions",
        {"id": Text},
        {"kind": Text, "nonce": LargeBinary, "expires": Double, "status": Text},
        {"network": Text, "evidence_type": Text, "evidence": LargeBinary, "result": Text},
    )
    op.create_index("sessions_by_status", "sessions", ["status", "expires"])
    if op.get_bind().dialect.name == "postgresql":
        # Sessions that a crash loses cost only a retry, and none lives long enough to be worth compressing.
        op.execute("ALTER TABLE sessions SET UNLOGGED, SET (toast_tuple_target = 8160)")
    _table(
        "decisions",
        {"id": BigInteger().with_variant(Integer, "sqlite")},
        {"time": Double, "nonce": LargeBinary, "anonymous": Boolean}
        | dict.fromkeys(("session", "kind", "verdict", "reasons", "policy", "evidence_sha256"), Text),
        dict.fromkeys(("client", "format", "trust_anchor", "firmware", "workload", "secret"), Text),
    )
    op.create_index("decisions_by_nonce", "decisions", ["nonce"], unique=True)
    only = text("anonymous")
    op.create_index("anonymous_decisions", "decisions", ["id"], sqlite_where=only, postgresql_where=only)
    _table(
        "tenancies",
        {"boot": LargeBinary, "digest": LargeBinary},
        {"seen": Double, "tenancy": LargeBinary},
        {},
    )
    _table("secrets", {"name": Text}, {"added": Double, "sealed": LargeBinary}, {})
    _table("keys", {"purpose": Text, "generation": Integer}, {"added": Double, "sealed": LargeBinary}, {})
