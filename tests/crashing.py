"""kill -9 at random moments, under load. The tests run a few rounds, and the benchmark more."""

import copy
import http.client
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from serving import NEW_SESSION, eventually, token_for
from slicecheck_sdk.release import to_base64
from slicecheck_verifier.service import audit

CLIENTS = 8
MOST_FOR_EACH_CLIENT = 200


class Outcome(NamedTuple):
    answered: int
    cut_off: int
    accepted_twice: int
    unlogged: int


def crash_repeatedly(service, attester, database, rounds, seed):
    """After each restart, everything that was sent is sent again: to its session, and to a new one."""
    chance, accepted, cut_off = random.Random(seed), [], 0

    def submit(path, nonce, token):
        if service.submit(path, token).status == 200:
            accepted.append(nonce)

    def client(sent):
        own = copy.copy(attester)
        own.guest = dict(attester.guest)
        with suppress(OSError, http.client.HTTPException):
            for _ in range(MOST_FOR_EACH_CLIENT):
                path, nonce = service.open()
                sent.append((path, nonce, token_for(own, nonce)))
                submit(*sent[-1])

    def replay(attempt):
        submit(*attempt)
        again = service.call("POST", f"{NEW_SESSION}?nonce={to_base64(attempt[1])}")
        if again.status == 201:
            submit(NEW_SESSION.replace("newSession", again.headers["Location"]), *attempt[1:])

    with ThreadPoolExecutor(CLIENTS) as pool:
        for _ in range(rounds):
            sent, before = [], len(accepted)
            clients = [pool.submit(client, sent) for _ in range(CLIENTS)]
            eventually(lambda before=before: len(accepted) > before)
            time.sleep(chance.uniform(0, 0.2))
            service.kill()
            for each in clients:
                each.result()
            cut_off += len(sent) - (len(accepted) - before)
            service.start()
            service.ready()
            list(pool.map(replay, sent))
    logged = {entry.nonce for entry in audit.entries(database)}
    twice = sum(times > 1 for times in Counter(accepted).values())
    return Outcome(
        len(accepted), cut_off, twice, sum(audit.unpadded(nonce) not in logged for nonce in accepted)
    )
