"""What its account costs a gateway's only sandbox: the worker's CPU time with it, over without.

A few percent are lost in the noise of the usual rows. So several processes of each kind take many
short turns, and the gateway's other processes, which poll the store, do not count.
"""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from dataclasses import replace
from itertools import batched
from pathlib import Path

import uvloop

from benchmarks import agent, events, gate, probes
from benchmarks.client import Proxy
from benchmarks.origin import Origin
from benchmarks.processes import LOAD_CORES, Process, settled_cpu
from benchmarks.work import Work, connect, repeat

_PAIRS = 5
_TURN_SECONDS, _WARM_UP_SECONDS = 0.04, 1

type Pair = tuple[Proxy, Proxy]  # The first has accounts.


class _Worker(Process):
    def tree(self) -> list[int]:
        return super().tree()[-1:]


@contextmanager
def gateways(origin: Origin, new_folder: Callable[[], Path]) -> Iterator[list[Pair]]:
    def start(module: str) -> Proxy:
        proxy = stack.enter_context(gate.gateway(module, origin, new_folder()))
        uvloop.run(probes.check_job(proxy, scrubs=True))
        for pid in proxy.process.tree()[:-1]:  # So many would keep interrupting the workers.
            for thread in os.listdir(f"/proc/{pid}/task"):
                os.sched_setaffinity(int(thread), LOAD_CORES)
        return replace(proxy, process=_Worker(proxy.process.child, proxy.process.output))

    with ExitStack() as stack:
        yield [(start("gatekeeper"), start("benchmarks.unaccounted")) for _ in range(_PAIRS)]


async def ratios(work: Work, pairs: list[Pair], seconds: float) -> list[float]:
    """Returns a ratio for each pair."""
    proxies = [proxy for pair in pairs for proxy in pair]

    async def take_turns(seconds: float) -> list[int]:
        if work.is_paced:  # It leaves the core nearly idle, so all can run at once.
            return await asyncio.gather(*(repeat(steps, seconds) for steps in clients))
        counts, order = [0] * len(clients), [*range(len(clients))]
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            for number in order:
                counts[number] += await repeat(clients[number], _TURN_SECONDS)
            order.reverse()
        return counts

    async with asyncio.timeout(seconds + 120), AsyncExitStack() as stack:
        clients = [await connect(work, proxy, stack) for proxy in proxies]
        await take_turns(_WARM_UP_SECONDS)
        before = [await settled_cpu(proxy.process) for proxy in proxies]
        counts = await take_turns(seconds)
        after = [await settled_cpu(proxy.process) for proxy in proxies]
    costs = [(end - start) / count for start, end, count in zip(before, after, counts, strict=True)]
    return [with_accounts / without for with_accounts, without in batched(costs, 2)]


async def session_ratio(pair: Pair, calls: int) -> float:
    async with events.source(pair[0].route.origin):
        with_accounts, without = await asyncio.gather(*(agent.cost(each, calls) for each in pair))
    return with_accounts / without
