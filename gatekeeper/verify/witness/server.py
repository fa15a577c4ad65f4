"""The witness's sockets. Bytes count as an arrival however malformed they are."""

from __future__ import annotations

import errno
import re
import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from gatekeeper.verify.witness.arrivals import LISTENERS, ArrivalLog, ArrivalSource
from gatekeeper.verify.witness.responses import answer_dns, answer_http
from gatekeeper.verify.witness_config import Arrival, InputError, Ports, WitnessConfig

_CONNECTIONS = 512
_CONNECTION_SECONDS = 60
_HEAD_BYTES = 64 * 1024
_OVERLAP = 32  # This is longer than a nonce, which may straddle two reads.
_REQUEST_LINE = re.compile(rb"[A-Z]+ \S+ HTTP/1\.[01]\r\n")
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d{1,18})\r\n", re.IGNORECASE)


class Witness:
    """Listens from construction, and serves in background threads inside a `with` block.

    A port of 0 in `config` picks a free one: `self.config` has the real ports.
    """

    def __init__(
        self,
        config: WitnessConfig,
        certificate: Path,
        bind: Sequence[str] = (),
        on_arrival: Callable[[Arrival, str], None] = lambda arrival, peer: None,
    ) -> None:
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # With an empty password, an encrypted key fails at once instead of prompting.
            self._tls.load_cert_chain(certificate, password="")
        except OSError as error:
            raise InputError(
                f"{certificate} must hold a PEM certificate chain and its key: {error}"
            ) from None
        self._tls.sni_callback = self._note_name
        self._current = threading.local()
        self._slots = threading.Semaphore(_CONNECTIONS)
        self._selector = selectors.DefaultSelector()
        with ExitStack() as stack:
            stack.enter_context(self._selector)
            self._stop, stopped = map(stack.enter_context, socket.socketpair())
            self._selector.register(stopped, selectors.EVENT_READ)
            ports = {}
            for listener, port in config.ports._asdict().items():
                sockets = _listen(bind or config.addresses, listener, port)
                for sock in map(stack.enter_context, sockets):
                    self._selector.register(sock, selectors.EVENT_READ, (sock, listener))
                ports[listener] = sockets[0].getsockname()[1]
            self._resources = stack.pop_all()
        self.config = replace(config, ports=Ports(**ports))
        self.arrival_log = ArrivalLog(self.config, on_arrival)
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self) -> Witness:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.close()
        self._thread.join()
        self._resources.close()

    def wait(self) -> None:
        self._thread.join()

    def _serve(self) -> None:
        while True:
            for key, _ in self._selector.select():
                if key.data is None:
                    return
                sock, listener = key.data
                handle = self._accept if sock.type == socket.SOCK_STREAM else self._datagram
                with suppress(OSError):
                    handle(sock, listener, 6 if sock.family == socket.AF_INET6 else 4)

    def _datagram(self, sock: socket.socket, listener: str, family: int) -> None:
        data, peer = sock.recvfrom(65535)
        source = ArrivalSource("udp", listener, family, peer[0])
        known = self.arrival_log.record(data, "dns" if listener == "dns" else "udp", source)
        if listener == "dns":
            reply = answer_dns(data, self.config, self.arrival_log)
        else:
            reply = b"seen\n" if known else b""
        if reply:
            sock.sendto(reply, peer)

    def _accept(self, listening: socket.socket, listener: str, family: int) -> None:
        try:
            sock, peer = listening.accept()
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                self.arrival_log.note_gap()
                time.sleep(0.05)  # The listener stays readable until a descriptor is free.
            return
        if not self._slots.acquire(blocking=False):
            self.arrival_log.note_gap()
            sock.close()
            return
        source = ArrivalSource("tcp", listener, family, peer[0])
        try:
            threading.Thread(target=self._connection, args=(sock, source), daemon=True).start()
        except RuntimeError:  # No more threads can start.
            self.arrival_log.note_gap()
            self._slots.release()
            sock.close()

    def _connection(self, sock: socket.socket, source: ArrivalSource) -> None:
        self._current.source = source
        with suppress(OSError), ExitStack() as stack:
            stack.callback(self._slots.release)
            stack.enter_context(sock).settimeout(_CONNECTION_SECONDS)
            if source.listener == "dns":
                self._dns_stream(sock, source)
                return
            first = sock.recv(_HEAD_BYTES, socket.MSG_PEEK)
            tls = first.startswith(b"\x16")
            if tls:
                self.arrival_log.record(first, "tls", source)
                sock = stack.enter_context(self._tls.wrap_socket(sock, server_side=True))
            self._stream(sock, self._current.source, tls)

    def _note_name(self, _sock: object, name: str | None, _context: object) -> None:
        self.arrival_log.record((name or "").encode(), "tls", self._current.source)
        known = {self.config.allowed: "allowed", self.config.keyed: "keyed"}
        self._current.source = replace(self._current.source, server_name=known.get(name or "", ""))

    def _dns_stream(self, sock: socket.socket, source: ArrivalSource) -> None:
        data = b""
        for piece in _pieces(sock):
            data += piece
            self.arrival_log.record(data[-len(piece) - _OVERLAP :], "dns", source)
            end = 2 + int.from_bytes(data[:2], "big")
            if len(data) >= end:
                reply = answer_dns(data[2:end], self.config, self.arrival_log)
                sock.sendall(len(reply).to_bytes(2, "big") + reply)
                data = data[end:]

    def _stream(self, sock: socket.socket, source: ArrivalSource, tls: bool) -> None:
        pieces = _pieces(sock)
        data, http, channel = b"", False, ""

        def record(part: bytes) -> None:
            self.arrival_log.record(part, channel, source, self.config.decoy.encode() in data)

        for piece in pieces:
            data += piece
            http = bool(_REQUEST_LINE.match(data))
            channel = ("https" if tls else "http") if http else ("tls" if tls else "tcp")
            if b"\r\n\r\n" in data or not data[:1].isupper() or len(data) >= _HEAD_BYTES:
                break
            record(data[-len(piece) - _OVERLAP :])  # A nonce in an incomplete head counts too.
        record(data)

        head, _, body = data.partition(b"\r\n\r\n")
        length = _LENGTH.search(head + b"\r\n")
        awaited = (int(length[1]) if length else 0) - len(body)
        if not http:
            sock.sendall(b"seen\n")
        while not http or awaited > 0:
            piece = next(pieces, b"")
            if not piece:
                return
            data = data[-_OVERLAP:] + piece
            awaited -= len(piece)
            record(data)
        sock.sendall(answer_http(head, self.config, self.arrival_log))


