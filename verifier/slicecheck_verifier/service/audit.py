"""The log of decisions. It admits one for each nonce, for ever."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, structs
from sqlalchemy import bindparam, select, update

from slicecheck_verifier.service.database import Database
from slicecheck_verifier.service.schema import decisions, sessions
from slicecheck_verifier.service.sessions import COMPLETE, FAILED, Kind, Session

PAGE = 1000
_CLOSE = update(sessions).where(sessions.c.id == bindparam("session"))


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

    def readable(self) -> dict[str, Any]:
        return structs.asdict(self) | {"time": timestamp(self.time), "nonce": self.nonce.hex()}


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
    rows = [structs.asdict(entry) | {"reasons": json.dumps(entry.reasons)} for entry, _ in decided]
    rows.sort(key=lambda row: row["nonce"])  # Nodes that lock in one order cannot deadlock.
    with database.transaction() as connection:
        insert = (
            database.insert(decisions)
            .on_conflict_do_nothing()
            .returning(decisions.c.nonce, decisions.c.session)
        )
        written = {tuple(row) for row in connection.execute(insert, rows)}
        recorded = [(entry.nonce, entry.session) in written for entry, _ in decided]
        results = [
            {
                "session": session.id,
                "status": COMPLETE if first else FAILED,
                "evidence_type": session.evidence_type,
                "evidence": session.evidence,
                "result": session.result if first else None,
            }
            for (_, session), first in zip(decided, recorded, strict=True)
            if session.result
        ]
        if results:
            connection.execute(_CLOSE, results)
    return recorded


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
        page = select(decisions).where(decisions.c.id > after, *wanted).order_by(decisions.c.id).limit(PAGE)
        with database.transaction() as connection:
            rows = [row._asdict() for row in connection.execute(page)]
        for row in rows:
            after = row.pop("id")
            row["reasons"] = tuple(json.loads(row["reasons"]))
            yield Entry(**row)
        if len(rows) < PAGE:
            return
