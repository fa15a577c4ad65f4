"""Measurements other than CPU time: event delay and idle memory; and the check before any run."""

import asyncio
import resource
import statistics
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from zlib_ng import zlib_ng

from benchmarks import events
from benchmarks.client import Full, Http1, Proxy, Route
from benchmarks.origin import API, DOWNLOAD_MIB, Origin, bodies
from benchmarks.processes import BenchError

_EVENT_GAP_MS = 2
_BATCH = 50


def direct(origin: Origin) -> Route:
    return Route(origin, None, origin.ca_file, origin.secret)


async def check_job(proxy: Proxy, scrubs: bool) -> None:
    """Shows that the proxy is doing the work that it is charged for."""

    async def echo(route: Route) -> tuple[int, bytes]:
        body = bytearray()
        with closing(await Http1.open(route, API)) as connection:
            return await connection.stream(route.request(API, "/v1/echo"), body.extend), bytes(body)

    origin = proxy.route.origin
    async with asyncio.timeout(30):
        if (await echo(replace(direct(origin), credential=proxy.route.credential)))[0] != 401:
            raise BenchError("the origin accepts the placeholder itself")
        status, body = await echo(proxy.route)
    if status != 200:
        raise BenchError(f"wrong answer: status {status}, {body[:300]!r}")
    if scrubs and origin.secret.encode() in body:
        raise BenchError("an echoed secret was not scrubbed")


async def event_delay(route: Route, count: int) -> float:
    """The 99th percentile, in milliseconds, from an event's writing to its complete arrival."""
    async with asyncio.timeout(60), events.source(route.origin):
        with closing(await Http1.open(route, API)) as connection:
            delays = await events.call_model(connection, route, API, b"{}", count, _EVENT_GAP_MS)
    return statistics.quantiles(delays, n=100, method="inclusive")[-1]


def inflating() -> float:
    """Microseconds of CPU for each MiB that the gate's library inflates, in pieces of 64 KiB."""
    packed, inflater = bodies()["/gzip.json"], zlib_ng.decompressobj(31)
    began = time.thread_time()
    for start in range(0, len(packed), 1 << 16):
        inflater.decompress(packed[start : start + (1 << 16)])
    return (time.thread_time() - began) * 1e6 / DOWNLOAD_MIB


async def idle_memory(proxy: Proxy, counts: list[int]) -> list[tuple[int, float]]:
    """Connections held and RSS in MiB, once each count was offered. Each made one request."""
    if (files := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < counts[-1] + 200:
        raise BenchError(f"{counts[-1]:,} connections need more open files than {files:,}")
    request, expected = proxy.route.request(API, "/v1/models"), bodies()["/v1/models"]
    idle: list[Http1] = []
    points, offered = [], 0

    async def add() -> None:
        with suppress(Full):
            connection = stack.enter_context(closing(await Http1.open(proxy.route, API)))
            await connection.fetch(request, expected)
            idle.append(connection)

    with ExitStack() as stack:
        async with asyncio.timeout(180):
            for count in counts:
                while missing := min(count - offered, _BATCH):
                    await asyncio.gather(*(add() for _ in range(missing)))
                    offered += missing
                await asyncio.sleep(0.2)
                points.append((len(idle), proxy.process.rss_mib()))
            # A proxy must not have saved memory by dropping them.
            for start in range(0, len(idle), _BATCH):
                batch = idle[start : start + _BATCH]
                await asyncio.gather(*(each.fetch(request, expected) for each in batch))
    return points
