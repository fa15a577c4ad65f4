"""The kinds of traffic whose cost is the proxy's CPU time."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial
from itertools import count

from benchmarks import agent, events
from benchmarks.client import Http1, Http2, Proxy, Route
from benchmarks.origin import API, DOWNLOAD_MIB, FILES, MODEL, RELAY, bodies, json_text
from benchmarks.processes import settled_cpu

type Step = Callable[[], Awaitable[None]]

_PROMPT = json_text(4096)
_STREAMS = 8
_EVENTS = 200
_PACKAGES = 100
_PAUSE_SECONDS = 0.03
_SERIAL = count()


@dataclass(frozen=True)
class Work:
    title: str
    unit: str
    clients: int
    units_per_step: int
    # Sets one client up, unmetered, and gives the step that it repeats.
    client: Callable[[Route], AbstractAsyncContextManager[Step]]
    seconds: float = 0.4
    is_paced: bool = False  # Its client mostly waits.


# No two requests in a row are alike, or whatever a proxy remembers would flatter it.
def _get(route: Route) -> bytes:
    return route.request(API, f"/v1/models/model-{next(_SERIAL)}")


def _post(route: Route) -> bytes:
    return route.request(API, "/v1/messages", _PROMPT + b" " * (next(_SERIAL) % 997))


@asynccontextmanager
async def _asking(route: Route) -> AsyncIterator[Step]:
    with closing(await Http1.open(route, API)) as connection:

        def step() -> Awaitable[None]:
            return connection.fetch(_get(route), bodies()["/v1/models"])

        await step()  # some proxies dial the origin only now
        yield step


@asynccontextmanager
async def _visits(requests: int, route: Route) -> AsyncIterator[Step]:
    """Each step connects, alternates GET and POST, and closes."""

    async def step() -> None:
        with closing(await Http1.open(route, API)) as connection:
            for n in range(requests):
                await connection.fetch((_post if n % 2 else _get)(route), bodies()["/v1/models"])

    yield step


@asynccontextmanager
async def _kept_alive(host: str, path: str, route: Route) -> AsyncIterator[Step]:
    with closing(await Http1.open(route, host)) as connection:
        # Some proxies dial the origin only now.
        await connection.fetch(route.request(host, "/v1/models"), bodies()["/v1/models"])
        yield partial(connection.fetch, route.request(host, path), bodies()[path])


@asynccontextmanager
async def _multiplexed(route: Route) -> AsyncIterator[Step]:
    with closing(await Http2.open(route, API)) as connection:
        await connection.fetch(route, "/v1/models", _STREAMS)
        yield partial(connection.fetch, route, "/v1/models", _STREAMS)


@asynccontextmanager
async def _occasional(route: Route) -> AsyncIterator[Step]:
    async with _asking(route) as ask:

        async def step() -> None:
            await asyncio.sleep(_PAUSE_SECONDS)
            await ask()

        yield step


@asynccontextmanager
async def _streaming(route: Route) -> AsyncIterator[Step]:
    async with events.source(route.origin):
        with closing(await Http1.open(route, API)) as connection:

            async def step() -> None:
                await events.call_model(connection, route, API, b"{}", _EVENTS, events.MODEL_GAP_MS)

            await connection.fetch(_get(route), bodies()["/v1/models"])
            yield step


@asynccontextmanager
async def _prompting(host: str, route: Route) -> AsyncIterator[Step]:
    with closing(await Http1.open(route, host)) as connection:
        request = route.request(host, "/v1/messages", agent.prompt(300_000))
        step = partial(connection.fetch, request, bodies()["/v1/messages"])
        await step()
        yield step


@asynccontextmanager
async def _installing(host: str, route: Route) -> AsyncIterator[Step]:
    yield partial(agent.download, route, host, "/package.json", _PACKAGES, 4)


def _download(title: str, host: str, path: str) -> Work:
    return Work(title, "µs/MiB", 4, DOWNLOAD_MIB, partial(_kept_alive, host, path))


WORK = {
    "events": Work("Scrubbed event stream", "µs/event", 1, _EVENTS, _streaming, is_paced=True),
    "occasional": Work("Occasional request", "µs/request", 1, 1, _occasional, 1.2, is_paced=True),
    "prompt": Work("Prompt of 300 KB", "µs/request", 1, 1, partial(_prompting, API)),
    "prompt-llm": Work("Prompt of 300 KB, read", "µs/request", 1, 1, partial(_prompting, MODEL)),
    "packages": Work("Small package", "µs/request", 1, _PACKAGES, partial(_installing, FILES)),
    "packages-scrubbed": Work(
        "Small package, scrubbed", "µs/request", 1, _PACKAGES, partial(_installing, API)
    ),
    "mix": Work("Mix of small requests", "µs/request", 32, 10, partial(_visits, 10)),
    "connection": Work("New inspected connection", "µs/connection", 32, 1, partial(_visits, 1)),
    "request": Work("Kept-alive request", "µs/request", 32, 1, _asking),
    "http2": Work("HTTP/2 request", "µs/request", 4, _STREAMS, _multiplexed),
    "download-random": _download("Inspected download, random", FILES, "/random.bin"),
    "download-text": _download("Inspected download, JSON", FILES, "/text.json"),
    "scrubbed-random": _download("Scrubbed download, random", API, "/random.bin"),
    "scrubbed-text": _download("Scrubbed download, JSON", API, "/text.json"),
    "scrubbed-gzip": _download("Scrubbed download, gzipped JSON", API, "/gzip.json"),
    "relay": _download("Relayed download", RELAY, "/random.bin"),
}


async def connect(work: Work, proxy: Proxy, stack: AsyncExitStack) -> list[Step]:
    clients = [work.client(proxy.route) for _ in range(work.clients)]
    return await asyncio.gather(*map(stack.enter_async_context, clients))


async def repeat(steps: list[Step], seconds: float) -> int:
    """Each client repeats its step, at least once. Returns how many steps they took in all."""
    deadline = time.monotonic() + seconds

    async def client(step: Step) -> int:
        await step()
        taken = 1
        while time.monotonic() < deadline:
            await step()
            taken += 1
        return taken

    return sum(await asyncio.gather(*map(client, steps)))


async def cost(work: Work, proxy: Proxy, seconds: float) -> float:
    """Microseconds of the proxy's CPU for one unit of `work`, over a run of `seconds`."""
    async with asyncio.timeout(seconds + 60), AsyncExitStack() as stack:
        steps = await connect(work, proxy, stack)
        before = await settled_cpu(proxy.process)
        proxy.route.waits.clear()
        taken = await repeat(steps, seconds)
        spent = await settled_cpu(proxy.process) - before
    return spent * 1e6 / (taken * work.units_per_step)
