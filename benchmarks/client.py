"""The load generator's connections. Each checks the status and every byte of every answer."""

import asyncio
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Self

import h2.config
import h2.connection
import h2.events
import httptools

from benchmarks.origin import API, RELAY, SECRET_HOSTS, Origin, bodies
from benchmarks.processes import LOOPBACK, BenchError, Process

# What a model vendor's Python SDK sends.
_HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "User-Agent": "Vendor/Python 1.40.0",
    "Vendor-Version": "2025-06-01",
    "X-Stainless-Lang": "python",
    "X-Stainless-Package-Version": "1.40.0",
    "X-Stainless-OS": "Linux",
    "X-Stainless-Arch": "x64",
    "X-Stainless-Runtime": "CPython",
    "X-Stainless-Runtime-Version": "3.13.0",
    "X-Stainless-Retry-Count": "0",
}


class Full(BenchError):
    """The gate turned a connection away because it is at its limit."""


@dataclass(frozen=True)
class Route:
    """A way to the origin: through a proxy, or straight there when `port` is None."""

    origin: Origin
    port: int | None
    ca_file: Path
    credential: str
    source: str = LOOPBACK  # A gateway knows its sandboxes by this.
    dns_port: int = 0
    # For each HTTP/1.1 request, the seconds from its sending to the first byte of the answer.
    waits: list[float] = field(default_factory=list, compare=False)

    def headers(self, host: str) -> dict[str, str]:
        login = {"Authorization": f"Bearer {self.credential}"}
        return _HEADERS | (login if host in SECRET_HOSTS and self.credential else {})

    def request(self, host: str, path: str, body: bytes = b"") -> bytes:
        fields = {"Host": f"{host}:{self.origin.port}", "Connection": "keep-alive"}
        fields |= self.headers(host)
        if body:
            fields |= {"Content-Type": "application/json", "Content-Length": str(len(body))}
        lines = [f"{'POST' if body else 'GET'} {path} HTTP/1.1"]
        lines += [f"{name}: {value}" for name, value in fields.items()]
        return "\r\n".join([*lines, "", ""]).encode() + body


@dataclass(frozen=True)
class Proxy:
    route: Route
    process: Process
    log: Path


@cache
def _context(ca_file: Path, alpn: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    # Most clients lead with X25519. A system that prefers P-384 would hide all other costs.
    context.set_ecdh_curve("X25519")
    context.load_verify_locations(ca_file)
    context.set_alpn_protocols([alpn])
    return context


class Connection:
    alpn = "http/1.1"

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        self.waits: list[float] = []

    @classmethod
    async def open(cls, route: Route, host: str) -> Self:
        port = route.port or route.origin.port
        source = None if route.source == LOOPBACK else (route.source, 0)
        reader, writer = await asyncio.open_connection(
            LOOPBACK, port, limit=1 << 20, local_addr=source
        )
        if route.port:
            target = f"{host}:{route.origin.port}"
            writer.write(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            if head.split()[1] != b"200":
                writer.close()
                kind = Full if b"too_many_connections" in head else BenchError
                raise kind(f"CONNECT was answered with {head!r}")
        # Trusting one CA only proves whether the proxy inspected the connection or relayed it.
        ca_file = route.origin.ca_file if host == RELAY else route.ca_file
        await writer.start_tls(_context(ca_file, cls.alpn), server_hostname=host)
        connection = cls(reader, writer)
        connection.waits = route.waits
        return connection

    async def read(self) -> bytes:
        if data := await self.reader.read(1 << 20):
            return data
        raise BenchError("the connection closed before the answer was complete")

    def close(self) -> None:
        self.writer.close()


class Http1(Connection):
    async def stream(self, request: bytes, on_body: Callable[[bytes], object]) -> int:
        """Sends `request`, feeds the answer's body to `on_body`, and returns its status."""
        answer = _Answer(on_body)
        parser = httptools.HttpResponseParser(answer)
        began = time.perf_counter()
        self.writer.write(request)
        first = await self.read()
        self.waits.append(time.perf_counter() - began)
        parser.feed_data(first)
        while not answer.complete:
            parser.feed_data(await self.read())
        return parser.get_status_code()

    async def fetch(self, request: bytes, expected: bytes) -> None:
        size, same = 0, True

        def compare(chunk: bytes) -> None:
            nonlocal size, same
            same = same and expected.startswith(chunk, size)
            size += len(chunk)

        status = await self.stream(request, compare)
        if status != 200 or size != len(expected):
            raise BenchError(f"wrong answer: status {status}, {size} bytes for {len(expected)}")
        if not same:
            raise BenchError("wrong answer: the body differs")


@dataclass
class _Answer:
    on_body: Callable[[bytes], object]
    complete: bool = False

    def on_message_complete(self) -> None:
        self.complete = True


class Http2(Connection):
    alpn = "h2"

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        super().__init__(reader, writer)
        if writer.get_extra_info("ssl_object").selected_alpn_protocol() != self.alpn:
            raise BenchError("HTTP/2 was not agreed")
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(client_side=True))
        self.h2.initiate_connection()

    async def fetch(self, route: Route, path: str, streams: int) -> None:
        """Gets `path` from the API host on `streams` streams at once."""
        head = {":method": "GET", ":scheme": "https", ":path": path}
        head |= {":authority": f"{API}:{route.origin.port}"} | route.headers(API)
        waiting = {}
        for _ in range(streams):
            stream = self.h2.get_next_available_stream_id()
            self.h2.send_headers(stream, list(head.items()), end_stream=True)
            waiting[stream] = b""
        while waiting:
            self.writer.write(self.h2.data_to_send())
            for event in self.h2.receive_data(await self.read()):
                match event:
                    case h2.events.ResponseReceived() if (b":status", b"200") not in event.headers:
                        raise BenchError(f"wrong answer: {event.headers}")
                    case h2.events.DataReceived(stream_id=stream):
                        waiting[stream] += event.data
                        self.h2.acknowledge_received_data(event.flow_controlled_length, stream)
                    case h2.events.StreamEnded(stream_id=stream):
                        if waiting.pop(stream) != bodies()[path]:
                            raise BenchError("wrong answer: the body differs")
                    case h2.events.StreamReset() | h2.events.ConnectionTerminated():
                        raise BenchError(f"no answer: {event}")
