"""Serves /metrics, /healthz and /readyz on a worker's own loop, so a hung one does not answer."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus

import h11

from gatekeeper.audit.metrics import MetricsSnapshot, why_not_ready
from gatekeeper.limits import KIB

CONNECTIONS = 64
DEADLINE_SECONDS = 10.0
SNAPSHOT_SECONDS = 3.0
HEAD_BYTES = 16 * KIB
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

type GetSnapshots = Callable[[], Awaitable[list[MetricsSnapshot]]]


async def serve_status(sock: socket.socket, snapshots: GetSnapshots) -> asyncio.Server:
    pages = _StatusPages(snapshots)
    return await asyncio.start_server(pages.serve, sock=sock, limit=HEAD_BYTES)


class _StatusPages:
    def __init__(self, snapshots: GetSnapshots) -> None:
        self._snapshots = snapshots
        self._clients: list[asyncio.StreamWriter] = []

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Close the oldest client, so that idle clients cannot fail a health check.
        if len(self._clients) >= CONNECTIONS:
            self._clients.pop(0).transport.abort()
        self._clients.append(writer)
        try:
            # This is cancelled only as the process ends, which is not worth a traceback.
            with suppress(OSError, asyncio.CancelledError):
                async with asyncio.timeout(DEADLINE_SECONDS):
                    response = await self._respond(reader)
                    if not writer.is_closing():
                        writer.write(response)
                        writer.close()
                        await writer.wait_closed()
        finally:
            writer.transport.abort()
            if writer in self._clients:
                self._clients.remove(writer)

    async def _respond(self, reader: asyncio.StreamReader) -> bytes:
        http = h11.Connection(h11.SERVER, max_incomplete_event_size=HEAD_BYTES)
        try:
            while (request := http.next_event()) is h11.NEED_DATA:
                http.receive_data(await reader.read(HEAD_BYTES))
        except h11.RemoteProtocolError as error:
            return _response(http, error.error_status_hint, b"bad request\n")
        if not isinstance(request, h11.Request):
            return b""
        if request.method not in (b"GET", b"HEAD"):
            return _response(http, 405, b"use GET\n")
        status, body = await self._page(request.target.partition(b"?")[0])
        return _response(http, status, body, head_only=request.method == b"HEAD")

    async def _page(self, path: bytes) -> tuple[int, bytes]:
        if path not in (b"/metrics", b"/healthz", b"/readyz"):
            return 404, b"try /metrics, /healthz or /readyz\n"
        try:
            workers = await asyncio.wait_for(self._snapshots(), SNAPSHOT_SECONDS)
        except TimeoutError:
            return 503, b"the supervisor does not answer\n"
        if path == b"/metrics":
            from gatekeeper.audit.exposition import render  # The health checks do without it.

            return 200, render(workers)
        # A restart would not bring back the store or the log, so they do not fail /healthz.
        if path == b"/healthz" and not any(worker.silent for worker in workers):
            return 200, b"ok\n"
        problem = why_not_ready(workers)
        return (503, f"{problem}\n".encode()) if problem else (200, b"ready\n")


def _response(http: h11.Connection, status: int, body: bytes, head_only: bool = False) -> bytes:
    headers = [
        ("Content-Type", _CONTENT_TYPE),
        ("Content-Length", str(len(body))),
        ("Allow", "GET, HEAD"),
        ("Connection", "close"),
    ]
    head = http.send(
        h11.Response(status_code=status, reason=HTTPStatus(status).phrase, headers=headers)
    )
    return head if head_only else head + body
