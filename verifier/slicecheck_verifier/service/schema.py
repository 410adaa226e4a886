"""The tables as they are today. Each change needs a revision in migrations/versions/."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

REVISION = "1"
"""The newest in migrations/versions/."""

metadata = MetaData()
# SQLite numbers rows by itself only for a key of exactly this type.
_Serial = BigInteger().with_variant(Integer, "sqlite")

sessions = Table(
    "sessions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("nonce", LargeBinary, nullable=False),
    Column("expires", Double, nullable=False),
    Column("status", Text, nullable=False),
    Column("network", Text),
    Column("evidence_type", Text),
    Column("evidence", LargeBinary),
    Column("result", Text),
    Index("sessions_by_status", "status", "expires"),
)

decisions = Table(
    "decisions",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("time", Double, nullable=False),
    Column("session", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("nonce", LargeBinary, nullable=False),
    Column("client", Text),
    Column("verdict", Text, nullable=False),
    Column("reasons", Text, nullable=False),
    Column("policy", Text, nullable=False),
    Column("evidence_sha256", Text, nullable=False),
    Column("format", Text),
    Column("trust_anchor", Text),
    Column("firmware", Text),
    Column("workload", Text),
    Column("secret", Text),
    Column("anonymous", Boolean, nullable=False),
    Index("anonymous_decisions", "id", sqlite_where=text("anonymous"), postgresql_where=text("anonymous")),
    # What keeps a nonce used after its session is purged.
    Index("decisions_by_nonce", "nonce", unique=True),
)

tenancies = Table(
    "tenancies",
    metadata,
    Column("boot", LargeBinary, primary_key=True),
    Column("digest", LargeBinary, primary_key=True),
    Column("seen", Double, nullable=False),
    Column("tenancy", LargeBinary, nullable=False),
)

secrets = Table(
    "secrets",
    metadata,
    Column("name", Text, primary_key=True),
    Column("added", Double, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
)

keys = Table(
    "keys",
    metadata,
    Column("purpose", Text, primary_key=True),
    Column("generation", Integer, primary_key=True),
    Column("added", Double, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
)
