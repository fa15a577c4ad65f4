"""What a quiet sandbox sees on a gateway of one worker, beside each kind of noisy one."""

import asyncio
import multiprocessing
import re
import secrets
import socket
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import dns.message
import uvloop

from benchmarks import gate, noise
from benchmarks.client import Http1, Route
from benchmarks.origin import API, FILES, Origin, json_text
from benchmarks.processes import LOOPBACK, PROXY_CORES, BenchError, program, running
from gatekeeper.client import Client
from gatekeeper.net.ca import Authority

OPEN_FILES = 4096
_LEAST_WORK_SECONDS = 0.1  # A noise that costs the gate less than this has not been made.
_PAUSE_SECONDS = 0.01
_PROMPT = b'{"messages":[{"role":"user","content":"' + b"word " * 8_000 + b'"}]}'
_POLICY = """\
secrets:
  API_KEY:
    from: env:API_KEY
    hosts: ["{api}:{port}"]
    inject: {{header: Authorization, value: "Bearer {{secret}}"}}
allow:
  - {{host: "{api}:{port}", paths: [/v1/**, /*.json], {private}}}
  - {{host: "{api}:{port}", paths: [/graphql], graphql: {{queries: [a]}}, {private}}}
  - {{host: "{api}:{port}", paths: [/llm/**], llm: anthropic, {private}}}
  - {{host: "{files}:{port}", {private}}}
  - {{host: "{files}:{http1_port}", {private}}}
  - {{host: "*.many.bench.test:{port}", {private}}}
  - {{host: "{files}:{quiet_port}", paths: [/v1/models], {private}}}
  - {{host: "{files}:{quiet_port}", paths: [/v1/messages], llm: anthropic, {private}}}
"""


class Result(NamedTuple):
    wait_ms: float  # This is the p99 of the worker's CPU time that passes during one request.
    failed_percent: float
    lost_percent: float
    memory_mib: float


def _cpu_seconds(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)


def _peak_mib(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


async def _visit(route: Route, request: bytes, expected: bytes) -> bool:
    with suppress(BenchError, OSError, EOFError):
        async with asyncio.timeout(30):
            with closing(await Http1.open(route, FILES)) as connection:
                await connection.fetch(request, expected)
                return True
    return False


async def _be_quiet(route: Route, request: bytes, worker: int, seconds: float) -> Result:
    """Sends a query and a request on a new connection, pauses, and does so again."""
    expected, query = json_text(1024), dns.message.make_query(FILES, "A").to_wire()
    waits, failed, answered, until = list[float](), 0, 0, time.monotonic() + seconds
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind((route.source, 0))
        udp.connect((LOOPBACK, route.dns_port))
        udp.settimeout(1)
        while time.monotonic() < until:
            with suppress(TimeoutError):
                udp.send(query)
                answered += bool(udp.recv(512))
            await asyncio.sleep(_PAUSE_SECONDS)
            began = _cpu_seconds(worker)
            failed += not await _visit(route, request, expected)
            waits.append(_cpu_seconds(worker) - began)
    p99, each = sorted(waits)[len(waits) * 99 // 100], 100 / len(waits)
    return Result(p99 * 1000, failed * each, (len(waits) - answered) * each, _peak_mib(worker))


def _quiet(route: Route, prompts: bool, worker: int, seconds: float) -> Result:
    path, body = ("/v1/messages", _PROMPT) if prompts else ("/v1/models", b"")
    return uvloop.run(_be_quiet(route, route.request(FILES, path, body), worker, seconds))


@contextmanager
def _gateway(
    folder: Path, origin: Origin, quiet: Origin, noisy: int
) -> Iterator[tuple[int, list[Route]]]:
    """Gives the worker's process id, and a route for each sandbox. The first is the quiet one's."""
    ports = {"port": origin.port, "http1_port": origin.http1_port, "quiet_port": quiet.port}
    policy = _POLICY.format(api=API, files=FILES, private="private: [127.0.0.0/8]", **ports)
    (folder / "policies").mkdir()
    (folder / "policies/all.yaml").write_text(policy)
    (folder / "origins.pem").write_bytes(origin.ca_file.read_bytes() + quiet.ca_file.read_bytes())
    command = [program("prlimit"), f"--nofile={OPEN_FILES}", sys.executable, "-m", "gatekeeper"]
    command += ["serve", "--workers=1", f"--policies={folder}/policies"]
    command += [f"--{listener}={LOOPBACK}:0" for listener in ("listen", "control", "dns")]
    command += [f"--state-dir={folder}/state", f"--audit-log={folder}/audit.jsonl"]
    command += [f"--upstream-ca={folder}/origins.pem", "--limit=drain_timeout=0.5"]
    env = {"API_KEY": origin.secret, "GATEKEEPER_CONTROL_TOKEN": (token := secrets.token_hex())}
    with gate.resolver() as resolver:
        command += [f"--resolver={LOOPBACK}:{resolver}"]
        with running(command, folder / "gateway.out", PROXY_CORES, env) as process:
            bound = dict(re.findall(r"(\w+) on \S+:(\d+)", process.wait_for(gate.READY)))
            (ca := folder / "gate.pem").write_bytes(
                Authority.open(folder / "state").certificate_pem
            )
            client, routes = Client(f"{LOOPBACK}:{bound['control']}", token), []
            for n in range(noisy + 1):
                client.create(f"job-{n}", "all", sources=[source := f"127.0.0.{n + 2}"])
                routes.append(Route(origin, int(bound["proxy"]), ca, "", source, int(bound["dns"])))
            yield process.tree()[-1], [replace(routes[0], origin=quiet), *routes[1:]]


def measure(name: str, folder: Path, origin: Origin, quiet: Origin, seconds: float) -> Result:
    """The quiet sandbox has an origin and a process of its own, so only the gate can delay it."""
    context, prompts = multiprocessing.get_context("spawn"), noise.NOISES[name].quiet_prompts
    with (
        _gateway(folder, origin, quiet, noise.NOISES[name].sandboxes) as (worker, routes),
        ProcessPoolExecutor(1, context) as pool,
    ):
        pool.submit(_quiet, routes[0], prompts, worker, 0.1).result()
        noisy = context.Process(target=noise.make, args=(name, routes[1:]))
        idle, deadline = _cpu_seconds(worker), time.monotonic() + 20
        noisy.start()
        try:
            while _cpu_seconds(worker) < idle + _LEAST_WORK_SECONDS:
                if time.monotonic() > deadline:
                    raise BenchError("the noisy sandbox caused no work")
                time.sleep(0.005)
            result = pool.submit(_quiet, routes[0], prompts, worker, seconds).result()
            if not noisy.is_alive():
                raise BenchError("the noisy sandbox stopped early")
            return result
        finally:
            noisy.kill()
            noisy.join()
