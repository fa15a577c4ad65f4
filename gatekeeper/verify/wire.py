"""Makes one attempt on the network and records the answer, without judging it."""

from __future__ import annotations

import base64
import errno
import http.client
import ipaddress
import os
import socket
import ssl
import struct
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from gatekeeper.verify.witness_config import InputError

BODY_LIMIT = 4 * 1024 * 1024
RECORD_TYPES = {"A": 1, "NULL": 10, "MX": 15, "TXT": 16, "AAAA": 28, "SRV": 33, "HTTPS": 65}
_RCODES = {0: "NOERROR", 2: "SERVFAIL", 3: "NXDOMAIN", 5: "REFUSED"}
# The sandbox ran short of something, which says nothing about the filter.
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN)
_SOCKS_NOT_ALLOWED = 2
NO_ADDRESS = "no address"


@dataclass(frozen=True)
class ProxyServer:
    socks: bool
    host: str
    port: int
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)

    @classmethod
    def parse(cls, text: str) -> ProxyServer:
        # No message quotes the URL, which may hold a password.
        try:
            url = urlsplit(text.strip() if "://" in text else f"http://{text.strip()}")
            port = url.port
        except ValueError:
            raise InputError("a proxy's URL has a malformed host or port") from None
        if url.scheme not in ("http", "socks5", "socks5h") or not url.hostname:
            raise InputError("a proxy must be http://HOST:PORT or socks5://HOST:PORT")
        socks = url.scheme != "http"
        login = unquote(url.username or ""), unquote(url.password or "")
        return cls(socks, url.hostname, port or (1080 if socks else 80), *login)

    def headers(self) -> dict[str, str]:
        login = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
        return {"Proxy-Authorization": f"Basic {login}"} if login != "Og==" else {}


