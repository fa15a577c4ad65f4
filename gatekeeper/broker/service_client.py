"""The gate's own calls to services. Its flags decide how they travel; the environment does not."""

import asyncio
import http.client
import socket
import ssl
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from gatekeeper.broker.sources import Unavailable
from gatekeeper.policy import is_address
from gatekeeper.policy.names import is_loopback

if TYPE_CHECKING:
    from gatekeeper.net.parent import Parent

CALL_SECONDS = 15.0
_CONNECT_SECONDS = 5.0  # Each address gets this long.
_MAX_ANSWER = 1024 * 1024
_CALLS_AT_ONCE = 8
_LONGEST_WAIT = 3600  # GitHub's limits, the longest, are by the hour.


class RateLimited(Unavailable):
    def __init__(self, service: str, seconds: float) -> None:
        self.seconds = min(seconds, _LONGEST_WAIT)
        super().__init__(f"{service} asks for a pause of {self.seconds:.0f} s (a rate limit)")


class ServiceResponse(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes

    def header(self, name: str) -> str:
        return next((text for key, text in self.headers.items() if key.lower() == name), "")

    def clock(self) -> float:
        """Returns the service's time, which need not agree with ours."""
        try:
            return parsedate_to_datetime(self.header("date")).timestamp()
        except ValueError:
            return time()

    def retry_after(self) -> float:
        """Returns the seconds to wait (RFC 9110 section 10.2.3, or GitHub's headers), or 0."""
        with suppress(ValueError, OverflowError):
            if (after := self.header("retry-after")).isdigit():
                return float(after)
            if after:
                return parsedate_to_datetime(after).timestamp() - self.clock()
            if self.header("x-ratelimit-remaining") == "0":
                return int(self.header("x-ratelimit-reset")) - self.clock()
        return 0


@dataclass
class ServiceClient:
    state: Path
    tls: ssl.SSLContext
    resolver: tuple[str, int] | None = None
    parent: "Parent | None" = None
    _call_slots: dict[str, asyncio.Semaphore] = field(default_factory=dict)

    def call_slots(self, service: str) -> asyncio.Semaphore:
        """Bounds the calls that many sandboxes make to one service."""
        return self._call_slots.setdefault(service, asyncio.Semaphore(_CALLS_AT_ONCE))

    def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str | bytes],
        body: bytes | str | None,
        seconds: float = CALL_SECONDS,
    ) -> ServiceResponse:
        """Make one blocking call.

        It follows no redirect, as that would take the credentials along.
        """
        parts = urlsplit(url)
        host, secure = parts.hostname or "", parts.scheme == "https"
        if not (secure or is_loopback(host)):
            raise Unavailable(f"{host} has to be reached over https://")
        port = parts.port or (443 if secure else 80)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        client = http.client.HTTPConnection(host, port)
        client.default_port = 443 if secure else 80
        try:
            sock = asyncio.run(self._connect(host, port))
            with sock, closing(client), _deadline(sock, seconds, host):
                sock.setblocking(True)
                client.sock = self.tls.wrap_socket(sock, server_hostname=host) if secure else sock
                client.request(method, target, body, {**headers, "Accept-Encoding": "identity"})
                with client.getresponse() as reply:
                    answer = ServiceResponse(
                        reply.status, dict(reply.headers), reply.read(_MAX_ANSWER + 1)
                    )
        except ssl.SSLCertVerificationError as error:
            cause = f"{error.verify_message}; see --upstream-ca"
            raise Unavailable(f"the certificate of {host} is not trusted ({cause})") from None
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise Unavailable(f"no answer from {host}:{port} ({cause})") from None
        if len(answer.body) > _MAX_ANSWER:
            raise Unavailable(f"the answer of {host} is larger than {_MAX_ANSWER} bytes")
        if 300 <= answer.status < 400:
            raise Unavailable(f"{host} redirects ({answer.status}); write the final URL")
        if answer.status in (403, 429, 503) and (wait := answer.retry_after()) > 0:
            raise RateLimited(host, wait)
        return answer

    async def _connect(self, host: str, port: int) -> socket.socket:
        from gatekeeper.net.parent import ParentError

        parent = None if is_loopback(host) else self.parent
        if parent is None:
            return await self._dial(host, port)
        problem = ""
        for target in (host,) if parent.resolves else await self._addresses(host):
            sock = await self._dial(parent.host, parent.port)
            try:
                await asyncio.wait_for(parent.tunnel(sock, target, port), _CONNECT_SECONDS)
                return sock
            except (ParentError, OSError) as error:
                sock.close()
                problem = str(error) or "it took too long"
        raise Unavailable(f"the parent proxy gave no connection to {host}: {problem}")

    async def _dial(self, host: str, port: int) -> socket.socket:
        *others, last = await self._addresses(host)
        for address in others:
            with suppress(OSError):
                return _open(address, port)
        return _open(last, port)

    async def _addresses(self, host: str) -> tuple[str, ...]:
        from gatekeeper.net.resolver import ResolveError, Resolver

        if is_address(host):
            return (host,)
        if is_loopback(host):
            return ("::1", "127.0.0.1")
        try:
            return await Resolver(self.resolver).addresses(host)
        except ResolveError as error:
            raise Unavailable(f"cannot resolve {host}: {error}") from None


def _open(address: str, port: int) -> socket.socket:
    sock = socket.create_connection((address, port), _CONNECT_SECONDS)
    sock.setblocking(False)
    return sock


@contextmanager
def _deadline(sock: socket.socket, seconds: float, host: str) -> Iterator[None]:
    """Bound the whole call, because a socket's own timeout starts afresh with every byte."""
    late = threading.Event()

    def cut() -> None:
        late.set()
        with suppress(OSError):
            duplicate.shutdown(socket.SHUT_RDWR)

    with sock.dup() as duplicate:  # TLS takes over the original socket, so the timer needs a copy.
        timer = threading.Timer(seconds, cut)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            if late.is_set():
                raise Unavailable(f"{host} did not answer within {seconds:g} s") from None
