"""What noisy sandboxes do. Each kind runs in a process of its own, for a bounded time."""

import asyncio
import json
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import dns.message
import h2.settings
import uvloop
from hyperframe.frame import DataFrame, PriorityFrame

from benchmarks.client import Http1, Http2, Route
from benchmarks.gate import UNANSWERED
from benchmarks.origin import API, FILES
from benchmarks.processes import LOOPBACK, BenchError

LONGEST_SECONDS = 60
_MOST_ROUNDS = 1_000_000
_HOSTILE_PATH = "/x/" + 60 * "a/%252e%252e/..;b/%2f\\//%2e/"
_QUERY = json.dumps({"query": "{" + "a{b}" * 7_000 + "}"}).encode()
_LARGEST_WINDOW = 2**31 - 1
_ZEROS = bytes(1 << 20)
_SERIAL = count()


@dataclass(frozen=True)
class Noise:
    title: str
    clients: int  # Each sandbox has this many, and each repeats `visit`.
    visit: Callable[[Route], Awaitable[None]]
    sandboxes: int = 1
    quiet_prompts: bool = False  # If true, the quiet sandbox sends prompts, which a thread reads.


async def _discard(connection: Http1 | Http2) -> None:
    while await connection.reader.read(1 << 20):
        pass


async def _send(connection: Http1 | Http2, make: Callable[[], bytes], times: int) -> None:
    """Sends as fast as the gate reads, and discards its answers."""
    reading = asyncio.create_task(_discard(connection))
    try:
        for _ in range(times):
            connection.writer.write(make())
            await connection.writer.drain()
            await asyncio.sleep(0)
        await asyncio.wait([reading], timeout=1)
    finally:
        if not reading.cancel():
            reading.exception()


async def _pipeline(host: str, path: str, route: Route, body: bytes = b"") -> None:
    request = route.request(host, path, body)
    with closing(await Http1.open(route, host)) as connection:
        await _send(connection, lambda: request, 1_000)


def _ask(connection: Http2, route: Route, path: str, method: str = "GET", host: str = FILES) -> int:
    head = {":method": method, ":scheme": "https", ":path": path}
    head[":authority"] = f"{host}:{route.origin.port}"
    stream = connection.h2.get_next_available_stream_id()
    connection.h2.send_headers(stream, list(head.items()), end_stream=method == "GET")
    return stream


async def _resets(route: Route) -> None:
    with closing(await Http2.open(route, API)) as connection:

        def burst() -> bytes:
            path = f"{_HOSTILE_PATH}{next(_SERIAL)}"
            for _ in range(150):
                connection.h2.reset_stream(_ask(connection, route, path, host=API))
            return connection.h2.data_to_send()

        await _send(connection, burst, 5)


async def _tiny_frames(route: Route) -> None:
    with closing(await Http2.open(route, FILES)) as connection:
        stream = _ask(connection, route, "/v1/messages", "POST")
        connection.writer.write(connection.h2.data_to_send())
        frames = (DataFrame(stream, b"x").serialize() + PriorityFrame(stream).serialize()) * 4_000
        await _send(connection, lambda: frames, 100)


async def _unread(route: Route) -> None:
    with closing(await Http2.open(route, FILES)) as connection:
        window = {h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: _LARGEST_WINDOW}
        connection.h2.update_settings(dict(window.items()))
        for _ in range(100):
            _ask(connection, route, "/random.bin")
        connection.writer.write(connection.h2.data_to_send())
        await _discard(connection)  # The connection's window stays shut.


async def _unread_from_http1(route: Route) -> None:
    await _unread(replace(route, origin=replace(route.origin, port=route.origin.http1_port)))


async def _new_name(label: str, route: Route) -> None:
    host = f"{label}{next(_SERIAL)}.many.bench.test"
    with closing(await Http1.open(route, host)) as connection:
        async with asyncio.timeout(0.05 if label == UNANSWERED else None):
            await connection.stream(route.request(host, "/"), len)


async def _refused_connection(route: Route) -> None:
    await Http1.open(route, f"n{next(_SERIAL)}.forbidden.test")


async def _send_after_refusal(route: Route) -> None:
    _, writer = await asyncio.open_connection(LOOPBACK, route.port, local_addr=(route.source, 0))
    with closing(writer):
        for _ in range(1_000):
            if writer.is_closing():
                return
            writer.write(_ZEROS)
            await writer.drain()
            await asyncio.sleep(0)


async def _prompt(route: Route) -> None:
    message = b'{"role":"user","content":"' + b"word " * 200 + b'"},'
    # Half of a surrogate pair makes the gate copy the prompt.
    body = b'{"messages":[' + message * 120_000 + b'{"content":"\\ud83d"}]}'
    with closing(await Http1.open(route, API)) as connection:
        await connection.stream(route.request(API, "/llm/v1/messages", body), len)


async def _dns_flood(route: Route) -> None:
    query, until = dns.message.make_query(FILES, "A").to_wire(), time.monotonic() + 1
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.bind((route.source, 0))
        sock.connect((LOOPBACK, route.dns_port))
        while time.monotonic() < until:
            sock.send(query)


NOISES = {
    "resets": Noise("HTTP/2 requests with costly paths, reset", 1, _resets),
    "frames": Noise("Tiny HTTP/2 frames", 4, _tiny_frames),
    "graphql": Noise("28 KB GraphQL queries", 32, partial(_pipeline, API, "/graphql", body=_QUERY)),
    "downloads": Noise("Downloads", 4, partial(_pipeline, FILES, "/random.bin")),
    "scrubbed": Noise("Scrubbed downloads", 32, partial(_pipeline, API, "/text.json")),
    "gzipped": Noise("Gzipped downloads", 32, partial(_pipeline, API, "/gzip.json")),
    "inflating": Noise("Downloads that inflate 1,000×", 32, partial(_pipeline, API, "/zeros.json")),
    "requests": Noise("A flood of requests", 32, partial(_pipeline, API, "/v1/models")),
    "refusals": Noise("A flood of refused requests", 32, partial(_pipeline, API, "/forbidden")),
    "connects": Noise("A flood of refused connections", 32, _refused_connection),
    "garbage": Noise("Bytes that follow a refusal", 200, _send_after_refusal),
    "paths": Noise("3.8 KB paths", 32, partial(_pipeline, API, "/v1/models/" + "a" * 3_800)),
    "names": Noise("New names", 32, partial(_new_name, "n")),
    "look-ups": Noise("Abandoned look-ups", 64, partial(_new_name, UNANSWERED)),
    "unread": Noise("Unread HTTP/2 downloads, 8 sandboxes", 10, _unread, sandboxes=8),
    "descriptors": Noise("100 streams each to an HTTP/1 origin", 50, _unread_from_http1),
    "prompts": Noise("118 MiB prompts", 1, _prompt),
    "parser": Noise("118 MiB prompts, beside 40 KB ones", 1, _prompt, quiet_prompts=True),
    "dns": Noise("A flood of DNS queries", 1, _dns_flood),
}


async def _repeat(noise: Noise, route: Route) -> None:
    for _ in range(_MOST_ROUNDS):
        with suppress(BenchError, OSError, EOFError):  # The gate may refuse any of it.
            await noise.visit(route)
        await asyncio.sleep(0)


def make(name: str, routes: list[Route]) -> None:
    async def run() -> None:
        noise = NOISES[name]
        with suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_SECONDS):
                await asyncio.gather(*(_repeat(noise, route) for route in routes * noise.clients))

    uvloop.run(run())
