"""Sessions in the database. Opening and claiming take many at once, for `batching.py`."""

import ipaddress
import os
import time
from collections import Counter
from collections.abc import Sequence
from itertools import starmap
from typing import Literal

from msgspec import Struct
from sqlalchemy import bindparam, delete, func, select, update

from slicecheck_verifier.service.database import Database
from slicecheck_verifier.service.schema import sessions

Kind = Literal["attest", "release"]
WAITING, PROCESSING, COMPLETE, FAILED = STATUSES = "waiting", "processing", "complete", "failed"
PURGED_AT_ONCE = 5000
SHARES = 100
"""Once half of the sessions are taken, a client may hold one part in this many."""

_LIVE = sessions.c.expires > bindparam("now")
_OPEN_COUNT = select(func.count()).select_from(sessions).where(sessions.c.status == WAITING, _LIVE)
_OPEN_BY_NETWORK = (
    select(sessions.c.network, func.count())
    .where(sessions.c.status == WAITING, _LIVE)
    .group_by(sessions.c.network)
)
_OPENED = sessions.c["id", "kind", "nonce", "expires", "status", "network"].values()
_INSERT = f"INSERT INTO sessions ({','.join(column.name for column in _OPENED)}) SELECT * FROM {{batch}}"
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
    network: str | None = None
    evidence_type: str | None = None
    evidence: bytes | None = None
    result: str | None = None


def new_id() -> str:
    """A version 7 UUID. Its 74 random bits follow the time, so new rows share the index's last pages."""
    noise = os.urandom(10).hex()
    text = f"{time.time_ns() // 1_000_000:012x}7{noise[:3]}{'89ab'[int(noise[3], 16) % 4]}{noise[4:19]}"
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def network_of(client: str | None) -> str | None:
    """What counts as one client: an IPv4 address, or the /64 that any one IPv6 host has."""
    if client is None or ":" not in client:
        return client
    address = ipaddress.IPv6Address(client)
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))


def open_many(database: Database, limit: int, wanted: Sequence[Session]) -> list[bool]:
    """Whether there was room for each. A session that a power cut loses costs only a retry."""
    now, held, rows, admitted = {"now": time.time()}, Counter[str | None](), [], []
    with database.transaction(durable=False) as connection:
        taken = connection.execute(_OPEN_COUNT, now).scalar_one()
        if taken + len(wanted) > limit / 2:
            held.update({row[0]: row[1] for row in connection.execute(_OPEN_BY_NETWORK, now)})
        for new in wanted:
            admitted.append(taken < limit / 2 or (taken < limit and held[new.network] < limit / SHARES))
            if admitted[-1]:
                taken += 1
                held[new.network] += 1
                rows.append((new.id, new.kind, new.nonce, new.expires, new.status, new.network))
        if rows:
            database.execute_over(connection, _INSERT, _OPENED, rows)
    return admitted


def claim_many(database: Database, kind: Kind, ids: Sequence[str]) -> list[Session | None]:
    """Each session goes to one claimant ever. `audit.record_many` is what makes its use durable."""
    with database.transaction(durable=False) as connection:
        rows = connection.execute(_CLAIM, {"ids": list(set(ids)), "wanted": WAITING + kind}).all()
    now = time.time()
    claimed = {session.id: session for session in starmap(Session, rows) if session.expires > now}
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
