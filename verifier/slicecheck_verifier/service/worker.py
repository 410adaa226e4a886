"""One worker process: uvicorn on the supervisor's socket."""

import asyncio
import gc
import os
import socket
import sys
import threading
from collections.abc import Callable
from http import HTTPStatus
from multiprocessing.connection import Connection
from typing import Any

import uvicorn
import uvloop
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from slicecheck_verifier.policy.model import Policy
from slicecheck_verifier.service import problems
from slicecheck_verifier.service.app import application
from slicecheck_verifier.service.settings import MAX_HEAD_SIZE, Settings
from slicecheck_verifier.service.verifier import Verifier

# The database's thread gives up the interpreter at every row, and by default waits 5 ms to get it back.
SWITCH_SECONDS = 0.0005
# Requests that wait for one commit hold many more than the default of 700 objects, and none is garbage.
OBJECTS_FOR_EACH_COLLECTION = 50_000


def _bounded_protocol(seconds: float) -> type[HttpToolsProtocol]:
    class Bounded(HttpToolsProtocol):
        """uvicorn by itself waits for ever for a request to arrive, and takes headers of any size."""

        _timer: asyncio.TimerHandle | None = None
        _head_size: int | None = 0
        _arriving = False

        def _start_clock(self) -> None:
            if self._timer is None:
                late = f"the request did not arrive within the limit of {seconds:g} s"
                self._timer = self.loop.call_later(seconds, self._refuse, 408, late)

        def _stop_clock(self) -> None:
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None

        def _refuse(self, status: int, detail: str) -> None:
            answered = self._head_size is None and self.cycle.response_started
            if not answered and not self.transport.is_closing():
                body = problems.problem_body(status, detail)
                head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nconnection: close\r\n"
                head += f"content-type: {problems.MEDIA_TYPE}\r\ncontent-length: {len(body)}\r\n\r\n"
                self.transport.write(head.encode() + body)
            self.transport.close()

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._start_clock()

        def connection_lost(self, exc: Exception | None) -> None:
            self._stop_clock()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            self._arriving = True
            if self._head_size is not None:
                room = MAX_HEAD_SIZE - self._head_size
                head, data = data[:room], data[room:]
                self._head_size += len(head)
                super().data_received(head)
                if self._head_size == MAX_HEAD_SIZE:
                    self._refuse(431, f"the headers are larger than the limit of {MAX_HEAD_SIZE} bytes")
            if data and not self.transport.is_closing():
                self._arriving = True
                super().data_received(data)
            if self._arriving:  # Most requests come whole, and need no timer.
                self._start_clock()

        def on_message_begin(self) -> None:
            self._arriving = True
            super().on_message_begin()

        def on_headers_complete(self) -> None:
            self._head_size = None
            super().on_headers_complete()

        def on_message_complete(self) -> None:
            self._head_size, self._arriving = 0, False
            self._stop_clock()
            super().on_message_complete()

    return Bounded


def configuration(app: ASGIApp, settings: Settings) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=_bounded_protocol(settings.limits.request_seconds),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ssl_certfile=settings.tls_certificate,
        ssl_keyfile=settings.tls_key,
        timeout_graceful_shutdown=int(settings.limits.request_seconds) + 1,
    )


async def serve(verifier: Verifier, server: uvicorn.Server, listener: socket.socket) -> None:
    async with asyncio.TaskGroup() as tasks:
        housekeeping = tasks.create_task(verifier.keep_house())
        await server.serve([listener])
        housekeeping.cancel()


def _follow(supervisor: Connection, adopt: Callable[[Policy | None], object]) -> None:
    try:
        while True:
            adopt(supervisor.recv())
    finally:
        os._exit(1)  # An orphan would hold the port, and never hear of a new policy.


def work(verifier: Verifier, settings: Settings, listener: socket.socket, supervisor: Connection) -> None:
    async def run() -> None:
        loop = asyncio.get_running_loop()

        def adopt(policy: Policy | None) -> None:
            loop.call_soon_threadsafe(verifier.adopt, policy)

        threading.Thread(target=_follow, args=(supervisor, adopt), daemon=True).start()
        await serve(verifier, uvicorn.Server(configuration(application(verifier), settings)), listener)

    gc.freeze()
    gc.set_threshold(OBJECTS_FOR_EACH_COLLECTION)
    sys.setswitchinterval(SWITCH_SECONDS)
    uvloop.run(run())
