"""One run of the benchmark: starts what each row needs, and lets the proxies take turns."""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import httptools
import uvloop

from benchmarks import accounting, agent, events, gate, neighbours, peers, probes, reload, rules
from benchmarks.client import Proxy
from benchmarks.figures import BASELINE, ENGINE, GATE, MITMDUMP, PEEKING, RUNTIME, SQUID, Figure
from benchmarks.noise import NOISES
from benchmarks.origin import API, Origin, nginx
from benchmarks.processes import BenchError, profiled
from benchmarks.work import WORK, cost

ENGINES = {GATE: "express", ENGINE: "mitmproxy"}
STARTERS: dict[str, Callable[[Origin, Path], AbstractContextManager[Proxy]]] = {
    **{name: partial(gate.gatekeeper, engine) for name, engine in ENGINES.items()},
    SQUID: peers.squid,
    PEEKING: partial(peers.squid, peeks=True),
    RUNTIME: peers.sandbox_runtime,
    MITMDUMP: peers.mitmdump,
}
APART = ["neighbours", "accounting"]  # Each takes minutes, so it runs only when it is named.
ROWS = ["session", *WORK, "secrets", "sse", "idle", "rules", "reload", "start", *APART]
_FIRST_BYTE_ROWS = ("occasional", "prompt", "prompt-llm", "packages")
_MANY_SECRETS = 100
# These take part only where they differ from their neighbours, which keeps a whole run short.
_ONLY_IN = {
    PEEKING: ("mix", "connection"),
    ENGINE: ("mix", "connection", "request", "idle"),
    MITMDUMP: ("mix", "connection", "request", "http2", "download-random", "relay", "idle"),
}
_NOT_IN = {SQUID: ("http2",), RUNTIME: ("http2", "idle", "download-text", "scrubbed-text")}
_WORST = [
    ("wait", "Quiet sandbox's p99, worst neighbour", "ms"),
    ("failed", "Its failed requests, worst neighbour", "%"),
    ("lost", "Its lost DNS queries, worst neighbour", "%"),
    ("memory", "Worker's peak memory, worst neighbour", "MiB"),
]


def _takes_part(name: str, row: str) -> bool:
    return row in _ONLY_IN.get(name, ROWS) and row not in _NOT_IN.get(name, ())


def _kib_each(fewer: tuple[int, float], more: tuple[int, float]) -> float:
    return (more[1] - fewer[1]) * 1024 / (more[0] - fewer[0])


