"""Server-sent events at a model's pace: their source behind nginx, and their reader."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from benchmarks.client import Http1, Route
from benchmarks.origin import Origin
from benchmarks.processes import LOOPBACK, BenchError

_EVENT = (
    b'event: content_block_delta\ndata: {"type":"content_block_delta","index":0,"sent":%d,'
    b'"delta":{"type":"text_delta","text":" the next few words"}}\n\n'
)
MODEL_GAP_MS = 5


async def _emit(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(ConnectionError):
        head = await reader.readuntil(b"\r\n\r\n")
        ((events, gap_ms),) = re.findall(rb"events=(\d+)&gap=(\d+)", head)
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        for _ in range(int(events)):
            await asyncio.sleep(int(gap_ms) / 1000)
            writer.write(_EVENT % time.monotonic_ns())
            await writer.drain()


@asynccontextmanager
async def source(origin: Origin) -> AsyncIterator[None]:
    # Several clients may each start one.
    server = await asyncio.start_server(_emit, LOOPBACK, origin.events_port, reuse_port=True)
    with closing(server):
        yield


async def call_model(
    connection: Http1, route: Route, host: str, prompt: bytes, events: int, gap_ms: int
) -> list[float]:
    """Posts `prompt`. Returns the milliseconds from each event's writing to its whole arrival."""
    delays: list[float] = []
    pending = b""

    def receive(chunk: bytes) -> None:
        nonlocal pending
        now = time.monotonic_ns()
        *complete, pending = (pending + chunk).split(b"\n\n")
        for event in complete:
            sent = re.search(rb'"sent":(\d+)', event)
            if not sent or event + b"\n\n" != _EVENT % int(sent[1]):
                raise BenchError(f"wrong event: {event!r}")
            delays.append((now - int(sent[1])) / 1e6)

    request = route.request(host, f"/v1/messages?events={events}&gap={gap_ms}", prompt)
    status = await connection.stream(request, receive)
    if status != 200 or len(delays) != events:
        raise BenchError(f"wrong answer: status {status}, {len(delays)} of {events} events")
    return delays