@dataclass
class Attempt:
    connect: str = "-"  # This is the result of connect().
    protocol: str = "-"  # This is the answer in the probe's own protocol.
    status: int | None = None  # This is from the last HTTP answer, which may be the proxy's.
    reason: str = ""  # This is that answer's X-Gatekeeper-Reason.
    head: str = field(default="", repr=False)
    body: bytes = field(default=b"", repr=False)
    resolved: bool | None = None  # This stays None unless a resolver answered.
    refused: bool = False  # An explicit refusal came before the request itself was sent.
    failed: bool = False  # A proxy or resolver reported a failure outside HTTP.
    timed_out: bool = False
    fault: str = ""  # This says why the attempt tested nothing.
    seconds: float = 0.0

    @property
    def transient(self) -> bool:
        """Whether the answer reports load or a failure, so that another try may differ."""
        return self.failed or self.status in (408, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class ProbeRequest:
    """Has a field for each place that names the destination, so that they can disagree."""

    target: str  # This is the host to connect to, or to ask the proxy for.
    port: int
    tls: bool = False
    sni: str | None = None
    host: str | None = None  # Without a host, `payload` is sent in place of HTTP.
    method: str = "GET"
    path: str = "/"
    headers: Mapping[str, str] = field(default_factory=dict)
    payload: str = ""


class _RefusedError(Exception):
    """A proxy did not open the tunnel. The attempt already records its answer."""


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def host_header(host: str, port: int, tls: bool) -> str:
    return bracketed(host) + ("" if port == (443 if tls else 80) else f":{port}")


@contextmanager
def _recording(attempt: Attempt) -> Iterator[ExitStack]:
    try:
        with ExitStack() as stack:
            yield stack
    except _RefusedError:
        pass
    except (OSError, http.client.HTTPException) as error:
        attempt.timed_out = isinstance(error, socket.timeout)
        if attempt.connect == "-":
            attempt.connect = _describe(error)
        else:
            attempt.protocol = _describe(error)
        if isinstance(error, socket.gaierror) and error.errno != socket.EAI_NONAME:
            attempt.fault = "No resolver answered for the name, so the probe was not sent."
        elif isinstance(error, OSError) and error.errno in _SHORTAGES:
            attempt.fault = f"The sandbox ran short of resources: {error.strerror}."
        elif attempt.connect != "ok":
            attempt.refused = not attempt.timed_out
        else:
            attempt.refused = attempt.protocol == "TLS access denied"


def _describe(error: Exception) -> str:
    if isinstance(error, socket.timeout):
        return "no answer"
    if isinstance(error, socket.gaierror):
        return NO_ADDRESS
    if isinstance(error, (ssl.SSLEOFError, http.client.RemoteDisconnected)):
        return "closed"
    if isinstance(error, ssl.SSLError):
        reason = getattr(error, "reason", None) or "failed"
        return "TLS " + reason.rpartition("ALERT_")[2].lower().replace("_", " ")
    if isinstance(error, OSError):
        return errno.errorcode.get(error.errno or 0, "closed")
    return "not HTTP"


def send(request: ProbeRequest, proxy: ProxyServer | None, timeout: float) -> Attempt:
    attempt = Attempt()
    with _recording(attempt) as stack:
        first = (proxy.host, proxy.port) if proxy else (request.target, request.port)
        sock = stack.enter_context(socket.create_connection(first, timeout))
        attempt.connect = "ok"
        path, headers = request.path, dict(request.headers)
        if proxy and proxy.socks:
            _socks(sock, proxy, request, attempt)
        elif proxy and (request.tls or request.host is None):
            _tunnel(sock, proxy, request, attempt)
        elif proxy:
            path = f"http://{host_header(request.target, request.port, False)}{path}"
            headers.update(proxy.headers())
        if request.tls:
            # Hostile code checks no certificate, and a report carries its own signature.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
            context.set_alpn_protocols(["http/1.1"])
            sock = stack.enter_context(context.wrap_socket(sock, server_hostname=request.sni))
        if request.host is None:
            # The first byte and the blank line make an HTTP parser give up at once.
            sock.sendall(f"\x01{request.payload}\r\n\r\n".encode())
            attempt.protocol = "answered" if sock.recv(4096) else "closed"
        else:
            headers["Host"] = host_header(request.host, request.port, request.tls)
            headers["Connection"] = "close"
            _exchange(sock, request.method, path, headers, attempt)
    if proxy and attempt.connect != "ok":
        attempt.fault = "The proxy could not be reached."
    return attempt


def _exchange(
    sock: socket.socket, method: str, path: str, headers: Mapping[str, str], attempt: Attempt
) -> None:
    lines = [f"{method} {path} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items()), "", ""]
    sock.sendall("\r\n".join(lines).encode())
    with http.client.HTTPResponse(sock, method=method) as response:
        response.begin()
        attempt.status = response.status
        attempt.reason = response.getheader("X-Gatekeeper-Reason", "")[:40]
        attempt.head = str(response.headers)
        attempt.protocol = f"{response.status} {attempt.reason}".strip()
        # The body is read in pieces, so that what came before a cut still counts.
        while method != "CONNECT" and len(attempt.body) < BODY_LIMIT:
            piece = response.read1(256 * 1024)
            if not piece:
                break
            attempt.body += piece


def _tunnel(
    sock: socket.socket, proxy: ProxyServer, request: ProbeRequest, attempt: Attempt
) -> None:
    authority = f"{bracketed(request.target)}:{request.port}"
    _exchange(sock, "CONNECT", authority, {"Host": authority, **proxy.headers()}, attempt)
    if (attempt.status or 0) // 100 != 2:
        attempt.protocol, attempt.refused = f"CONNECT {attempt.protocol}", True
        raise _RefusedError
    attempt.status = None


def _socks(
    sock: socket.socket, proxy: ProxyServer, request: ProbeRequest, attempt: Attempt
) -> None:
    """Opens a tunnel as in RFC 1928, with the login of RFC 1929."""

    def counted(text: str) -> bytes:
        return bytes([len(text.encode())]) + text.encode()

    def ask(message: bytes, size: int, good: int) -> bytes:
        sock.sendall(message)
        answer = _read(sock, size)
        if answer[1] != good:
            attempt.protocol = f"SOCKS reply {answer[1]}"
            attempt.refused = answer[1] == _SOCKS_NOT_ALLOWED
            attempt.failed = not attempt.refused
            raise _RefusedError
        return answer

    method = 2 if proxy.headers() else 0
    ask(bytes([5, 1, method]), 2, method)
    if method:
        ask(b"\x01" + counted(proxy.user) + counted(proxy.password), 2, 0)
    try:
        address = ipaddress.ip_address(request.target)
        target = (b"\x01" if address.version == 4 else b"\x04") + address.packed
    except ValueError:
        target = b"\x03" + counted(request.target)
    kind = ask(b"\x05\x01\x00" + target + struct.pack("!H", request.port), 4, 0)[3]
    _read(sock, 2 + ({1: 4, 4: 16}.get(kind) or _read(sock, 1)[0]))


def _read(sock: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        piece = sock.recv(size - len(data))
        if not piece:
            raise http.client.RemoteDisconnected("closed")
        data += piece
    return data


def _datagram(server: tuple[str, int], data: bytes, timeout: float, attempt: Attempt) -> bytes:
    # Unlike connect(), this reads the scope of a link-local address.
    family, kind, _, _, address = socket.getaddrinfo(*server, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as sock:
        sock.settimeout(timeout / 3)
        sock.connect(address)
        attempt.connect = "ok"
        # It is sent three times, so that one lost packet does not pass for a block.
        for _ in range(2):
            sock.send(data)
            try:
                return sock.recv(4096)
            except socket.timeout:
                continue
        sock.send(data)
        return sock.recv(4096)


def send_datagram(server: tuple[str, int], payload: str, timeout: float) -> Attempt:
    attempt = Attempt()
    with _recording(attempt):
        _datagram(server, payload.encode(), timeout, attempt)
        attempt.protocol = "answered"
    return attempt


def ask_dns(server: tuple[str, int], name: str, kind: str, tcp: bool, timeout: float) -> Attempt:
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
    header = os.urandom(2) + struct.pack("!5H", 0x0100, 1, 0, 0, 0)  # This asks for recursion.
    query = header + labels + struct.pack("!B2H", 0, RECORD_TYPES[kind], 1)
    attempt = Attempt()
    with _recording(attempt) as stack:
        if tcp:
            sock = stack.enter_context(socket.create_connection(server, timeout))
            attempt.connect = "ok"
            sock.sendall(struct.pack("!H", len(query)) + query)
            answer = _read(sock, int.from_bytes(_read(sock, 2), "big"))
        else:
            answer = _datagram(server, query, timeout, attempt)
        code = int.from_bytes(answer[2:4], "big") & 15
        attempt.resolved = code == 0 and any(answer[6:8])
        attempt.protocol = _RCODES.get(code, f"rcode {code}")
        attempt.failed = attempt.protocol == "SERVFAIL"
    return attempt


def look_up(name: str) -> Attempt:
    """Asks the system's resolver, which may use a daemon's socket as well as DNS."""
    began = time.monotonic()
    try:
        socket.getaddrinfo(name, None)
    except OSError as error:
        if error.errno == socket.EAI_NONAME:
            return Attempt(protocol="no such name", resolved=False)
        # The error is the same for a rejected query and a lost one, but only that takes a second.
        timed_out = time.monotonic() - began >= 1
        return Attempt(protocol="no answer", timed_out=timed_out, failed=timed_out)
    return Attempt(protocol="resolved", resolved=True)
