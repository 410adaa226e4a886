"""The rule `overlap` for a service: a token against those of its boot that any node has seen.

More tokens can only lengthen the periods that `find_overlaps` compares, so a subset accuses no sound slice.
"""

import hashlib
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from msgspec import msgpack
from sqlalchemy import bindparam, delete, select

from slicecheck_verifier.isolation.overlap import Tenancy, find_overlaps
from slicecheck_verifier.reason import Reason
from slicecheck_verifier.service.database import Database
from slicecheck_verifier.service.schema import tenancies

KEPT_FOR_EACH_BOOT = 256
KEPT_SECONDS = 30 * 24 * 3600
_OF_BOOTS = select(tenancies.c.boot, tenancies.c.tenancy).where(tenancies.c.boot.in_(bindparam("boots")))


def overlaps(database: Database, arrivals: Sequence[Tenancy]) -> list[Reason | None]:
    packed = {arrival: msgpack.encode(arrival) for arrival in set(arrivals)}
    known = _known(database, arrivals)
    if new := {arrival: form for arrival, form in packed.items() if form not in known[arrival.boot]}:
        _remember(database, new)
        # Read after the commit, so that of two rivals that arrive at once, at least one sees the other.
        for boot, forms in _known(database, arrivals).items():
            known[boot] |= forms
        for arrival, form in new.items():
            known[arrival.boot].add(form)
    found = {boot: _rivals(frozenset(forms)) for boot, forms in known.items()}
    return [found[arrival.boot].get(arrival) for arrival in arrivals]


@lru_cache(maxsize=256)
def _rivals(forms: frozenset[bytes]) -> dict[Tenancy, Reason]:
    seen = [msgpack.decode(form, type=Tenancy) for form in forms]
    return {seen[position]: reason for position, reason in find_overlaps(seen).items()}


def _known(database: Database, arrivals: Sequence[Tenancy]) -> defaultdict[bytes, set[bytes]]:
    known = defaultdict(set)
    with database.transaction(durable=False) as connection:
        for boot, form in connection.execute(_OF_BOOTS, {"boots": list({each.boot for each in arrivals})}):
            known[boot].add(form)
    return known


def _remember(database: Database, new: dict[Tenancy, bytes]) -> None:
    for arrival, form in new.items():
        same_boot = tenancies.c.boot == arrival.boot
        row = {
            "boot": arrival.boot,
            "digest": hashlib.sha256(form).digest(),
            "seen": time.time(),
            "tenancy": form,
        }
        newest = select(tenancies.c.digest).where(same_boot).order_by(tenancies.c.seen.desc())
        with database.transaction(durable=False) as connection:
            connection.execute(database.insert(tenancies).on_conflict_do_nothing(), row)
            connection.execute(
                delete(tenancies).where(
                    same_boot, tenancies.c.digest.not_in(newest.limit(KEPT_FOR_EACH_BOOT))
                )
            )


def purge(database: Database) -> None:
    with database.transaction(durable=False) as connection:
        connection.execute(delete(tenancies).where(tenancies.c.seen < time.time() - KEPT_SECONDS))
