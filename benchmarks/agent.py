"""An agent's session: a clone, two installs, and model calls with a growing prompt."""

import asyncio
from contextlib import closing
from functools import cache

from benchmarks import events, prompts
from benchmarks.client import Http1, Proxy, Route
from benchmarks.origin import API, FILES, MODEL, bodies
from benchmarks.processes import settled_cpu

CALLS, EVENTS = 30, 500
_FIRST_PROMPT, _LAST_PROMPT = 20_000, 600_000
_TOOL_DEFINITIONS = 18_000  # `prompts.prompt` adds about this much to the history.
_PACKAGES, _WHEELS = 300, 15


@cache
def prompt(size: int) -> bytes:
    return prompts.prompt("anthropic", size - _TOOL_DEFINITIONS)


async def download(route: Route, host: str, path: str, count: int, connections: int) -> None:
    """Fetches `count` files, each under a name of its own, over new connections."""
    names = iter(range(count))

    async def fetch() -> None:
        with closing(await Http1.open(route, host)) as connection:
            for name in names:
                request = route.request(host, f"/{name}-{path[1:]}")
                await connection.fetch(request, bodies()[path])

    await asyncio.gather(*(fetch() for _ in range(connections)))


async def _session(route: Route, history: list[bytes], gap_ms: int) -> None:
    await download(route, API, "/pack.bin", 1, 1)
    with closing(await Http1.open(route, MODEL)) as connection:
        for call, body in enumerate(history):
            await events.call_model(connection, route, MODEL, body, EVENTS, gap_ms)
            if call == len(history) // 3:
                await download(route, FILES, "/package.json", _PACKAGES, 10)
            if call == 2 * len(history) // 3:
                await download(route, FILES, "/wheel.bin", _WHEELS, 3)


async def cost(proxy: Proxy, calls: int) -> float:
    """Milliseconds of the proxy's CPU for one session. It needs `events.source`."""
    growth = (_LAST_PROMPT - _FIRST_PROMPT) // (calls - 1)
    history = [prompt(_FIRST_PROMPT + call * growth) for call in range(calls)]
    async with asyncio.timeout(300):
        await _session(proxy.route, history[:1], 0)  # This is the warm-up.
        before = await settled_cpu(proxy.process)
        await _session(proxy.route, history, events.MODEL_GAP_MS)
        return (await settled_cpu(proxy.process) - before) * 1000
