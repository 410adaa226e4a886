"""The log of decisions. It admits one for each nonce, and forgets only old anonymous refusals."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, json, structs
from sqlalchemy import delete, select, text

from slicecheck_verifier.service.database import Database
from slicecheck_verifier.service.schema import decisions, sessions
from slicecheck_verifier.service.sessions import COMPLETE, FAILED, PURGED_AT_ONCE, Kind, Session

PAGE = 1000


class Entry(Struct, frozen=True):
    time: float
    session: str
    kind: Kind
    nonce: bytes
    client: str | None
    verdict: str
    reasons: tuple[str, ...]
    policy: str
    evidence_sha256: str
    format: str | None
    trust_anchor: str | None
    firmware: str | None
    workload: str | None
    secret: str | None
    anonymous: bool
    """Anyone could have sent it: no trusted machine signed it for this nonce."""

    def readable(self) -> dict[str, Any]:
        return structs.asdict(self) | {"time": timestamp(self.time), "nonce": self.nonce.hex()}


_WRITTEN = decisions.c[Entry.__struct_fields__].values()
_REASONS = Entry.__struct_fields__.index("reasons")
# Nodes that lock in one order cannot deadlock.
_INSERT = (
    f"INSERT INTO decisions ({','.join(Entry.__struct_fields__)}) SELECT * FROM {{batch}} "
    "WHERE true ORDER BY nonce ON CONFLICT DO NOTHING RETURNING session"
)
_CLOSED = sessions.c["id", "status", "evidence_type", "evidence", "result"].values()
_CLOSE = (
    "UPDATE sessions SET status = batch.status, evidence_type = batch.evidence_type, "
    "evidence = batch.evidence, result = batch.result FROM {batch} WHERE sessions.id = batch.id"
)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def unpadded(nonce: bytes) -> bytes:
    """Nonces that differ only in their last zeros make the same challenge, so they count as one."""
    return nonce.rstrip(b"\0")


def is_used(database: Database, nonce: bytes) -> bool:
    with database.transaction(durable=False) as connection:
        query = select(decisions.c.id).where(decisions.c.nonce == unpadded(nonce))
        return connection.execute(query).first() is not None


def record_many(database: Database, decided: Sequence[tuple[Entry, Session]]) -> list[bool]:
    """Write each entry to disk, with its session's result. False where the nonce had a decision already."""
    rows = [
        structs.astuple(structs.replace(entry, reasons=json.encode(entry.reasons).decode()))
        for entry, _ in decided
    ]
    with database.transaction() as connection:
        written = set(database.execute_over(connection, _INSERT, _WRITTEN, rows).scalars().all())
        results = [
            (session.id, COMPLETE, session.evidence_type, session.evidence, session.result)
            if session.id in written
            else (session.id, FAILED, None, None, None)
            for _, session in decided
            if session.result
        ]
        if results:
            database.execute_over(connection, _CLOSE, _CLOSED, results)
    # A crash of the database can undo a claim, so one session may be here twice. Neither is answered then.
    times = Counter(session.id for _, session in decided)
    return [session.id in written and times[session.id] == 1 for _, session in decided]


def prune(database: Database, kept: int) -> int:
    """Forget all but the newest anonymous refusals, or anyone could fill the disk. Gives how many went."""
    anonymous = select(decisions.c.id).where(text("anonymous")).correlate(None)
    edge = anonymous.order_by(decisions.c.id.desc()).offset(kept).limit(1).scalar_subquery()
    old = anonymous.where(decisions.c.id <= edge).limit(PURGED_AT_ONCE).with_for_update(skip_locked=True)
    with database.transaction(durable=False) as connection:
        return connection.execute(delete(decisions).where(decisions.c.id.in_(old))).rowcount


def entries(
    database: Database,
    equal: Mapping[str, str] | None = None,
    *,
    since: float | None = None,
    until: float | None = None,
    last: int | None = None,
) -> Iterator[Entry]:
    """Oldest first. `equal` maps fields to the values that they must have."""
    wanted = [decisions.c[field] == value for field, value in (equal or {}).items()]
    if since is not None:
        wanted.append(decisions.c.time >= since)
    if until is not None:
        wanted.append(decisions.c.time < until)
    after = 0
    if last is not None:
        newest = select(decisions.c.id).where(*wanted).order_by(decisions.c.id.desc())
        with database.transaction() as connection:
            after = connection.execute(newest.offset(last).limit(1)).scalar() or 0
    # A transaction for each page, so that a slow reader holds nothing up.
    while True:
        page = select(decisions.c.id, *_WRITTEN).where(decisions.c.id > after, *wanted)
        with database.transaction() as connection:
            rows = connection.execute(page.order_by(decisions.c.id).limit(PAGE)).all()
        for after, *fields in rows:  # noqa: B007 - the last one starts the next page
            fields[_REASONS] = tuple(json.decode(fields[_REASONS]))
            yield Entry(*fields)
        if len(rows) < PAGE:
            return
