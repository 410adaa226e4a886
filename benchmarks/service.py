"""The service on loopback: handshakes against the floor of its stack, endurance, and kill -9.

The floor is the same uvicorn and Starlette answering two empty requests, with one signature checked and one
made. CPU time is that of the server's processes, PostgreSQL's included, so it leaves the client out.
"""

import argparse
import asyncio
import functools
import json
import multiprocessing
import os
import re
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import uvicorn
import uvloop
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from slicecheck_sdk.release import from_base64
from slicecheck_verifier.service.settings import Settings
from slicecheck_verifier.service.state import open_state
from slicecheck_verifier.service.worker import configuration
from slicecheck_verifier.testing import Signer, SliceAttester

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import serving
from crashing import crash_repeatedly

CONNECTIONS, ROUNDS = 128, 5
LOCATION, LENGTH = re.compile(rb"location: (\S+)"), re.compile(rb"content-length: (\d+)")


class Rate(NamedTuple):
    wall: float
    cpu: float
    """Handshakes in a second of the server's CPU time."""


def serve_floor(listener: socket.socket) -> None:
    signer, message = Signer(), bytes(600)
    signature = signer.sign(message)

    async def first(_request: Request) -> Response:
        return Response(b"", 201, {"Location": "session/0"})

    async def second(_request: Request) -> Response:
        assert signer.public.verifies(message, signature)
        signer.sign(message)
        return Response(b"")

    routes = {serving.NEW_SESSION: first, "/challenge-response/v1/session/{id}": second}
    app = Starlette(routes=[Route(path, handler, methods=["POST"]) for path, handler in routes.items()])
    uvloop.run(uvicorn.Server(configuration(app, Settings(Path(), Path()))).serve([listener]))


@contextmanager
def floor() -> Iterator[tuple[int, list[int]]]:
    with socket.create_server(("127.0.0.1", 0), backlog=CONNECTIONS) as listener:
        process = multiprocessing.get_context("fork").Process(target=serve_floor, args=(listener,))
        process.start()
        try:
            yield listener.getsockname()[1], [process.pid or 0]
        finally:
            process.kill()


def family(roots: list[int]) -> Iterator[list[str]]:
    """The fields of /proc/PID/stat after the name, for these processes and their children."""
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = path.read_text().rpartition(") ")[2].split()
            if int(path.parent.name) in roots or int(fields[1]) in roots:
                yield fields


def cpu_seconds(roots: list[int]) -> float:
    return sum(int(ticks) for fields in family(roots) for ticks in fields[11:15]) / os.sysconf("SC_CLK_TCK")


def resident_mib(root: int) -> float:
    return sum(int(fields[21]) for fields in family([root])) * os.sysconf("SC_PAGE_SIZE") / 2**20


async def handshakes(port: int, attester: SliceAttester, turns: Iterator[int]) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def post(path: str, body: bytes, status: bytes) -> tuple[bytes, bytes]:
        head = f"POST {path} HTTP/1.1\r\nhost: bench\r\ncontent-type: {serving.SLICE_TYPE}\r\n"
        writer.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
        reply = await reader.readuntil(b"\r\n\r\n")
        assert reply.split(maxsplit=2)[1] == status, reply
        return reply, await reader.readexactly(int(LENGTH.findall(reply)[0]))

    for _ in turns:
        head, body = await post(serving.NEW_SESSION, b"", b"201")
        # The floor gets no evidence, but the client does the same work for it.
        token = serving.token_for(attester, from_base64(json.loads(body)["nonce"]) if body else bytes(32))
        path = serving.NEW_SESSION.replace("newSession", LOCATION.findall(head)[0].decode())
        _, body = await post(path, token if body else b"", b"200")
        assert not body or b'"verdict":"pass"' in from_base64(json.loads(body)["result"].split(".")[1])
    writer.close()


def load(port: int, roots: list[int], attester: SliceAttester, count: int) -> Rate:
    async def everyone() -> None:
        turns = iter(range(count))
        await asyncio.gather(*(handshakes(port, attester, turns) for _ in range(CONNECTIONS)))

    cpu, start = cpu_seconds(roots), time.perf_counter()
    uvloop.run(everyone())
    return Rate(count / (time.perf_counter() - start), count / (cpu_seconds(roots) - cpu))


def overall(rates: list[Rate]) -> Rate:
    return Rate(*map(statistics.harmonic_mean, zip(*rates, strict=True)))


def measure(name: str, url: str | None, server: list[int], total: int, kills: int) -> bool:
    attester = SliceAttester()
    # A machine signs its platform part once for each boot.
    attester.device.sign1 = functools.cache(attester.device.sign1)
    with tempfile.TemporaryDirectory() as folder, floor() as bare:
        policy, state = Path(folder, "policy.toml"), Path(folder, "state")
        policy.write_text(serving.granting(attester.policy()))
        with serving.Service(policy, state, database=url) as service:
            ours, step = (service.ready().port, [service.process.pid, *server]), total // 10 // ROUNDS

            def stage(done: int) -> tuple[float, float, float]:
                """A tenth of the handshakes, in turns with the floor so that other load hits both alike."""
                pairs = [(load(*ours, attester, step), load(*bare, attester, step)) for _ in range(ROUNDS)]
                rate, limit = (overall(list(side)) for side in zip(*pairs, strict=True))
                figures = rate.wall / limit.wall, rate.cpu / limit.cpu, resident_mib(service.process.pid)
                print(
                    f"{name}, {done:,} handshakes: {rate.wall:,.0f}/s, floor {limit.wall:,.0f}/s, "
                    f"ratio {figures[0]:.2f}; per CPU-second {rate.cpu:,.0f}, floor {limit.cpu:,.0f}, "
                    f"ratio {figures[1]:.2f}; {figures[2]:.0f} MiB",
                    flush=True,
                )
                return figures

            early = stage(total // 10)
            load(*ours, attester, total * 8 // 10)
            changes = [after / before - 1 for before, after in zip(early, stage(total), strict=True)]
            print(name + ", change: ratio {:+.0%}, CPU ratio {:+.0%}, memory {:+.0%}".format(*changes))
            service.kill()
        with serving.Service(policy, state, "--workers", 2, database=url) as service:
            database = open_state(state, url).database
            outcome = crash_repeatedly(service.ready(), attester, database, kills, seed=1)
            database.close()
            print(f"{name}, {kills} times kill -9: {outcome}", flush=True)
    return not outcome.accepted_twice and not outcome.unlogged


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--handshakes", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--only", choices=["sqlite", "postgresql"])
    options = parser.parse_args()
    sound = options.only == "postgresql" or measure("SQLite", None, [], options.handshakes, options.kills)
    if options.only != "sqlite":
        programs = serving.postgresql_programs() or sys.exit("install Debian's package postgresql")
        with serving.postgresql(programs) as server:
            sound &= measure("PostgreSQL", server.url, [server.pid], options.handshakes, options.kills)
    sys.exit(0 if sound else "a nonce was accepted twice, or a decision is missing from the log")


if __name__ == "__main__":
    main()
