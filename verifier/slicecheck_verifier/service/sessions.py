"""Sessions in the database. Opening and claiming take many at once, for `batching.py`."""

import time
import uuid
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, structs
from sqlalchemy import bindparam, delete, func, insert, select, update

from slicecheck_verifier.service.database import Database
from slicecheck_verifier.service.schema import sessions

Kind = Literal["attest", "release"]
WAITING, PROCESSING, COMPLETE, FAILED = STATUSES = "waiting", "processing", "complete", "failed"
PURGED_AT_ONCE = 5000

_LIVE = sessions.c.expires > bindparam("now")
_OPEN_COUNT = select(func.count()).select_from(sessions).where(sessions.c.status == WAITING, _LIVE)
_INSERT = insert(sessions)
# A row that is locked is being claimed or deleted by someone else. Not waiting for it rules out deadlock.
_NAMED = select(sessions.c.id).where(sessions.c.id.in_(bindparam("ids"))).with_for_update(skip_locked=True)
_CLAIM = (
    update(sessions)
    # Concatenating keeps the planner off the index by status, which would walk every open session.
    .where(sessions.c.id.in_(_NAMED), sessions.c.status + sessions.c.kind == bindparam("wanted"))
    .values(status=PROCESSING)
    .returning(sessions.c.id, sessions.c.kind, sessions.c.nonce, sessions.c.expires)
)


class Session(Struct):
    id: str
    kind: Kind
    nonce: bytes
    expires: float
    status: str = WAITING
    evidence_type: str | None = None
    evidence: bytes | None = None
    result: str | None = None


def new_id() -> str:
    """A version 7 UUID. Its 74 random bits follow the time, so new rows share the index's last pages."""
    noise = uuid.uuid4().int & ~(0xF << 76) & ((1 << 80) - 1)
    return str(uuid.UUID(int=time.time_ns() // 1_000_000 << 80 | 7 << 76 | noise))


def open_many(database: Database, limit: int, wanted: Sequence[Session]) -> list[bool]:
    """Whether there was room for each. A session that a power cut loses costs only a retry."""
    with database.transaction(durable=False) as connection:
        room = max(0, limit - connection.execute(_OPEN_COUNT, {"now": time.time()}).scalar_one())
        if room:
            connection.execute(_INSERT, [structs.asdict(session) for session in wanted[:room]])
    return [position < room for position in range(len(wanted))]


def claim_many(database: Database, kind: Kind, ids: Sequence[str]) -> list[Session | None]:
    """Each session goes to one claimant ever. `audit.record_many` is what makes its use durable."""
    with database.transaction(durable=False) as connection:
        rows = connection.execute(_CLAIM, {"ids": list(set(ids)), "wanted": WAITING + kind}).all()
    now = time.time()
    claimed = {row.id: Session(*row) for row in rows if row.expires > now}
    return [claimed.pop(session_id, None) for session_id in ids]


def find(database: Database, kind: Kind, session_id: str) -> Session | None:
    query = select(sessions).where(sessions.c.id == session_id, sessions.c.kind == kind, _LIVE)
    with database.transaction(durable=False) as connection:
        row = connection.execute(query, {"now": time.time()}).first()
    return None if row is None else Session(*row)


def remove(database: Database, kind: Kind, session_id: str) -> None:
    with database.transaction() as connection:
        connection.execute(delete(sessions).where(sessions.c.id == session_id, sessions.c.kind == kind))


def purge(database: Database) -> None:
    old = select(sessions.c.id).where(sessions.c.status.in_(STATUSES), sessions.c.expires <= time.time())
    some = old.limit(PURGED_AT_ONCE).with_for_update(skip_locked=True)
    with database.transaction(durable=False) as connection:
        connection.execute(delete(sessions).where(sessions.c.id.in_(some)))
