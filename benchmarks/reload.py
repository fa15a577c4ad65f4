"""How long an edit of a large policy takes to end the streams of many sandboxes."""

import asyncio
import re
import resource
import secrets
import sys
import time
from base64 import b64encode
from pathlib import Path

import uvloop

from benchmarks import gate, rules
from benchmarks.processes import LOOPBACK, PROXY_CORES, BenchError, running
from gatekeeper.client import Client, Grant

RULES, SANDBOXES = 2_000, 1_000
_DEADLINE_SECONDS = 120

type _Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def _write_policy(folder: Path, open_port: int | None) -> None:
    text = "params: [repo]\nsecrets: {KEY: {from: 'env:KEY', hosts: [git.test]}}\nallow:\n"
    text += rules.entries(RULES - 2) + "  - {host: git.test, paths: ['/${repo}/**']}\n"
    text += f"  - tcp://{LOOPBACK}:{open_port}\n" if open_port else ""
    (draft := folder / "draft").write_text(text)
    draft.replace(folder / "policies" / "own.yaml")


async def _open(proxy_port: int, grant: Grant, port: int) -> _Stream:
    login = b64encode(f"{grant.name}:{grant.token}".encode()).decode()
    reader, writer = await asyncio.open_connection(LOOPBACK, proxy_port)
    head = f"CONNECT {LOOPBACK}:{port} HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\n\r\n"
    writer.write(head.encode())
    if b" 200 " not in (answer := await reader.readuntil(b"\r\n\r\n")):
        raise BenchError(f"CONNECT was answered with {answer!r}")
    return reader, writer


async def _ended(stream: _Stream) -> None:
    await asyncio.gather(stream[0].read(), return_exceptions=True)
    stream[1].close()


async def _measure(folder: Path, resolver: int, sandboxes: int, runs: int) -> list[float]:
    origin = await asyncio.start_server(lambda *stream: _ended(stream), LOOPBACK, backlog=4096)
    port, token = origin.sockets[0].getsockname()[1], secrets.token_hex()
    (folder / "policies").mkdir()
    _write_policy(folder, port)
    command = [sys.executable, "-m", "gatekeeper", "serve", "--policies", str(folder / "policies")]
    command += ["--listen", f"{LOOPBACK}:0", "--control", f"{LOOPBACK}:0"]
    command += ["--resolver", f"{LOOPBACK}:{resolver}", "--state-dir", str(folder / "state")]
    command += ["--audit-log", str(folder / "audit.jsonl")]
    env = {"KEY": secrets.token_hex(), "GATEKEEPER_CONTROL_TOKEN": token}
    times = []
    async with origin, asyncio.timeout(_DEADLINE_SECONDS * runs):
        with running(command, folder / "gateway.out", PROXY_CORES, env) as process:
            ports = dict(re.findall(r"(\w+) on \S+:(\d+)", process.wait_for(gate.READY)))
            client = Client(f"{LOOPBACK}:{ports['control']}", token)
            grants = [
                client.create(f"job-{n}", "own", params={"repo": f"acme/app{n}"})
                for n in range(sandboxes)
            ]
            for run in range(runs):
                streams = [await _open(int(ports["proxy"]), grant, port) for grant in grants]
                began = time.perf_counter()
                _write_policy(folder, None)
                await asyncio.gather(*map(_ended, streams))
                times.append(time.perf_counter() - began)
                _write_policy(folder, port)
                while process.output.read_text().count("policy own reloaded") < 2 * (run + 1):
                    await asyncio.sleep(0.05)
    return times


def measure(folder: Path, sandboxes: int, runs: int) -> list[float]:
    """Seconds from the rename of the file until the last forbidden stream has ended."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with gate.resolver() as resolver:
        return uvloop.run(_measure(folder, resolver, sandboxes, runs))