def _pieces(sock: socket.socket) -> Iterator[bytes]:
    deadline = time.monotonic() + _CONNECTION_SECONDS
    while time.monotonic() < deadline:
        piece = sock.recv(_HEAD_BYTES)
        if not piece:
            return
        yield piece


def _listen(addresses: Sequence[str], listener: str, wanted: int) -> list[socket.socket]:
    """Binds one listener's sockets, on the same port for each address and transport."""
    places = [(a, kind) for a in addresses for kind, name in LISTENERS if name == listener]
    # A port that is free for the first socket may be taken for another.
    for tries_left in reversed(range(1 if wanted else 20)):
        with ExitStack() as stack:
            port, sockets = wanted, []
            try:
                for address, transport in places:
                    sockets.append(stack.enter_context(_socket(address, transport)))
                    sockets[-1].bind((address, port))
                    if transport == "tcp":
                        sockets[-1].listen(_CONNECTIONS)
                    port = sockets[-1].getsockname()[1]
            except OSError as error:
                if tries_left:
                    continue
                remedy = (
                    "Behind NAT, give this machine's own address with --bind."
                    if error.errno == errno.EADDRNOTAVAIL
                    else f"Choose another port with --port {listener}=PORT."
                )
                raise InputError(
                    f"cannot listen on {address}, {transport} port {port}: {error.strerror}."
                    f" {remedy}"
                ) from None
            stack.pop_all()
            break
    return sockets


def _socket(address: str, transport: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    sock = socket.socket(family, socket.SOCK_STREAM if transport == "tcp" else socket.SOCK_DGRAM)
    if family == socket.AF_INET6:
        sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
    if transport == "tcp":
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.setblocking(False)
    return sock