@dataclass
class Session:
    origin: Origin
    folder: Path
    names: list[str]
    runs: int
    quick: bool
    profile: Path | None
    baseline: Path | None
    figures: list[Figure] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def measure(self, row: str) -> None:
        print(f"measuring {row}", file=sys.stderr)
        special = {"sse": self._sse, "idle": self._idle, "rules": self._rules, "start": self._start}
        special |= {"reload": self._reload, "session": self._agent, "secrets": self._secrets}
        special |= {"neighbours": self._neighbours, "accounting": self._accounting}
        special.get(row, partial(self._cpu, row))()

    def _cpu(self, row: str) -> None:
        work = WORK[row]
        seconds = work.seconds * (0.6 if self.quick else 1)
        figure = self._figure(row, work.title, work.unit)
        waits: dict[int | None, list[float]] = {}

        def run(proxy: Proxy) -> float:
            spent = uvloop.run(cost(work, proxy, seconds))
            waits.setdefault(proxy.route.port, []).extend(proxy.route.waits)
            return spent

        proxies = self._take_turns(figure, run)
        if row in _FIRST_BYTE_ROWS:
            latency = self._figure(f"{row}-first-byte", f"{work.title}: first byte", "ms")
            for name, proxy in proxies.items():
                latency.add(name, statistics.median(waits[proxy.route.port]) * 1000)
        if row == "scrubbed-gzip" and GATE in proxies:
            alone = statistics.median(probes.inflating() for _ in range(self.runs))
            ratio = self._figure("gzip-ratio", "Scrubbed gzip against inflating alone", "×")
            ratio.add(GATE, figure.medians[GATE] / alone)

    def _agent(self) -> None:
        """A session takes over a minute, so the proxies each serve one at the same time."""
        figure = self._figure("session", "An agent's session", "ms")

        async def serve(name: str, proxy: Proxy) -> None:
            with self._attempt("session", name):
                figure.add(name, await agent.cost(proxy, 3 if self.quick else agent.CALLS))

        async def serve_all() -> None:
            async with events.source(self.origin):
                await asyncio.gather(*map(serve, proxies, proxies.values()))

        with ExitStack() as stack:
            proxies = {}
            for name in self._names_in("session"):
                with self._attempt("session", name):
                    proxies[name] = stack.enter_context(self._proxy(name))
            with self._profiled(proxies):
                uvloop.run(serve_all())

    def _secrets(self) -> None:
        if GATE not in self.names:
            return
        figure = self._figure("secrets", f"Scrubbed JSON, {_MANY_SECRETS} secrets against one", "×")
        work, start = WORK["scrubbed-text"], partial(gate.gatekeeper, ENGINES[GATE], self.origin)
        with (
            self._attempt("secrets", GATE),
            start(self._new_folder()) as one,
            start(self._new_folder(), _MANY_SECRETS) as many,
        ):
            for turn in range(self.runs + 1):
                costs = [uvloop.run(cost(work, proxy, work.seconds)) for proxy in (one, many)]
                if turn:  # The first is the warm-up.
                    figure.add(GATE, costs[1] / costs[0])

    def _sse(self) -> None:
        def added(proxy: Proxy) -> float:
            count = 100 if self.quick else 300
            without = uvloop.run(probes.event_delay(probes.direct(self.origin), count))
            return uvloop.run(probes.event_delay(proxy.route, count)) - without

        figure = self._figure("sse", "Delay added to an SSE event, p99", "ms")
        self._take_turns(figure, added)

    def _idle(self) -> None:
        empty = self._figure("idle-0", "Memory with no connections", "MiB")
        each = self._figure("idle-each", "Memory for an idle connection", "KiB")
        for name in self._names_in("idle"):
            # The others take too long to open ten thousand.
            most = (10_000 if name == GATE else 1_000) // (5 if self.quick else 1)
            counts = [most * quarter // 4 for quarter in range(5)]
            with self._attempt("idle", name), self._proxy(name) as proxy:
                with self._profiled({name: proxy}):
                    points = uvloop.run(probes.idle_memory(proxy, counts))
                first, middle, last = points[::2]
                if last[0] == middle[0]:
                    raise BenchError(f"it held only {last[0]:,} connections; raise ulimit -Hn")
                empty.add(name, first[1])
                each.add(name, _kib_each(middle, last))
                if name != GATE:
                    continue
                for count, (held, size) in zip(counts[1:], points[1:], strict=True):
                    title = f"Memory with {held:,} idle connections"
                    self._figure(f"idle-{count}", title, "MiB").add(name, size)
                title = f"Idle connections refused, of {most:,}"
                self._figure("idle-refused", title, "%").add(name, (most - last[0]) * 100 / most)
                growth = self._figure("idle-growth", "Memory growth, second half to first", "×")
                growth.add(name, _kib_each(middle, last) / _kib_each(first, middle))

    def _rules(self) -> None:
        if GATE not in self.names:
            return
        small = self._figure("rules-small", f"Uncached decision, {rules.SMALL:,} rules", "µs")
        large = self._figure("rules-large", f"Uncached decision, {rules.LARGE:,} rules", "µs")
        ratio = self._figure("rules-ratio", "Decision, 100,000 rules against 100", "×")
        load = self._figure("rules-load", f"Loading {rules.LARGE:,} rules", "s")
        spy = profiled(os.getpid(), self.profile, self.folder) if self.profile else nullcontext()
        with self._attempt("rules", GATE), spy:
            for _ in range(self.runs):
                _, few = rules.measure(rules.SMALL, self.folder)
                seconds, many = rules.measure(rules.LARGE, self.folder)
                small.add(GATE, few)
                large.add(GATE, many)
                ratio.add(GATE, many / few)
                load.add(GATE, seconds)

    def _reload(self) -> None:
        if GATE not in self.names:
            return
        count = reload.SANDBOXES // (10 if self.quick else 1)
        title = f"Policy edit in force, {reload.RULES:,} rules, {count:,} sandboxes"
        with self._attempt("reload", GATE):
            times = reload.measure(self._new_folder(), count, self.runs)
            self._figure("reload", title, "s").samples[GATE] = times

    def _neighbours(self) -> None:
        if GATE not in self.names:
            return
        results, seconds = [], 3 if self.quick else 10
        with nginx(self._new_folder() / "origin") as quiet:
            for name, noise in NOISES.items():
                with self._attempt(f"neighbours, {name}", GATE):
                    result = neighbours.measure(
                        name, self._new_folder(), self.origin, quiet, seconds
                    )
                    title = f"Quiet sandbox's p99 beside: {noise.title}"
                    self._figure(f"neighbours-{name}", title, "ms").add(GATE, result.wait_ms)
                    results.append(result)
        for (key, title, unit), values in zip(_WORST, zip(*results, strict=True), strict=False):
            self._figure(f"neighbours-{key}", title, unit).add(GATE, max(values))

    def _accounting(self) -> None:
        if GATE not in self.names:
            return
        found: dict[str, list[float]] = {}
        with (
            self._attempt("accounting", GATE),
            accounting.gateways(self.origin, self._new_folder) as pairs,
        ):
            for work in WORK.values():
                found[work.title] = uvloop.run(accounting.ratios(work, pairs, 3 * self.runs))
            session = accounting.session_ratio(pairs[0], 3 if self.quick else agent.CALLS)
            found["An agent's session"] = [uvloop.run(session)]
            for number, (title, ratios) in enumerate(found.items()):
                figure = self._figure(f"accounting-{number}", f"With accounts: {title}", "×")
                figure.samples[GATE] = ratios
            worst = max(map(statistics.median, found.values()))
            self._figure("accounting", "With accounts, worst row", "×").add(GATE, worst)

    def _start(self) -> None:
        figure = self._figure("start", "serve, start to ready", "s")
        with gate.resolver() as port:
            for name in [name for name in self.names if name in ENGINES] * self.runs:
                with self._attempt("start", name):
                    launch = gate.launch(ENGINES[name], self.origin, self._new_folder(), port)
                    began = time.perf_counter()
                    with launch as process:
                        process.wait_for(gate.READY)
                        figure.add(name, time.perf_counter() - began)

    def _names_in(self, row: str) -> list[str]:
        return [name for name in self.names if _takes_part(name, row)]

    def _take_turns(self, figure: Figure, run: Callable[[Proxy], float]) -> dict[str, Proxy]:
        """Fresh processes, a warm-up each, then rounds in rotating order, so drift hits all."""
        names = self._names_in(figure.key)
        with ExitStack() as stack:
            proxies = {}
            for name in names:
                with self._attempt(figure.key, name):
                    proxy = stack.enter_context(self._proxy(name))
                    run(proxy)
                    proxies[name] = proxy
            with self._profiled(proxies):
                for turn in range(self.runs):
                    shift = turn % len(names) if names else 0
                    for name in names[shift:] + names[:shift]:
                        if name in proxies:
                            # After one wrong answer, none of a proxy's samples can be trusted.
                            proxy, earlier = proxies.pop(name), figure.samples.pop(name, [])
                            with self._attempt(figure.key, name):
                                figure.samples[name] = [*earlier, run(proxy)]
                                proxies[name] = proxy
        return proxies

    @contextmanager
    def _proxy(self, name: str) -> Iterator[Proxy]:
        baseline = partial(gate.gatekeeper, ENGINES[GATE], checkout=self.baseline)
        start = baseline if name == BASELINE else STARTERS[name]
        with start(self.origin, self._new_folder()) as proxy:
            uvloop.run(probes.check_job(proxy, scrubs=name in ENGINES))
            yield proxy
        if API not in proxy.log.read_text():
            self.failures.append(f"{name}: it logged no request")

    def _profiled(self, proxies: dict[str, Proxy]) -> AbstractContextManager[None]:
        chosen = next((name for name in self.names if name in ENGINES), None)
        if self.profile and chosen in proxies:
            return profiled(proxies[chosen].process.child.pid, self.profile, self.folder)
        return nullcontext()

    @contextmanager
    def _attempt(self, row: str, name: str) -> Iterator[None]:
        try:
            yield
        except (BenchError, OSError, EOFError, httptools.HttpParserError) as error:
            self.failures.append(f"{row}, {name}: {str(error) or type(error).__name__}")

    def _figure(self, key: str, title: str, unit: str) -> Figure:
        self.figures.append(figure := Figure(key, title, unit))
        return figure

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))
